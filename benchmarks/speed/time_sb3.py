"""Trains one workload with Stable-Baselines3 or SBX. Started by the benchmark, in their environment."""

import importlib
import sys
from typing import Any

import gymnasium
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.speed.stopwatch import Stopwatch
from benchmarks.speed.workloads import CAPACITY, TARGET_INTERVAL, WARMUP, WORKLOADS, Workload


class Tick(BaseCallback):
    def __init__(self, stopwatch: Stopwatch) -> None:
        super().__init__()
        self.stopwatch = stopwatch

    def _on_step(self) -> bool:
        if self.num_timesteps > WARMUP + 1:  # the first update follows env step WARMUP + 1
            self.stopwatch.tick()
        return True


class TickPerRollout(Tick):
    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.num_timesteps:
            self.stopwatch.tick()

    _on_training_end = _on_rollout_start


class Batched(VecEnv):
    """Gymnasium's own batched version of a task. It is for timing only, as it keeps the rows that reset."""

    def __init__(self, env_id: str, count: int) -> None:
        self._envs = gymnasium.make_vec(env_id, count, vectorization_mode="vector_entry_point")
        self._infos: list[dict[str, Any]] = [{} for _ in range(count)]
        super().__init__(count, self._envs.single_observation_space, self._envs.single_action_space)

    def reset(self) -> Any:
        return self._envs.reset(seed=0)[0]

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, _ = self._envs.step(self._actions)
        return obs, reward, terminated | truncated, self._infos

    def _nothing(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    close = get_attr = set_attr = env_method = env_is_wrapped = _nothing


def build(peer: str, workload: Workload, seed: int) -> Any:
    torch.set_num_threads(1)
    library = importlib.import_module("sbx" if peer == "sbx" else "stable_baselines3")
    network = {"net_arch": [workload.width] * 2}
    if rollout := workload.rollout:  # PPO's other defaults are ours
        return library.PPO(
            "MlpPolicy",
            (Batched if rollout.batched else make_vec_env)(workload.env, rollout.n_envs),
            learning_rate=workload.lr,
            n_steps=rollout.steps,
            batch_size=workload.batch_size,
            n_epochs=rollout.epochs,
            policy_kwargs=network,
            device="cpu",
            seed=seed,
        )
    target = {"target_update_interval": TARGET_INTERVAL} if workload.agent == "dqn" else {}
    return getattr(library, workload.agent.upper())(
        "MlpPolicy",
        workload.env,
        learning_rate=workload.lr,
        buffer_size=CAPACITY,
        learning_starts=WARMUP,
        batch_size=workload.batch_size,
        train_freq=1,
        gradient_steps=1,
        policy_kwargs=network,
        device="cpu",
        seed=seed,
        **target,
    )


def main(peer: str, name: str, steps: str, windows: str, folder: str) -> None:
    stopwatch = Stopwatch(int(steps), int(windows))
    model = build(peer, WORKLOADS[name], 0)
    if WORKLOADS[name].agent == "ppo":
        model.learn(WORKLOADS[name].steps_per_tick * stopwatch.total, callback=TickPerRollout(stopwatch))
    else:
        model.learn(WARMUP + 1 + stopwatch.total, callback=Tick(stopwatch))


def sweep(name: str, steps: str, *seeds: str) -> None:
    for seed in seeds:
        build("sb3", WORKLOADS[name], int(seed)).learn(WARMUP + int(steps))


if __name__ == "__main__":
    sweep(*sys.argv[2:]) if sys.argv[1] == "sweep" else main(*sys.argv[1:])
