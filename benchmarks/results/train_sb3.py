"""Trains one seed of Stable-Baselines3 with RL Baselines3 Zoo's settings. Started in its own environment."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.results import protocol

WIDE = {"net_arch": [256, 256]}
ZOO: dict[str, tuple[str, int, dict[str, Any]]] = {  # algorithm, env steps, settings
    "CartPole-v1": (
        "DQN",
        50_000,
        {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1000,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
        },
    ),
    "Acrobot-v1": (
        "DQN",
        100_000,
        {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "target_update_interval": 250,
            "train_freq": 4,
            "gradient_steps": 4,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
        },
    ),
    "Pendulum-v1": ("SAC", 20_000, {"learning_rate": 1e-3}),
}


class Watch(BaseCallback):
    """Times training up to the pass mark, leaving out the evaluations, and scores at `equal_steps`.

    It ends the run once it has both.
    """

    def __init__(self, env_id: str, seed: int, equal_steps: int, out: Path) -> None:
        super().__init__()
        self.result: dict[str, Any] = {"passed": False}
        self._env_id, self._seed, self._equal_steps, self._out = env_id, seed, equal_steps, out
        self._started = time.perf_counter()

    def score(self, episodes: range) -> float:
        started = time.perf_counter()
        make_env = partial(gym.make, self._env_id)
        mean = protocol.mean_return(
            make_env, lambda obs: self.model.predict(obs, deterministic=True)[0], episodes
        )
        self._started += time.perf_counter() - started
        return mean

    def note(self, **values: Any) -> None:
        self.result |= values
        protocol.write_result(self._out, self.result)

    def _on_step(self) -> bool:
        steps = self.num_timesteps
        if steps % protocol.WATCH_INTERVAL == 0 and not self.result["passed"]:
            passed = self.score(protocol.WATCHED_EPISODES) >= protocol.MARKS[self._env_id]
            self.note(passed=passed, env_steps=steps, seconds=time.perf_counter() - self._started)
        if steps == self._equal_steps:
            self.note(equal=self.score(protocol.final_episodes(self._seed)))
        return steps < self._equal_steps or not self.result["passed"]


def main(env_id: str, seed: int, equal_steps: int, out: Path) -> None:
    torch.set_num_threads(1)
    algorithm, steps, settings = ZOO[env_id]
    build = getattr(stable_baselines3, algorithm)
    model = build("MlpPolicy", env_id, policy_kwargs=WIDE, device="cpu", seed=seed, **settings)
    watch = Watch(env_id, seed, equal_steps, out)
    model.learn(steps, callback=watch)
    watch.note(finished=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
