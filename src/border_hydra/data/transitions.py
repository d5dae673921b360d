"""Many transitions, as one array per field."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Transitions:
    """Rows in the order they happened, with observations and actions as `Spaces` encodes them."""

    obs: np.ndarray  # (N, *obs_shape)
    action: np.ndarray  # (N,) int64 or (N, action_dim) float32
    reward: np.ndarray  # (N,) float32
    next_obs: np.ndarray  # (N, *obs_shape)
    terminated: np.ndarray  # (N,) bool
    truncated: np.ndarray  # (N,) bool; also set wherever the next row is not this row's successor

    def __len__(self) -> int:
        return len(self.reward)
