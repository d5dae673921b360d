"""Scaling a dataset's observations and actions to about unit size, as inputs of the Q-networks."""

import numpy as np

from border_hydra.datasets.moments import Moments
from border_hydra.datasets.transitions import Transitions, row_slices
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Vector


class Inputs:
    """A dataset, its episodes' starts and lengths, and the scaling of its observations and actions."""

    def __init__(self, data: Transitions, spaces: Spaces) -> None:
        self.data, self.actions = data, spaces.actions
        self.starts = np.flatnonzero(np.append(True, (data.terminated | data.truncated)[:-1]))
        self.lengths = np.diff(self.starts, append=len(data))
        self.obs_width = data.obs.shape[1]
        self.pair_width = self.obs_width + spaces.action_dim
        self.width = self.pair_width + self.agreement(data.action[:1], data.action[:1]).shape[1]
        self._obs_units = _mean_and_scale(data.obs)
        self._action_units = _mean_and_scale(data.action) if isinstance(self.actions, Vector) else None

    def obs(self, obs: np.ndarray) -> np.ndarray:
        return (obs - self._obs_units[0]) / self._obs_units[1]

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

    def agreement(self, action: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Flag, for each discrete part of the action, whether it equals the policy's `own` choice.

        With this input, a network too small to learn each action's worth in each state still learns what the
        policy's choices gain on average. Otherwise all policies' estimates shrink towards the data's return.
        """
        same = action == own
        if isinstance(self.actions, Vector):
            return same[..., :0]
        return same if self.actions.shape else same[..., None]


def _mean_and_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and scale. A two-valued column spans 1, as a rare category's std is tiny."""
    _, mean, var, low, high = Moments.of(values)
    two_valued = np.all(
        [((values[rows] == low) | (values[rows] == high)).all(axis=0) for rows in row_slices(values)], 0
    )
    scale = np.where(two_valued, high - low, np.sqrt(var))
    return mean.astype(np.float32), np.where(scale > 0, scale, 1).astype(np.float32)
