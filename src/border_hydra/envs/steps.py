"""A block of steps: the unit in which data goes from the environments to the buffers and the statistics."""

from typing import Any, NamedTuple

import numpy as np

from border_hydra.envs.goals import GoalStep


class Steps(NamedTuple):
    """One step of each of some copies of an environment. Every array has a row for each.

    A team's copy has a row for each of its agents, and those count as copies here.
    """

    copies: range | np.ndarray
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray  # at an episode's end its last observation, never the next one's first
    terminated: np.ndarray  # also at a lost life, where the game goes on
    truncated: np.ndarray
    extras: dict[str, np.ndarray]  # the masks, and the fields that the agent declared
    episodes: dict[int, dict[str, float]]  # the summaries of those that ended, by copy
    goals: list[GoalStep]  # empty unless the run relabels goals
    # False for a row that only resets, whose agent has left, or whose successor is unknown. Such a row is
    # terminated and pays 0, and no later row follows from those before it.
    valid: np.ndarray | None = None  # None: all are

    def part(self, rows: slice) -> "Steps":
        copies = self.copies[rows]
        if len(copies) == len(self.copies):
            return self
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
            None if self.valid is None else self.valid[rows],
        )

    def only_valid(self) -> "Steps":
        if self.valid is None:
            return self
        rows = np.flatnonzero(self.valid)
        return Steps(
            rows + self.copies[0],
            self.obs.take(rows, 0),
            self.action.take(rows, 0),
            self.reward[rows],
            self.next_obs.take(rows, 0),
            self.terminated[rows],
            self.truncated[rows],
            {name: values.take(rows, 0) for name, values in self.extras.items()},
            self.episodes,
            [],
        )

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def state_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "copies": [self.copies[0], self.copies[-1] + 1],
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
