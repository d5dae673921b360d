"""Where a buffer's rows are kept, and how n-step transitions are read from them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from border_hydra.buffers.spec import HAS_NEXT, Arrays, Chunk, Field, Next
from border_hydra.buffers.stores import make_store
from border_hydra.datasets.observations import Observations
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps
from border_hydra.errors import InputError

NO_ROW = -1


class RowStore(Protocol):
    """The columns that `gather` reads a batch from."""

    action: np.ndarray
    reward: np.ndarray
    continues: np.ndarray
    kept: Arrays  # the masks, and the columns that the agent declared

    def successors(self, rows: np.ndarray) -> np.ndarray:
        """Return the row of each one's next step in its episode, or NO_ROW."""

    def read_obs(self, rows: np.ndarray, last_rows: np.ndarray, out: Arrays) -> None:
        """Fill `obs` from `rows` and `next_obs` from `last_rows`."""


def gather(
    table: RowStore,
    rows: np.ndarray,
    discounts: np.ndarray,
    linked: Mapping[str, Next | Chunk],
    out: Arrays,
    summed: Collection[str] = (),
) -> None:
    """Fill a batch with n-step transitions: reward = Σ γᵏ·rₖ, up to an episode's end or the newest row.

    `discounts` holds γ¹ … γⁿ⁻¹, each for all rows or row by row. The `summed` fields add up as rewards do.
    """
    # With mode="raise", NumPy fills a temporary array first.
    table.action.take(rows, 0, out["action"], "clip")
    table.reward.take(rows, 0, out["reward"], "clip")
    for name, column in table.kept.items():
        column.take(rows, 0, out[name], "clip")
    last = rows
    if len(discounts):
        reward, steps = out["reward"], out["steps"]
        steps[:] = 1.0
        for discount in discounts:
            after = table.successors(last)
            goes_on = after != NO_ROW
            last = np.where(goes_on, after, last)
            reward += discount * table.reward[last] * goes_on
            steps += goes_on
            for name in summed:
                out[name] += discount * table.kept[name][last] * goes_on
        if "next_mask" in table.kept:
            table.kept["next_mask"].take(last, 0, out["next_mask"], "clip")
    table.continues.take(last, 0, out["continues"], "clip")
    for name, how in linked.items():
        column = {"action": table.action, "reward": table.reward, **table.kept}[how.of]
        if isinstance(how, Next):
            after, out[HAS_NEXT][...] = _advanced(table, last)
            _take(column, after, out[name])
        else:
            steps, out[f"{name}_valid"][...] = consecutive_rows(table, rows, how.length)
            _take(column, steps, out[name])
    if "row" in out:
        out["row"][...], out["last_row"][...] = rows, last
    else:
        table.read_obs(rows, last, out)


