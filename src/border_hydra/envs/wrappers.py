"""The few wrappers that Gymnasium does not have."""

import copy
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from border_hydra.envs.copies.exclusive import KeptOpen, SharedInstance

LIFE_LOST = "life_lost"
StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]


class PassThrough(gym.Wrapper):
    """A base for wrappers that pass on actions, observations and rewards as they are."""


class KeepScore(PassThrough):
    """Sums an episode's rewards beneath the wrappers that reshape them for training."""

    true_score = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.true_score = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self.true_score += float(result[1])
        return result


class KeepLastStep(PassThrough):
    """Keeps the latest step as it was beneath the wrappers around this one."""

    last: StepResult

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self.last = (copy.deepcopy(result[0]), *result[1:])  # a wrapper may change it in place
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


class ForgetLastAction(gym.Wrapper):
    """Clears MinAtar's sticky action at a reset, or an episode would depend on the one before."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        task: Any = self.unwrapped
        task.game.last_action = 0
        return self.env.reset(**kwargs)


class RepeatAction(gym.Wrapper):
    """Takes each action `times` times, or until the episode or a life ends, and adds up the rewards."""

    def __init__(self, env: gym.Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> StepResult:
        total: Any = 0.0
        for _ in range(self._times):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total = total + np.float64(reward)
            if terminated or truncated or info.get(LIFE_LOST):
                break
        return obs, total, terminated, truncated, info


class KeepEntries(gym.ObservationWrapper):
    """Shows only some entries of a vector, which makes a task for an agent with a memory."""

    def __init__(self, env: gym.Env, entries: list[int]) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self._entries = list(entries)
        self.observation_space = gym.spaces.Box(
            space.low[self._entries], space.high[self._entries], dtype=space.dtype
        )

    def observation(self, observation: Any) -> Any:
        return observation[self._entries]


_CHANGE_NOTHING = (
    PassThrough,
    SharedInstance,
    KeptOpen,
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
)


def names_of_wrappers(suspects: Iterable[gym.Env]) -> str:
    """Name, for an error message, those of the wrappers that may have changed something."""
    return " or ".join(type(each).__name__ for each in suspects if not isinstance(each, _CHANGE_NOTHING))
