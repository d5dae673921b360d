"""The few wrappers that Gymnasium does not have."""

from typing import Any

import gymnasium as gym

LIFE_LOST = "life_lost"
StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]


class KeepScore(gym.Wrapper):
    """Sums an episode's rewards beneath the wrappers that reshape them for training."""

    true_score = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.true_score = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self.true_score += float(result[1])
        return result


class FlagLostLives(gym.Wrapper):
    """Sets `info["life_lost"]`. The game goes on, so that one seed and its actions replay all of it."""

    _lives = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info[LIFE_LOST] = info["lives"] < self._lives
        self._lives = info["lives"]
        return obs, reward, terminated, truncated, info


class FreshWorld(gym.Wrapper):
    """Gives each Box2D episode a new world.

    A reused one hands out its freed collision slots in an order that depends on earlier episodes. That
    reorders the solver's contacts, so the same seed and actions would give another episode.
    """

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        task: Any = self.unwrapped
        task._destroy()
        task.world = type(task.world)(gravity=tuple(task.world.gravity))
        return self.env.reset(**kwargs)
