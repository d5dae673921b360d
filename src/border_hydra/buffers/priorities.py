"""Proportional prioritised replay (Schaul et al. 2016)."""

from typing import Any

import numpy as np

from border_hydra.config.run import PerConfig
from border_hydra.errors import InputError

FAN_OUT = 16  # NumPy's cost is per call, so a wide and shallow tree beats a binary one
ERROR_FLOOR = 1e-6  # keeps a row with no error in play
SMALLEST, LARGEST = 1e-100, 1e100  # whatever alpha is, a priority stays positive and their sum finite


class SumTree:
    """Keeps the sum and the minimum of non-negative leaves. A leaf of 0 is an empty slot.

    A node is always recomputed from its children, never moved by a difference. So the tree cannot drift, and
    it is a function of the leaves alone, which are all that a checkpoint needs.
    """

    def __init__(self, slots: int) -> None:
        self._sums: list[np.ndarray] = []  # from the leaves up, each (nodes, FAN_OUT)
        while not self._sums or slots > 1:
            slots = -(-slots // FAN_OUT)
            self._sums.append(np.zeros((slots, FAN_OUT)))
        self._minima = [np.full_like(level, np.inf) for level in self._sums[1:]]
        self.leaves = self._sums[0].reshape(-1)

    def refresh(self, changed: np.ndarray) -> None:
        """Bring the nodes above these leaves up to date."""
        nodes = changed
        for depth in range(len(self._minima)):
            nodes = nodes // FAN_OUT
            children = self._sums[depth][nodes]
            self._sums[depth + 1].reshape(-1)[nodes] = children.sum(axis=1)
            lower = self._minima[depth - 1][nodes] if depth else np.where(children > 0, children, np.inf)
            self._minima[depth].reshape(-1)[nodes] = lower.min(axis=1)

    def rebuild(self) -> None:
        self.refresh(np.arange(0, len(self.leaves), FAN_OUT))

    def minimum(self) -> float:
        """Return the smallest leaf above 0."""
        return float(self._minima[-1].min() if self._minima else self.leaves[self.leaves > 0].min())

    def find(self, shares: np.ndarray) -> np.ndarray:
        """Return the leaves at these shares, in [0, 1], of the running total."""
        mass = shares * self._sums[-1].sum()
        nodes, samples = np.zeros(len(shares), np.intp), np.arange(len(shares))
        running = np.zeros((len(shares), FAN_OUT + 1))
        for level in reversed(self._sums):
            level[nodes].cumsum(axis=1, out=running[:, 1:])
            # Rounding could carry the mass past the last child that has any, into an empty slot.
            mass = np.minimum(mass, np.nextafter(running[:, -1], 0))
            child = (running > mass[:, None]).argmax(axis=1) - 1
            mass -= running[samples, child]
            nodes = nodes * FAN_OUT + child
        return nodes


class Priorities:
    """Draws rows with P(i) ∝ (|errorᵢ| + floor)^α. A new row gets the largest priority so far."""

    _largest: float
    _drawn: np.ndarray
    _added: set[int]  # rows added since the last draw
    _stale: list[np.ndarray]  # leaves that the nodes above do not reflect yet

    def __init__(self, config: PerConfig, slots: int, filled: int) -> None:
        self._config = config
        self._tree = SumTree(slots)
        self.load_state_dict(None, filled)

    def add(self, rows: np.ndarray) -> None:
        self._tree.leaves[rows] = self._largest
        self._added.update(rows.tolist())  # the tree catches up at the next draw, in one pass

    def draw(self, shares: np.ndarray, opt_steps: int, weight: np.ndarray) -> np.ndarray:
        """Return a row from each of len(shares) equal parts of the total, and fill in `weight`."""
        tree, config = self._tree, self._config
        if self._added:
            self._stale.append(np.fromiter(self._added, np.intp))
            self._added.clear()
        if self._stale:
            tree.refresh(np.concatenate(self._stale))
            self._stale.clear()
        self._drawn = tree.find((np.arange(len(shares)) + shares) / len(shares))
        drawn = tree.leaves[self._drawn]
        progress = min(1.0, opt_steps / (config.n_opts_final or 1))
        beta = config.beta_0 + (config.beta_final - config.beta_0) * progress
        # (N·P(i))^−β over its maximum, which belongs to the smallest priority.
        weight[:] = ((tree.minimum() if config.normalize == "all" else drawn.min()) / drawn) ** beta
        return self._drawn

    def update(self, errors: np.ndarray) -> None:
        rows, errors = self._drawn, np.abs(errors, dtype=np.float64)
        usable = np.isfinite(errors)  # a diverged run is stopped by its loss; the tree must outlast it
        if self._added:  # rows replaced since the draw are no longer the ones that had these errors
            usable &= ~np.isin(rows, list(self._added))
        rows, errors = rows[usable], errors[usable]
        if len(rows):
            unbounded = (errors + ERROR_FLOOR) ** self._config.alpha
            priorities = np.minimum(np.maximum(unbounded, SMALLEST), LARGEST)
            self._tree.leaves[rows] = priorities
            self._largest = max(self._largest, float(priorities.max()))
            self._stale.append(rows)

    def state_dict(self, filled: int) -> dict[str, Any]:
        return {"leaves": self._tree.leaves[:filled], "largest": self._largest}

    def load_state_dict(self, state: dict[str, Any] | None, filled: int) -> None:
        """Restore the priorities. A state of None gives each of the `filled` rows the same."""
        if state is not None and len(state["leaves"]) != filled:
            raise InputError(
                f"The checkpoint has {len(state['leaves'])} priorities, but the buffer has {filled} rows. "
                "Resume with the dataset that the run began with."
            )
        self._largest = 1.0 if state is None else state["largest"]
        self._tree.leaves[:filled] = 1.0 if state is None else state["leaves"]
        self._tree.leaves[filled:] = 0.0
        self._tree.rebuild()
        self._drawn = np.zeros(0, np.intp)
        self._added = set()
        self._stale = []


def priority_bytes(slots: int) -> int:
    return 8 * slots + 2 * 8 * slots // (FAN_OUT - 1)
