"""Trains one workload with RSL-RL. Started by the benchmark, in its environment."""

import sys
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor

from benchmarks.speed.stopwatch import Stopwatch
from benchmarks.speed.workloads import WORKLOADS, Workload
from examples.torch_simulator import Pucks


class PucksEnv(VecEnv):
    """The example's simulator, under the names that RSL-RL asks for."""

    def __init__(self, num_envs: int) -> None:
        self._pucks = Pucks(num_envs)
        self._pucks.reset(seed=0)
        self.num_envs, self.num_actions = num_envs, Pucks.single_action_space.shape[0]
        self.max_episode_length, self.episode_length_buf = self._pucks.max_episode_steps, self._pucks.steps
        self.device, self.cfg = "cpu", {}

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self._pucks.state}, [self.num_envs])

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        _, reward, terminated, truncated, _ = self._pucks.step(actions)
        return self.get_observations(), reward, terminated | truncated, {"time_outs": truncated & ~terminated}


def build(workload: Workload, compiled: bool) -> OnPolicyRunner:
    """Whatever is optional and costs time is off: normalisation, the adaptive rate, checks and logging."""
    rollout = workload.rollout
    assert rollout
    model = {"class_name": "MLPModel", "hidden_dims": [workload.width] * 2, "activation": rollout.activation}
    config = {
        "num_steps_per_env": rollout.steps,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "check_for_nan": False,
        "torch_compile_mode": "default" if compiled else None,
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": rollout.epochs,
            "num_mini_batches": rollout.size // workload.batch_size,
            "learning_rate": workload.lr,
            "schedule": "fixed",
            "use_clipped_value_loss": False,
            "value_loss_coef": 0.5,
            "entropy_coef": 0.0,
            "max_grad_norm": 0.5,
        },
    }
    return OnPolicyRunner(PucksEnv(rollout.n_envs), config)


def main(peer: str, name: str, steps: str, windows: str, folder: str) -> None:
    torch.set_num_threads(1)
    runner, stopwatch = build(WORKLOADS[name], peer == "rslrl-compiled"), Stopwatch(int(steps), int(windows))
    runner.iteration_callbacks.append(lambda *_: stopwatch.tick())
    runner.learn(stopwatch.total)


if __name__ == "__main__":
    main(*sys.argv[1:])
