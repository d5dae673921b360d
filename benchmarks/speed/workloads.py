"""What is timed. The peers' environments import this too, so it needs only the standard library."""

from typing import NamedTuple

WARMUP = 1000  # random env steps before the first update
CAPACITY = 100_000  # of a replay buffer, and the number of rows in the offline dataset
TARGET_INTERVAL = 128  # DQN's updates between copies to its target
PACK_SIZE = 16


class Workload(NamedTuple):
    agent: str
    env: str | None  # None: offline
    width: int  # of both hidden layers
    batch_size: int
    steps: int  # in one timed window
    packed_steps: int

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sb3", "sbx") if self.env else ("d3rlpy",)


WORKLOADS = {
    "dqn-cartpole": Workload("dqn", "CartPole-v1", 256, 64, 200, 50),
    "sac-small": Workload("sac", "Pendulum-v1", 64, 128, 200, 200),
    "sac-large": Workload("sac", "Pendulum-v1", 256, 256, 50, 5),
    "bc": Workload("bc", None, 256, 256, 100, 25),
    "iql": Workload("iql", None, 256, 256, 50, 5),
    "awac": Workload("awac", None, 256, 256, 50, 5),
}
