"""A block of steps: the unit in which data goes from the environments to the buffers and the statistics."""

from typing import Any, NamedTuple

import numpy as np

from border_hydra.envs.goals import GoalStep


class Steps(NamedTuple):
    """One step of each of some neighbouring copies of an environment. Every array has a row for each."""

    copies: range
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray  # at an episode's end its last observation, never the next one's first
    terminated: np.ndarray  # also at a lost life, where the game goes on
    truncated: np.ndarray
    extras: dict[str, np.ndarray]  # the masks, and the fields that the agent declared
    episodes: dict[int, dict[str, float]]  # the summaries of those that ended, by copy
    goals: list[GoalStep]  # empty unless the run relabels goals

    def of_copies(self, start: int, stop: int) -> "Steps":
        """Return the rows of the copies from `start` up to `stop`."""
        copies = range(start, stop)
        if copies == self.copies:
            return self
        rows = slice(start - self.copies.start, stop - self.copies.start)
        return Steps(
            copies,
            self.obs[rows],
            self.action[rows],
            self.reward[rows],
            self.next_obs[rows],
            self.terminated[rows],
            self.truncated[rows],
            {name: values[rows] for name, values in self.extras.items()},
            {copy: episode for copy, episode in self.episodes.items() if copy in copies},
            self.goals[rows],
        )

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def state_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "copies": [self.copies.start, self.copies.stop],
            "episodes": [list(item) for item in self.episodes.items()],
            "goals": [goal._asdict() for goal in self.goals],
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Steps":
        return cls(**state)._replace(
            copies=range(*state["copies"]),
            episodes=dict(state["episodes"]),
            goals=[GoalStep(**fields) for fields in state["goals"]],
        )
