"""Trains d3rlpy on a Minari folder with a border-hydra run's settings. Started in its own environment."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import d3rlpy
import gymnasium as gym
import h5py
import numpy as np
import torch
from d3rlpy import preprocessing

from benchmarks.results import protocol


def read_episodes(folder: Path) -> list[d3rlpy.dataset.Episode]:
    """d3rlpy wants an action beside an episode's last observation, and never trains on it after a timeout."""
    episodes = []
    with h5py.File(folder / "data" / "main_data.hdf5") as file:
        for episode in file.values():
            if episode["terminations"][-1]:
                raise SystemExit(
                    f"{folder} has an episode that terminates, which this reader would get wrong."
                )
            actions, rewards = episode["actions"][:], episode["rewards"][:].astype(np.float32)[:, None]
            padded = (np.concatenate([column, column[-1:]]) for column in (actions, rewards))
            episodes.append(d3rlpy.dataset.Episode(episode["observations"][:], *padded, terminated=False))
    return episodes


def config(settings: dict[str, Any], env: gym.Env) -> Any:
    encoder = d3rlpy.models.VectorEncoderFactory(settings["units"])
    schedule = d3rlpy.optimizers.CosineAnnealingLRFactory(settings["updates"])
    adam, lr = d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=schedule), settings["lr"]
    shared = {
        "batch_size": settings["batch_size"],
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "action_scaler": preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high),
    }
    if settings["agent"] == "bc":
        return d3rlpy.algos.BCConfig(learning_rate=lr, optim_factory=adam, encoder_factory=encoder, **shared)
    shared |= {
        "gamma": settings["gamma"],
        "tau": settings["tau"],
        "reward_scaler": preprocessing.MultiplyRewardScaler(settings["reward_scale"]),
    }
    for part in ("actor", "critic"):
        shared |= {
            f"{part}_learning_rate": lr,
            f"{part}_optim_factory": adam,
            f"{part}_encoder_factory": encoder,
        }
    if settings["agent"] == "awac":
        return d3rlpy.algos.AWACConfig(lam=1 / settings["inv_lambda"], **shared)
    own = {"expectile": settings["tau_iql"], "weight_temp": settings["inv_lambda"]}
    return d3rlpy.algos.IQLConfig(value_encoder_factory=encoder, **own, **shared)


def main(data: Path, settings: dict[str, Any], out: Path, seeds: list[int]) -> None:
    torch.set_num_threads(1)
    make_env = partial(gym.make, settings["env"])
    buffer = d3rlpy.dataset.create_infinite_replay_buffer(read_episodes(data))
    for seed in seeds:
        d3rlpy.seed(seed)
        agent = config(settings, make_env()).create(device="cpu:0")
        agent.fit(
            buffer,
            n_steps=settings["updates"],
            n_steps_per_epoch=settings["updates"],
            logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            show_progress=False,
        )
        score = protocol.mean_return(make_env, agent.predict, protocol.final_episodes(seed))
        protocol.write_result(out / f"seed-{seed}.json", score)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]), Path(sys.argv[3]), [*map(int, sys.argv[4:])])
