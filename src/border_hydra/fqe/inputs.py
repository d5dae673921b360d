"""A dataset as the fits see it: scaled to about unit size, and split into folds by episode."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from border_hydra.datasets.moments import Moments
from border_hydra.datasets.transitions import Transitions, row_slices
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Vector

FOLDS = 5
_ROWS_PER_CELL, _MOST_CELLS = 50, 4_000


class Pairs(NamedTuple):
    """The actions with which one policy is valued. None stands for the logged policy, which needs none."""

    logged: np.ndarray | None  # at `obs`, in the data
    own: np.ndarray | None  # at `obs`, by the policy
    following: np.ndarray | None  # at `next_obs`, by the policy
    rows: np.ndarray  # those that tell of the policy. With discrete actions, they are where it agrees
    rarity: (
        np.ndarray
    )  # of each of those: in proportion to 1 / the chance that the log took the policy's action


class Inputs:
    def __init__(self, data: Transitions, spaces: Spaces, endless: bool) -> None:
        """In `endless` data the episodes are stretches of one run, and any state counts as a start."""
        self.data, self.actions, starts = data, spaces.actions, data.starts
        self.episodes = len(starts)
        self.episode = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(data)))
        self.fold = self.episode % FOLDS
        self.starts = np.arange(len(data)) if endless else starts
        mean, scale = _mean_and_scale(obs := np.asarray(data.obs))
        self.obs, self.next_obs = (obs - mean) / scale, (np.asarray(data.next_obs) - mean) / scale
        self.width = obs.shape[1] + spaces.action_dim
        self._action_units = _mean_and_scale(data.action) if isinstance(self.actions, Vector) else None

    def action(self, action: np.ndarray) -> np.ndarray:
        """Scale continuous actions, or make each discrete part one-hot. They may have any leading axes."""
        if isinstance(self.actions, Vector):
            assert self._action_units
            return (action - self._action_units[0]) / self._action_units[1]
        parts = np.moveaxis(action, -1, 0) if self.actions.shape else [action]
        hot = [
            part[..., None] == np.arange(size) for part, size in zip(parts, self.actions.sizes, strict=True)
        ]
        return np.concatenate(hot, axis=-1, dtype=np.float32)

    def pairs(self, own: np.ndarray | None, following: np.ndarray | None) -> Pairs:
        data, every = self.data, np.arange(len(self.data))
        if own is None or isinstance(self.actions, Vector):
            return Pairs(None if own is None else data.action, own, following, every, np.ones(len(every)))
        rows = every[(own == data.action).reshape(len(own), -1).all(axis=1)]
        if data.propensity is not None:
            rarity = 1 / data.propensity[rows].astype(np.float64)
        else:  # counted in each cell, with one more agreeing row at the usual rate
            cells = self._cells
            counts, agreeing = np.bincount(cells), np.bincount(cells[rows], minlength=cells.max() + 1)
            rarity = ((counts + len(every) / max(len(rows), 1)) / (agreeing + 1))[cells[rows]]
        return Pairs(data.action, own, following, rows, rarity * len(rows) / (rarity.sum() or 1))

    @cached_property
    def _cells(self) -> np.ndarray:
        """Number each row by the nearest of some rows drawn at random, which groups like states."""
        count = min(len(self.obs) // _ROWS_PER_CELL + 1, _MOST_CELLS)
        centres = np.unique(np.random.default_rng(0).choice(self.obs, count, replace=False), axis=0)
        half_sizes = np.square(centres).sum(axis=1) / 2
        blocks = np.array_split(self.obs, len(self.obs) // 1024 + 1)
        return np.concatenate([(block @ centres.T - half_sizes).argmax(axis=1) for block in blocks])

    def joined(self, obs: np.ndarray, actions: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        """Return a network's inputs for these rows, which may have any shape."""
        inputs = np.zeros((*rows.shape, self.width), np.float32)
        inputs[..., : obs.shape[1]] = obs[rows]
        if actions is not None:
            inputs[..., obs.shape[1] :] = self.action(actions[rows])
        return inputs


def _mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and scale. A two-valued column spans 1, as a rare category's std is tiny."""
    _, mean, var, low, high = Moments.of(values)
    two_valued = np.all(
        [((values[rows] == low) | (values[rows] == high)).all(axis=0) for rows in row_slices(values)], 0
    )
    scale = np.where(two_valued, high - low, np.sqrt(var))
    return mean.astype(np.float32), np.where(scale > 0, scale, 1).astype(np.float32)
