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

CONFIGS = {
    "bc": d3rlpy.algos.BCConfig,
    "awac": d3rlpy.algos.AWACConfig,
    "iql": d3rlpy.algos.IQLConfig,
    "td3_bc": d3rlpy.algos.TD3PlusBCConfig,
    "rebrac": d3rlpy.algos.ReBRACConfig,
    "cql": d3rlpy.algos.CQLConfig,
}


def read_episodes(folder: Path) -> list[d3rlpy.dataset.Episode]:
    """After a timeout, d3rlpy wants an action beside the last observation, and never trains on it."""
    episodes = []
    with h5py.File(folder / "data" / "main_data.hdf5") as file:
        for episode in file.values():
            obs, actions = episode["observations"][:].astype(np.float32), episode["actions"][:]
            rewards = episode["rewards"][:].astype(np.float32)[:, None]
            if episode["terminations"][-1]:
                episodes.append(d3rlpy.dataset.Episode(obs[:-1], actions, rewards, terminated=True))
            else:
                padded = (np.concatenate([column, column[-1:]]) for column in (actions, rewards))
                episodes.append(d3rlpy.dataset.Episode(obs, *padded, terminated=False))
    return episodes


def config(settings: dict[str, Any], env: gym.Env) -> Any:
    scalers = {
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "action_scaler": preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high),
    }
    return CONFIGS[settings["agent"]](**scalers, **like_ours(settings["ours"], settings["updates"]))


def like_ours(ours: dict[str, Any], updates: int) -> dict[str, Any]:
    def adam(every: int = 1) -> Any:
        """Its schedules count the optimizer's own steps."""
        schedule = d3rlpy.optimizers.CosineAnnealingLRFactory(updates // every)
        return d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=schedule)

    kind, lr = ours["kind"], ours["lr"]
    encoder = d3rlpy.models.VectorEncoderFactory(ours["units"], use_layer_norm=ours["layer_norm"])
    given = {"batch_size": ours["batch_size"]}
    if kind == "bc":
        return given | {"learning_rate": lr, "optim_factory": adam(), "encoder_factory": encoder}
    given |= {
        "gamma": ours["gamma"],
        "tau": ours["tau"],
        "reward_scaler": preprocessing.MultiplyRewardScaler(ours["reward_scale"]),
    }
    for part, every in (("actor", ours.get("policy_delay", 1)), ("critic", 1)):
        given |= {
            f"{part}_learning_rate": lr,
            f"{part}_optim_factory": adam(every),
            f"{part}_encoder_factory": encoder,
        }
    match kind:
        case "awac":
            return given | {"lam": 1 / ours["inv_lambda"]}
        case "iql":
            own = {"expectile": ours["tau_iql"], "weight_temp": ours["inv_lambda"]}
            return given | own | {"value_encoder_factory": encoder}
        case "td3_bc":
            return given | {"alpha": ours["alpha"]}
        case "rebrac":
            normed = d3rlpy.models.VectorEncoderFactory(ours["units"], use_layer_norm=True)
            own = {"actor_beta": ours["actor_beta"], "critic_beta": ours["critic_beta"]}
            return given | own | {"critic_encoder_factory": normed}
    return given | {
        "conservative_weight": ours["conservative_weight"],
        "n_action_samples": ours["n_action_samples"],
        "alpha_learning_rate": 0.0,  # no Lagrange multiplier
        "temp_learning_rate": lr,
        "temp_optim_factory": adam(),
    }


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
