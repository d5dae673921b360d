"""What is timed. The peers' environments import this too, so it needs only the standard library."""

from typing import NamedTuple

WARMUP = 1000  # random env steps before the first update
CAPACITY = 100_000  # of a replay buffer, and the number of rows in the offline dataset
TARGET_INTERVAL = 128  # DQN's updates between copies to its target
PACK_SIZE = 16

WAYS = ("eager", "compiled", "packed", "threads")  # the last is compiled, on two threads and two cores
SLOW = ("sb3", "sbx", "d3rlpy", "rslrl", "rslrl-compiled", "eager")
PUCKS = "examples.torch_simulator.Pucks"


class Products(NamedTuple):
    """How often one update multiplies at the size batch × width × width, which is between hidden layers.

    The first and last layers are a few columns wide, and are left out.
    """

    forward: int
    input_gradient: int
    weight_gradient: int


PRODUCTS = {
    # The network at s, with both gradients, and its target at s'.
    "dqn": Products(2, 1, 1),
    # The actor's loss runs the actor and two critics, goes back through all three and trains one: 3, 3, 1.
    # The target runs the actor and two target critics at s': 3, 0, 0. The critics' loss trains both: 2, 2, 2.
    "sac": Products(8, 5, 3),
}


class Rollout(NamedTuple):
    """PPO's settings. With `batched`, one simulator steps all the copies in a call."""

    n_envs: int
    steps: int  # of each copy
    epochs: int
    activation: str = "tanh"
    batched: bool = True

    @property
    def size(self) -> int:
        return self.n_envs * self.steps


class Workload(NamedTuple):
    agent: str
    env: str | None  # None: offline
    width: int  # of both hidden layers
    batch_size: int
    peers: tuple[str, ...]
    # Steps in one timed window, so that each takes half a second to a second.
    slow_steps: int
    fast_steps: int
    packed_steps: int = 1
    rollout: Rollout | None = None
    lr: float = 3e-4

    @property
    def batched(self) -> bool:
        return self.rollout is not None and self.rollout.batched

    @property
    def contenders(self) -> tuple[str, ...]:
        ways = "eager", "compiled", "threads" if self.batched else "packed"
        return (*self.peers, *(["products"] if self.agent in PRODUCTS else []), *ways)

    @property
    def steps_per_tick(self) -> int:
        """PPO's windows are counted in rollouts, and its time is given per env step."""
        return self.rollout.size if self.rollout else 1

    def window(self, contender: str) -> int:
        if contender == "packed":
            return self.packed_steps
        return self.slow_steps if contender in SLOW else self.fast_steps


WORKLOADS = {
    "dqn-cartpole": Workload("dqn", "CartPole-v1", 256, 64, ("sb3", "sbx", "rejax"), 128, 1024, 64),
    "sac-small": Workload("sac", "Pendulum-v1", 64, 128, ("sb3", "sbx", "rltools", "rejax"), 100, 2000, 200),
    "sac-large": Workload("sac", "Pendulum-v1", 256, 256, ("sb3", "sbx", "rltools", "rejax"), 40, 100, 8),
    "ppo-cartpole": Workload(
        "ppo", "CartPole-v1", 64, 64, ("sb3", "sbx"), 1, 4, 1, Rollout(8, 256, 10, batched=False)
    ),
    "ppo-cartpoles": Workload(
        "ppo", "CartPole-v1", 64, 4096, ("sb3", "rejax"), 1, 3, rollout=Rollout(1024, 32, 4), lr=1e-3
    ),
    # RSL-RL's usual rollout: 24 steps, and five epochs of four minibatches.
    "ppo-pucks": Workload(
        "ppo",
        PUCKS,
        128,
        6144,
        ("rslrl", "rslrl-compiled"),
        1,
        2,
        rollout=Rollout(1024, 24, 5, "elu"),
        lr=1e-3,
    ),
    "bc": Workload("bc", None, 256, 256, ("d3rlpy",), 100, 500, 25),
    "iql": Workload("iql", None, 256, 256, ("d3rlpy",), 30, 100, 5),
    "awac": Workload("awac", None, 256, 256, ("d3rlpy",), 30, 100, 5),
}
