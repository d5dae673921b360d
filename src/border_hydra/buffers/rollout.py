"""The rollout buffer of on-policy agents, which holds the steps taken since the last opt."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from border_hydra.buffers.spec import HAS_NEXT, Arrays, DataSpec
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps

# Fills the named `Derived` fields among arrays that lead with (steps, environments).
Derive = Callable[[tuple[str, ...], Arrays], None]


class Rollout:
    """Serves its rows as batches in a random order, which is drawn again once all have been used.

    A row that is not valid has the weight 0. It is served only within a sequence, which must stay whole.
    """

    prioritized = False

    def __init__(
        self,
        spec: DataSpec,
        spaces: Spaces,
        rows: int,
        n_envs: int,
        rng: np.random.Generator,
        derive: Derive,
    ) -> None:
        self._spec, self._rows, self._n_envs, self._rng, self._derive = spec, rows, n_envs, rng, derive
        self._columns = {name: field.zeros(rows) for name, field in spec.fields(spaces).items()}
        self._columns["steps"].fill(1)
        self._added = 0
        self._unused: np.ndarray | None = None  # None until the derived fields are up to date

    def add(self, steps: Steps) -> None:
        values = {
            "obs": steps.obs,
            "action": steps.action,
            "reward": steps.reward,
            "next_obs": steps.next_obs,
            "continues": ~steps.terminated,
            "ends": steps.ended,
            "weight": np.ones_like(steps.terminated) if steps.valid is None else steps.valid,
            **steps.extras,
        }
        start = self._added % self._rows  # a rollout holds whole blocks, so none reaches past its end
        for name, block in values.items():
            self._columns[name][start : start + len(block)] = block
        self._added += len(steps.copies)
        self._unused = None

    def end_episodes(self) -> None:
        latest = np.arange(max(self._added - self._n_envs, 0), self._added)
        self._columns["ends"][latest % self._rows] = 1

    def sample_into(self, out: Arrays, opt_steps: int) -> None:
        if self._unused is None:
            self._fill_derived()
        size = max(map(len, out.values()), default=0)  # `out` may have only some of the fields
        if self._unused is None or not len(self._unused):
            self._unused = self._shuffled(size)
        rows, self._unused = self._unused[:size], self._unused[size:]
        for name, array in out.items():
            self._columns[name].take(rows, 0, array, "clip")

    def update_priorities(self, errors: np.ndarray) -> None:
        """Do nothing, since every row is used equally often."""

    def state_dict(self, contents: bool = True) -> dict[str, Any]:
        """Return the state, always with the rows, which are few and which a half-done opt needs."""
        rng = self._rng.bit_generator.state
        return {"rng": rng, "added": self._added, "unused": self._unused, "columns": self._columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state, self._added = state["rng"], state["added"]
        self._unused = None if state["unused"] is None else np.array(state["unused"])
        for name, column in self._columns.items():
            column[...] = state["columns"][name]

    def _shuffled(self, batch_size: int) -> np.ndarray:
        """Return all rows in the order of one pass's batches, with each sequence kept whole."""
        length, valid = self._spec.sequence, np.flatnonzero(self._columns["weight"] != 0)
        if length == 1 and len(valid):  # the first come again in the place of those that are not valid
            self._rng.shuffle(valid)
            return np.resize(valid, self._rows)
        runs = np.arange(self._rows).reshape(-1, length, self._n_envs).swapaxes(1, 2).reshape(-1, length)
        batches = runs[self._rng.permutation(len(runs))].reshape(-1, batch_size // length, length)
        return batches.swapaxes(1, 2).ravel()  # in each batch, all first steps, then all second steps, ...

    def _fill_derived(self) -> None:
        by_step = {name: c.reshape(-1, self._n_envs, *c.shape[1:]) for name, c in self._columns.items()}
        by_step["ends"][:-1][by_step["weight"][1:] == 0] = 1
        goes_on = by_step["ends"] == 0
        goes_on[-1] = False
        if HAS_NEXT in by_step:
            by_step[HAS_NEXT][...] = goes_on
        for computed, names in groupby(self._spec.derived, self._spec.computed.__contains__):
            if computed:
                self._derive(tuple(names), by_step)
                continue
            for name in names:
                column, source = by_step[name], by_step[self._spec.following[name]]
                column[...] = source
                column[goes_on] = np.roll(source, -1, axis=0)[goes_on]
