"""Trains Stable-Baselines3's defaults on a task of the suite. Started in its own environment."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import stable_baselines3
import torch

from benchmarks.results import protocol
from benchmarks.results.tasks import SUITE


def score(name: str, agent: str, seed: int) -> float:
    make_env = partial(gym.make, SUITE[name].env_id)
    model = getattr(stable_baselines3, agent.upper())("MlpPolicy", make_env(), device="cpu", seed=seed)
    model.learn(SUITE[name].budget(agent))
    episodes = protocol.final_episodes(seed)
    return protocol.mean_return(make_env, lambda obs: model.predict(obs, deterministic=True)[0], episodes)


if __name__ == "__main__":
    torch.set_num_threads(1)
    name, agent, seeds, out = sys.argv[1:]
    protocol.write_result(Path(out), [score(name, agent, seed) for seed in range(int(seeds))])
