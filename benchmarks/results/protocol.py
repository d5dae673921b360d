"""How every library's policy is scored. The peers' environments import this too."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

Act = Callable[..., Any]  # observations as the environments gave them, stacked, to their actions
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
    make_env: MakeEnv,
    act: Act,
    reset_seeds: range,
    keep: Callable[[list[int]], None] | None = None,
    masked: bool = False,
) -> float:
    """`keep` tells a policy with memory which rows of its last batch play on.

    With `masked`, the policy also gets each `info["action_mask"]`.
    """
    envs = [make_env() for _ in reset_seeds]
    playing = {env: env.reset(seed=seed) for env, seed in zip(envs, reset_seeds, strict=True)}
    total = 0.0
    while playing:
        rows = list(playing)
        masks = {"mask": [info["action_mask"] for _, info in playing.values()]} if masked else {}
        for env, action in zip(
            rows, act(np.stack([obs for obs, _ in playing.values()]), **masks), strict=True
        ):
            obs, reward, terminated, truncated, info = env.step(action)
            playing[env] = obs, info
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
