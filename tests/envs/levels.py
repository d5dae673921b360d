"""A task with a level that a curriculum sets and a cost in its info, as each kind of environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Levels(gym.Env):
    """Shows its level and the steps taken. Step n costs n, and action 1 pays the level. It lasts 4 steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Discrete(2)

    def __init__(self, cost="number", mode=None):
        self.level, self.cost = 1, cost

    def harder(self, by=1):
        self.level += by
        return self.level

    def set_level(self, level):
        self.level = level() if callable(level) else level

    def secret(self):
        return lambda: None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.first_level = 0, self.level
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        info = {"number": {"cost": self.steps}, "misnamed": {"costs": 1}, "text": {"cost": "high"}}[self.cost]
        return self._observe(), float(action * self.level), self.steps == 4, False, info

    def _observe(self):
        return np.float32([self.level, self.first_level, self.steps])


class Pair(ParallelEnv):
    metadata = {"name": "pair"}  # noqa: RUF012

    def __init__(self, cost="number"):
        self.tasks = {name: Levels(cost) for name in "ab"}
        self.possible_agents = list(self.tasks)

    def observation_space(self, agent):
        return Levels.observation_space

    def action_space(self, agent):
        return Levels.action_space

    def harder(self, by=1):
        return max(task.harder(by) for task in self.tasks.values())

    def reset(self, seed=None, options=None):
        self.agents = list(self.tasks)
        return self._by_field([task.reset(seed=seed) for task in self.tasks.values()])

    def step(self, actions):
        results = self._by_field([task.step(actions[name]) for name, task in self.tasks.items()])
        self.agents = [name for name in self.agents if not results[2][name]]
        return results

    def _by_field(self, results):
        return tuple(dict(zip(self.tasks, field, strict=True)) for field in zip(*results, strict=True))


def vector(num_envs, mode, cost="number"):
    return gym.vector.SyncVectorEnv([lambda: Levels(cost)] * num_envs, autoreset_mode=mode)


gym.register("Levels-v0", Levels)
SINGLE = (f"env.id={__name__}:Levels-v0",)
VECTOR = (f"env._target_={__name__}.vector", "env.max_episode_steps=null")
KINDS = {
    "sync": SINGLE,
    "subprocess": (*SINGLE, "env.vector=subprocess"),
    "next-step": (*VECTOR, "env.kwargs.mode=NextStep"),
    "same-step": (*VECTOR, "env.kwargs.mode=SameStep"),
    "team": (f"env._target_={__name__}.Pair",),
}
EACH_KIND = [pytest.param(kind, marks=[pytest.mark.slow] * (kind == "subprocess")) for kind in KINDS]
