"""How every library's policy is scored. The peers' environments import this too."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

Act = Callable[[np.ndarray], Any]  # observations as the environments gave them, stacked, to their actions
MakeEnv = Callable[[], gym.Env]

MARKS = {
    "CartPole-v1": 490,
    "Acrobot-v1": -85,
    "MountainCar-v0": -120,
    "MountainCarContinuous-v0": 80,  # the flag in nine episodes of ten
    "LunarLander-v3": 200,
    "Pendulum-v1": -160,
}
FINAL_EPISODES = 100
WATCHED_EPISODES = range(1_000_000, 1_000_010)  # those that a border-hydra run evaluates on as it trains
WATCH_INTERVAL = 1000  # env steps


def final_episodes(seed: int) -> range:
    """Reset seeds that no run was watched on. Each training seed has its own, the same in every library."""
    first = 2_000_000 + 1000 * seed
    return range(first, first + FINAL_EPISODES)


def mean_return(
    make_env: MakeEnv, act: Act, reset_seeds: range, keep: Callable[[list[int]], None] | None = None
) -> float:
    """`keep` tells a policy with memory which rows of its last batch play on."""
    envs = [make_env() for _ in reset_seeds]
    playing = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, reset_seeds, strict=True)}
    total = 0.0
    while playing:
        rows = list(playing)
        for env, action in zip(rows, act(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
                env.close()
        if keep:
            keep([row for row, env in enumerate(rows) if env in playing])
    return total / len(envs)


def write_result(path: Path, result: Any) -> None:
    """Whole or not at all, since a file that exists is taken for finished work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(result), encoding="utf-8")
    partial.replace(path)


def read_result(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None
