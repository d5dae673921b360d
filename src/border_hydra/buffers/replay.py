"""The replay buffer, which holds a dataset, the latest collected steps, or both."""

import math
from typing import Any

import numpy as np

from border_hydra.buffers.goal_table import goal_bytes
from border_hydra.buffers.priorities import Priorities, priority_bytes
from border_hydra.buffers.sequences import ChainedRing, sequence_rows, write_sequences
from border_hydra.buffers.spec import Arrays, DataSpec, mask_fields
from border_hydra.buffers.stores import store_bytes
from border_hydra.buffers.tables import DatasetTable, RingTable, RowStore, gather
from border_hydra.config.run import BufferConfig
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps


class Replay:
    """Samples n-step transitions, uniformly or by priority, or else sequences of single steps.

    A dataset's rows come first and are never replaced. `capacity` counts the collected rows after them.
    """

    def __init__(
        self,
        config: BufferConfig,
        rng: np.random.Generator,
        gamma: float,
        dataset: DatasetTable | None,
        ring: RingTable | None,
        spec: DataSpec,
        from_dataset: int | None = None,
    ) -> None:
        """`from_dataset` rows of each batch are the dataset's, if that is given, and the rest collected."""
        self._from_dataset = from_dataset
        self.spec, self.linked, self.returns = spec, spec.linked, spec.returns
        self.rng = rng
        self.discounts = np.zeros(config.n_step - 1, np.float32)
        self.set_discount(gamma)
        self._ring = ring
        self.tables: list[RowStore] = [table for table in (dataset, ring) if table is not None]
        self.dataset_rows = 0 if dataset is None else len(dataset)
        self.capacity = 0 if ring is None else config.capacity
        self._priorities = None
        if config.per_config is not None:
            slots = self.dataset_rows + self.capacity
            self._priorities = Priorities(config.per_config, slots, self.dataset_rows)
        self.prioritized = self._priorities is not None

    def set_discount(self, gamma: float) -> None:
        """Sum n-step returns with this discount from now on."""
        self.discounts[:] = [float(gamma) ** k for k in range(1, len(self.discounts) + 1)]

    def __len__(self) -> int:
        return self.dataset_rows + (0 if self._ring is None else self._ring.size)

    def add(self, steps: Steps) -> None:
        assert self._ring, "an offline buffer holds its dataset alone"
        before = self._ring.added
        self._ring.add(steps)
        if self._priorities is not None:
            self._priorities.add(self.rows_since(before))

    def end_episodes(self) -> None:
        """End the episodes in progress, so that no n-step return joins them to later steps."""
        if self._ring is not None:
            self._ring.end_episodes()

    def sample_into(self, out: Arrays, opt_steps: int) -> None:
        """Fill arrays named as a batch's fields. `steps` and `weight` are left alone where they stay 1.

        If `out` has `row` and `last_row`, they get the rows of `obs` and `next_obs`, which are then not read.
        """
        for name in self.returns:
            out[name].fill(-np.inf)
        if self._from_dataset is not None:
            self._sample_divided(out, self._from_dataset)
            return
        size = len(self)
        if size == 0:
            raise RuntimeError("The replay buffer is empty: there is nothing to sample.")
        shares = self.rng.random(len(out["reward"]) // self.spec.sequence)
        if self.spec.sequence > 1:
            rows = write_sequences(self._sequences((shares * size).astype(np.intp)), self.spec, out)
        elif self._priorities is None:
            rows = (shares * size).astype(np.intp)  # a third of the cost of `integers`
        else:
            rows = self._priorities.draw(shares, opt_steps, out["weight"])
        if len(self.tables) == 1:
            gather(self.tables[0], rows, self.discounts, self.linked, out, self.spec.info)
            return
        collected = rows >= self.dataset_rows
        firsts = 0, self.dataset_rows
        for table, chosen, first in zip(self.tables, (~collected, collected), firsts, strict=True):
            if chosen.any():
                part = {name: array[chosen] for name, array in out.items()}
                gather(table, rows[chosen] - first, self.discounts, self.linked, part)
                for name, array in part.items():
                    out[name][chosen] = array + first if name in ("row", "last_row") else array

    def _sequences(self, starts: np.ndarray) -> Arrays:
        """Follow each row through its own table, as `sequence_rows` does."""
        parts = []
        for table in self.tables:
            assert isinstance(table, ChainedRing | DatasetTable)
            collected = table is self._ring
            first, own = self.dataset_rows * collected, starts[(starts >= self.dataset_rows) == collected]
            parts.append(sequence_rows(table, own - first, self.spec.sequence))
            parts[-1]["rows"] += first
        return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}

    def _sample_divided(self, out: Arrays, split: int) -> None:
        shares, (dataset, ring) = self.rng.random(len(out["reward"])), self.tables
        collected = len(self) - self.dataset_rows
        if collected == 0 and split < len(shares):
            raise RuntimeError("Nothing has been collected yet, so dataset.share cannot be met.")
        parts = (dataset, self.dataset_rows, slice(split)), (ring, collected, slice(split, None))
        for table, size, part in parts:
            if len(rows := (shares[part] * size).astype(np.intp)):
                gather(table, rows, self.discounts, self.linked, {n: a[part] for n, a in out.items()})
        for name in {"row", "last_row"} & out.keys():
            out[name][split:] += self.dataset_rows

    @property
    def collected(self) -> int:
        """How many transitions have been added, including those replaced since."""
        return 0 if self._ring is None else self._ring.added

    def rows_since(self, collected: int) -> np.ndarray:
        """Return the rows that have been written since that many transitions had been added."""
        serials = np.arange(max(collected, self.collected - self.capacity), self.collected)
        return self.dataset_rows + serials % max(self.capacity, 1)

    def read_observations(self, rows: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
        """Copy out the observations of rows that are all the dataset's, or all collected."""
        table = self.tables[0]
        if rows[0] >= self.dataset_rows:
            table, rows = self.tables[-1], rows - self.dataset_rows
        table.read_obs(rows, rows, {"obs": obs, "next_obs": next_obs})

    def update_priorities(self, errors: np.ndarray) -> None:
        """Set the priorities of the last sample's rows from their errors."""
        if self._priorities is not None:
            self._priorities.update(errors)

    def state_dict(self, contents: bool = True) -> dict[str, Any]:
        """Return views of the live arrays, to be written before the next `add`, and no dataset."""
        state: dict[str, Any] = {"rng": self.rng.bit_generator.state}
        if contents and self._ring is not None:
            state["ring"] = self._ring.state_dict()
        # An offline buffer loses no rows without its contents, so its priorities keep the resume exact.
        if self._priorities is not None and (contents or self._ring is None):
            state["priorities"] = self._priorities.state_dict(len(self))
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy from the state. One saved without contents leaves no collected rows."""
        self.rng.bit_generator.state = state["rng"]
        if self._ring is not None:
            self._ring.load_state_dict(state.get("ring"))
        if self._priorities is not None:
            self._priorities.load_state_dict(state.get("priorities"), len(self))


def make_replay(
    config: BufferConfig,
    spaces: Spaces,
    *,
    rng: np.random.Generator,
    gamma: float,
    n_envs: int = 1,
    dataset: Transitions | None = None,
    online: bool = True,
    spec: DataSpec | None = None,
    from_dataset: int | None = None,
) -> Replay:
    spec = spec or DataSpec()
    kept, chained = spec.kept | mask_fields(spaces), spec.sequence > 1
    linked = config.n_step > 1 or bool(spec.linked) or chained
    kind = ChainedRing if chained else RingTable
    ring = kind(config.capacity, spaces, n_envs, kept, linked) if online else None
    table = None if dataset is None else DatasetTable(dataset, spec.returns)
    return Replay(config, rng, gamma, table, ring, spec, from_dataset)


def dataset_batch(data: Transitions, rows: np.ndarray, spec: DataSpec, spaces: Spaces) -> Arrays:
    """Return these rows of a dataset as a batch of single steps, or sequences that start at some of them."""
    table, starts = DatasetTable(data, spec.returns), rows[:: spec.sequence]
    batch = {name: field.zeros(len(starts) * spec.sequence) for name, field in spec.fields(spaces).items()}
    batch["steps"].fill(1)
    batch["weight"].fill(1)
    if spec.sequence > 1:
        rows = write_sequences(sequence_rows(table, starts, spec.sequence), spec, batch)
    gather(table, rows, np.empty(0), spec.linked, batch)
    return batch


def replay_bytes(config: BufferConfig, spaces: Spaces, n_envs: int) -> int:
    """Return the memory of a full buffer, without a dataset. For images it is an estimate."""
    action = np.dtype(spaces.actions.dtype).itemsize * math.prod(spaces.actions.shape)
    total = config.capacity * (action + 4 + 4 + 8)  # reward, continues, successor
    total += store_bytes(config.capacity, spaces, n_envs)
    total += config.capacity * sum(field.shape[0] for field in mask_fields(spaces).values())
    if config.her_config:
        total += goal_bytes(config.capacity, spaces)
    return total + (0 if config.per_config is None else priority_bytes(config.capacity))