def _advanced(table: RowStore, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' successors, and which have one. A row with none stands in for it."""
    after = table.successors(rows)
    return np.where(after != NO_ROW, after, rows), after != NO_ROW


def consecutive_rows(table: RowStore, rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row with its successors, (rows, length), and flags that are false past an episode's end."""
    steps, valid = np.empty((length, len(rows)), np.intp), np.ones((length, len(rows)), bool)
    steps[0] = rows
    for k in range(1, length):
        steps[k], valid[k] = _advanced(table, steps[k - 1])
    return steps.T, valid.T


def _take(column: Observations | np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    if isinstance(column, Observations):
        column.store.read(column.rows[rows], out)
    elif column.flags.c_contiguous and column.dtype == out.dtype:
        column.take(rows, 0, out, "clip")
    else:  # `take` would copy the whole column first
        out[...] = column[rows]


class DatasetTable:
    """Reads from a dataset's own arrays, which the members of a pack can share."""

    def __init__(self, data: Transitions, returns: Mapping[str, float] | None = None) -> None:
        """`returns` has the discount of each `ReturnToGo`."""
        self._data = data
        self.action, self.reward = data.action, data.reward
        masks = {"mask": data.mask, "next_mask": data.next_mask}
        self.kept: Arrays = {name: values for name, values in masks.items() if values is not None}
        self.continues = np.logical_not(data.terminated).astype(np.float32)
        self._ends = np.logical_or(data.terminated, data.truncated)
        self._ends[-1:] = True
        for name, gamma in (returns or {}).items():
            # Left out, the steps after a timeout would make a return of negative rewards too high.
            worst = min(float(data.reward.min()), 0.0) / max(1 - gamma, 1e-12)
            self.kept[name] = data.returns_to_go(gamma, worst).astype(np.float32)

    def __len__(self) -> int:
        return len(self._data)

    def successors(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self._ends[rows], NO_ROW, rows + 1)

    def followers(self, rows: np.ndarray) -> np.ndarray:
        """Return each one's next row in any episode. The first follows the last, so that it is drawn too."""
        return (rows + 1) % len(self)

    def read_obs(self, rows: np.ndarray, last_rows: np.ndarray, out: Arrays) -> None:
        _take(self._data.obs, rows, out["obs"])
        _take(self._data.next_obs, last_rows, out["next_obs"])


class RingTable:
    """Holds the latest `capacity` transitions in a ring.

    Each row links to its successor once that arrives. A successor is newer, so it is overwritten later, and a
    link can never cross the write position or lead into another environment's episode.
    """

    def __init__(
        self, capacity: int, spaces: Spaces, n_envs: int, kept: Mapping[str, Field], linked: bool
    ) -> None:
        """Rows are `linked` only if batches need more than one step."""
        self.size, self._linked = 0, linked
        self._capacity, self.added = capacity, 0
        self._open = [NO_ROW] * n_envs  # per environment, the serial number of the row awaiting a successor
        self.action: np.ndarray = np.zeros((capacity, *spaces.actions.shape), spaces.actions.dtype)
        self.kept = {name: field.zeros(capacity) for name, field in kept.items()}
        self.reward: np.ndarray = np.zeros(capacity, np.float32)
        self.continues: np.ndarray = np.zeros(capacity, np.float32)
        self.successor = np.zeros(capacity, np.int64)
        self.store = make_store(capacity, spaces)

    def add(self, steps: Steps) -> None:
        if steps.valid is not None:
            for row in np.flatnonzero(~steps.valid).tolist() if self._linked else ():
                self._open[steps.copies[row]] = NO_ROW
            steps = steps.only_valid()
        copies, capacity = steps.copies, self._capacity
        start = self.added % capacity
        if start + len(copies) > capacity:  # the block reaches past the ring's end
            self.add(steps.part(slice(capacity - start)))
            self.add(steps.part(slice(capacity - start, None)))
            return
        rows = slice(start, start + len(copies))
        self.store.write(rows, copies, steps.obs, steps.next_obs)
        self.action[rows] = steps.action
        if len(copies) == 1:  # plain numbers are several times quicker to convert than arrays of one
            self.reward[start], self.continues[start] = steps.reward.item(), not steps.terminated.item()
        else:
            self.reward[rows], self.continues[rows] = steps.reward, ~steps.terminated
        for name, values in steps.extras.items():
            self.kept[name][rows] = values
        if self._linked:
            self._link(rows, steps)
        self.added += len(copies)
        self.size = min(self.added, capacity)

    def _link(self, rows: slice, steps: Steps) -> None:
        """Make each new row the successor of its copy's previous one, if that is still in the ring."""
        self.successor[rows] = NO_ROW
        capacity, newest = self._capacity, self.added + len(steps.copies) - 1
        for serial, (copy, ended) in enumerate(
            zip(steps.copies, steps.ended.tolist(), strict=True), self.added
        ):
            previous, self._open[copy] = self._open[copy], NO_ROW if ended else serial
            if previous != NO_ROW and newest - previous < capacity:
                self.successor[previous % capacity] = serial % capacity

    def end_episodes(self) -> None:
        self._open = [NO_ROW] * len(self._open)

    def successors(self, rows: np.ndarray) -> np.ndarray:
        return self.successor[rows]

    def read_obs(self, rows: np.ndarray, last_rows: np.ndarray, out: Arrays) -> None:
        self.store.read(rows, last_rows, out["obs"], out["next_obs"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "capacity": self._capacity,
            "added": self.added,
            "open": list(self._open),
            "observations": self.store.state_dict(self.size),
            **{name: column[: self.size] for name, column in self._columns().items()},
        }

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Restore the table, or empty it if the state is None."""
        if state is None:
            self.size = self.added = 0
            self.end_episodes()
            self.store.load_state_dict(None)
            return
        if state["capacity"] != self._capacity:
            raise InputError(
                f"buffer.capacity={self._capacity} cannot continue a run that had {state['capacity']}. "
                "Keep its value, or start a new run."
            )
        self.added, self._open = state["added"], list(state["open"])
        self.size = min(self.added, self._capacity)
        for name, column in self._columns().items():
            column[: self.size] = state[name]
        self.store.load_state_dict(state["observations"])

    def _columns(self) -> Arrays:
        return {
            "action": self.action,
            "reward": self.reward,
            "continues": self.continues,
            "successor": self.successor,
            **{f"kept/{name}": column for name, column in self.kept.items()},
        }


class JoinedRings:
    """Reads several rings of one capacity as one table. Their columns become views of its arrays."""

    def __init__(self, rings: Sequence[RingTable]) -> None:
        self._capacity = capacity = len(rings[0].reward)

        def join(owners: Sequence[dict[str, Any]], name: str) -> np.ndarray:
            first = owners[0][name]
            whole = np.zeros((len(rings), *first.shape), first.dtype)
            for ring, owner, own in zip(rings, owners, whole, strict=True):
                own[: ring.size] = owner[name][: ring.size]
                owner[name] = own
            return whole.reshape(len(rings) * capacity, *first.shape[1:])

        tables, stores = [vars(ring) for ring in rings], [vars(ring.store) for ring in rings]
        self.action, self.reward = join(tables, "action"), join(tables, "reward")
        self.continues, self._successor = join(tables, "continues"), join(tables, "successor")
        self._obs, self._next_obs = join(stores, "obs"), join(stores, "next_obs")
        self.kept = {name: join([ring.kept for ring in rings], name) for name in rings[0].kept}

    def successors(self, rows: np.ndarray) -> np.ndarray:
        own = self._successor[rows]
        return np.where(own == NO_ROW, NO_ROW, own + rows - rows % self._capacity)

    def read_obs(self, rows: np.ndarray, last_rows: np.ndarray, out: Arrays) -> None:
        self._obs.take(rows, 0, out["obs"], "clip")
        self._next_obs.take(last_rows, 0, out["next_obs"], "clip")
