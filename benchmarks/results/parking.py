"""highway-env's parking builds eight data frames in each step, which is nine tenths of a run's time."""

from typing import Any

import gymnasium as gym
import numpy as np
from highway_env.envs.common.observation import KinematicsGoalObservation


def _observe(self: Any) -> dict[str, np.ndarray]:
    car, goal = (
        np.array([values[name] for name in self.features], float) / self.scales
        for values in (self.observer_vehicle.to_dict(), self.observer_vehicle.goal.to_dict())
    )
    return {"observation": car, "achieved_goal": car.copy(), "desired_goal": goal}


def _play() -> list[Any]:
    env = gym.make("parking-v0")
    env.action_space.seed(0)
    actions, seen = [env.action_space.sample() for _ in range(50)], []
    for seed in range(4):
        for obs, *outcome, _ in [env.reset(seed=seed), *map(env.step, actions)]:
            seen.append([{key: value.tobytes() for key, value in obs.items()}, *outcome])
    return seen


def observe_without_pandas() -> None:
    """For this process, once the same episodes have come out equal bit for bit."""
    stock, expected = KinematicsGoalObservation.observe, _play()
    KinematicsGoalObservation.observe = lambda self: (_observe if self.observer_vehicle else stock)(self)
    if _play() != expected:
        raise SystemExit("highway-env's observations have changed: mend benchmarks/results/parking.py.")
