"""d3rlpy's FQE of exported policies, with our settings or its defaults. Started in its own environment."""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import d3rlpy
import numpy as np
import torch

from benchmarks.results import protocol
from benchmarks.results.train_d3rlpy import read_episodes

UPDATES, GAMMA = 10_000, 0.99  # those of `border-hydra estimate` on this data
Policy = Callable[[np.ndarray], np.ndarray]


class Scaled:
    """Episodes that never terminate, in units that make inputs and values of size 1.

    d3rlpy's own scalers work on every batch, which would add to its time.
    """

    def __init__(self, episodes: list[Any]) -> None:
        assert not any(each.terminated for each in episodes), "centred rewards would change the values"
        obs = np.concatenate([each.observations for each in episodes])
        rewards = np.concatenate([each.rewards for each in episodes])
        self.centre, self.spread = obs.mean(axis=0), obs.std(axis=0)
        self.reach = max(float(np.abs(each.actions).max()) for each in episodes)
        self.mean_reward, self.unit = float(rewards.mean()), float(rewards.std()) / (1 - GAMMA)
        self.possible = rewards.min() / (1 - GAMMA), rewards.max() / (1 - GAMMA)
        self.episodes = [
            d3rlpy.dataset.Episode(
                (each.observations - self.centre) / self.spread,
                each.actions / self.reach,
                (each.rewards - self.mean_reward) / self.unit,
                each.terminated,
            )
            for each in episodes
        ]

    def policy(self, policy: Policy) -> Policy:
        return lambda obs: policy(obs * self.spread + self.centre) / self.reach

    def as_return(self, value: float) -> float:
        """Kept within what the data's rewards allow, as ours is."""
        return float(np.clip(value * self.unit + self.mean_reward / (1 - GAMMA), *self.possible))


def like_ours() -> dict[str, Any]:
    schedule = d3rlpy.optimizers.CosineAnnealingLRFactory(UPDATES)
    return {
        "learning_rate": 3e-3,
        "optim_factory": d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=schedule),
        "encoder_factory": d3rlpy.models.VectorEncoderFactory([64, 64], use_layer_norm=True),
        "batch_size": 128,
        "target_update_interval": 10,
    }


def fitted_value(policy: Policy, episodes: list[Any], settings: dict[str, Any]) -> float:
    d3rlpy.seed(0)  # the same weights and batches for each policy make their order surer
    buffer = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
    holder = d3rlpy.algos.BCConfig().create(device="cpu:0")  # FQE asks it for the next action alone
    holder.build_with_dataset(buffer)
    holder.impl.predict_best_action = lambda obs: torch.from_numpy(policy(obs.numpy()))
    fqe = d3rlpy.ope.FQE(holder, d3rlpy.ope.FQEConfig(gamma=GAMMA, **settings), device="cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    fqe.fit(buffer, n_steps=UPDATES, n_steps_per_epoch=UPDATES, **quiet)
    first = np.array([episode.observations[0] for episode in episodes])
    return float(fqe.predict_value(first, policy(first)).mean())


def main(data: Path, out: Path, setup: str, exports: list[Path]) -> None:
    torch.set_num_threads(1)
    settings = {"like-ours": like_ours(), "defaults": {}}[setup]
    policies = [runpy.run_path(str(folder / "policy.py"))["Policy"]() for folder in exports]
    scaled, started = Scaled(read_episodes(data)), time.process_time()
    values = [fitted_value(scaled.policy(policy), scaled.episodes, settings) for policy in policies]
    estimates = [{"estimate": scaled.as_return(value)} for value in values]
    protocol.write_result(out, {"estimates": estimates, "seconds": time.process_time() - started})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], [*map(Path, sys.argv[4:])])
