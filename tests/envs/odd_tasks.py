"""Small environments, each with a habit that trips training code."""

import os
import time

import gymnasium as gym
import numpy as np

from border_hydra.config.run import EnvConfig


class Counter(gym.Env):
    """Observes its step count in one reused array, and pays that count. It ends only if told to."""

    def __init__(self, ends_at=None, fault=None):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(3, start=5)
        self.ends_at, self.fault = ends_at, fault
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0] = self.steps = 0
        return self.obs, {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        self.obs[0] = reward = self.steps
        if self.steps == 3:
            reward = self.misbehave(reward)
        info = {"action": action, "success": np.True_, "label": "text", "pid": os.getpid()}
        return self.obs, reward, self.steps == self.ends_at, False, info

    def misbehave(self, reward):
        match self.fault:
            case "obs":
                self.obs[0] = np.nan
            case "reward":
                return np.inf
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "exit":
                os._exit(7)
            case "hang":
                print("hanging", flush=True)
                time.sleep(600)
            case "unseeded_obs":
                self.obs[0] = np.random.default_rng().random()
            case "unseeded_reward":
                return np.random.default_rng().random()
            case "space_sample":
                self.obs[0] = sum(self.action_space.sample() * 3**k for k in range(10))
        return reward


class Curriculum(Counter):
    """Pays more in each episode, and says so through `state_dict`."""

    level = 0

    def reset(self, **kwargs):
        self.level += 1
        return super().reset(**kwargs)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward * self.level, *rest

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class VisitBonus(gym.Wrapper):
    """Keeps counts, a record and a generator of its own across episodes."""

    def __init__(self, env):
        super().__init__(env)
        self.visits, self.lowest, self.rng = {}, float("inf"), np.random.default_rng()
        self.scale = lambda count: count**-0.5

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        key = (round(float(obs[0]), 1), int(action))
        self.visits[key] = self.visits.get(key, 0) + 1
        self.lowest = min(self.lowest, float(obs[0]))
        return obs, reward + self.scale(self.visits[key]) + self.lowest + self.rng.random(), *rest


class Wordy(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Dict(mission=gym.spaces.Text(8))


for task in (Counter, Curriculum, Wordy):
    if f"{task.__name__}-v0" not in gym.registry:
        gym.register(f"{task.__name__}-v0", task, disable_env_checker=True)


def odd(name="Counter", kwargs=None, **fields):
    return EnvConfig(id=f"tests.envs.odd_tasks:{name}-v0", kwargs=kwargs or {}, **fields)


def wrapper(name, **kwargs):
    return {"_target_": f"gymnasium.wrappers.{name}", **kwargs}
