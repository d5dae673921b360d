"""Sequences of consecutive steps from replay, laid out as a rollout's are."""

from typing import Any

import numpy as np

from border_hydra.buffers.spec import Arrays, DataSpec
from border_hydra.buffers.tables import NO_ROW, DatasetTable, RingTable
from border_hydra.envs.steps import Steps


class ChainedRing(RingTable):
    """A ring that also links each row to its copy's next one across the end of an episode."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._follower = np.zeros_like(self.successor)
        self._latest = [NO_ROW] * len(self._open)  # per environment, the serial number of its last row

    def _link(self, rows: slice, steps: Steps) -> None:
        super()._link(rows, steps)
        self._follower[rows] = NO_ROW
        capacity, newest = self._capacity, self.added + len(steps.copies) - 1
        for serial, copy in enumerate(steps.copies, self.added):
            previous, self._latest[copy] = self._latest[copy], serial
            if previous != NO_ROW and newest - previous < capacity:
                self._follower[previous % capacity] = serial % capacity

    def followers(self, rows: np.ndarray) -> np.ndarray:
        """Return the row of the next step that each one's copy took, or NO_ROW."""
        return self._follower[rows]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"latest": list(self._latest)}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        super().load_state_dict(state)
        self._latest = list(state["latest"]) if state else [NO_ROW] * len(self._latest)

    def _columns(self) -> Arrays:
        return super()._columns() | {"follower": self._follower}


def sequence_rows(table: ChainedRing | DatasetTable, starts: np.ndarray, length: int) -> Arrays:
    """Follow each of `starts` for `length` steps. Returns `rows`, `valid` and `ends`, each (length, starts).

    A sequence goes on into the next episode, so short episodes waste no rows, and an episode's first steps
    are drawn as often as its others. Past the newest row it is not valid, and that row stands in.
    """
    rows, valid = np.empty((length, len(starts)), np.intp), np.ones((length, len(starts)), bool)
    rows[0] = starts
    for k in range(1, length):
        after = table.followers(rows[k - 1])
        valid[k] = after != NO_ROW
        rows[k] = np.where(valid[k], after, rows[k - 1])
    return {"rows": rows, "valid": valid, "ends": table.successors(rows) == NO_ROW}


def write_sequences(sequences: Arrays, spec: DataSpec, out: Arrays) -> np.ndarray:
    """Fill a batch's `ends` and `weight`, and return its rows: all first steps, then all second ones, ...

    Burn-in ends early where an episode begins, as the state is known there. The weights average 1.
    """
    ends, counts = sequences["ends"], sequences["valid"].copy()
    counts[: spec.burn_in] &= (ends.cumsum(axis=0) > ends)[: spec.burn_in]
    out["ends"][...] = ends.ravel()
    out["weight"][...] = counts.ravel() * (counts.size / max(counts.sum(), 1))
    return sequences["rows"].ravel()
