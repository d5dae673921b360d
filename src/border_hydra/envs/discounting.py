"""Following evaluation episodes, so that a critic's predictions can be set against what they earned."""

import numpy as np


class DiscountedEpisodes:
    """Keeps the first and last observation and the discounted return of one episode in each row."""

    def __init__(self, first: np.ndarray, gamma: float) -> None:
        self.first, self.last = first.copy(), first.copy()
        self.returns = np.zeros(len(first))
        self.tail = np.ones(len(first))  # the weight of what follows `last`: γ to the steps, or 0 at an end
        self._gamma, self._open = gamma, np.ones(len(first), bool)

    def add(
        self,
        rows: np.ndarray,
        reward: np.ndarray,
        next_obs: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
    ) -> None:
        """Count a step of these rows, unless their episodes have ended."""
        going = self._open[rows]
        rows, terminated = rows[going], terminated[going]
        self.returns[rows] += self.tail[rows] * reward[going]
        self.tail[rows] *= self._gamma * ~terminated
        self.last[rows] = next_obs[going]
        self._open[rows] = ~(terminated | truncated[going])
