"""Trains one workload with rejax. Started by the benchmark, in its environment."""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import rejax
from rejax.buffers import ReplayBuffer

from benchmarks.speed.stopwatch import Stopwatch
from benchmarks.speed.workloads import CAPACITY, TARGET_INTERVAL, WARMUP, WORKLOADS, Workload


class UniformBuffer(ReplayBuffer):
    """Draws with replacement, as every other contender does.

    rejax's own draws without, by giving a random key to each row of the capacity for every batch. At this
    capacity that takes several times as long as a small update.
    """

    def sample(self, num: int, rng: jax.Array) -> Any:
        rows = jax.random.randint(rng, (num,), 0, self.num_entries)
        return jax.tree.map(lambda column: column[rows], self.data)


def build(workload: Workload) -> Any:
    units = (workload.width,) * 2
    if rollout := workload.rollout:
        return rejax.PPO.create(
            env=workload.env,
            learning_rate=workload.lr,
            num_envs=rollout.n_envs,
            num_steps=rollout.steps,
            num_epochs=rollout.epochs,
            num_minibatches=rollout.size // workload.batch_size,
            agent_kwargs={"hidden_layer_sizes": units, "activation": rollout.activation},
        )
    shared = {
        "env": workload.env,
        "learning_rate": workload.lr,
        "buffer_size": CAPACITY,
        "batch_size": workload.batch_size,
        "agent_kwargs": {"activation": "relu"},
    }
    if workload.agent == "sac":
        return rejax.SAC.create(hidden_layer_sizes=units, fill_buffer=WARMUP, polyak=0.995, **shared)
    # DQN compares `fill_buffer` with the count before its env step, and has no setting for its widths.
    dqn = rejax.DQN.create(
        fill_buffer=WARMUP - 1, ddqn=False, polyak=0.0, target_update_freq=TARGET_INTERVAL, **shared
    )
    return dqn.replace(agent=dqn.agent.clone(hidden_layer_sizes=units))


def main(peer: str, name: str, steps: str, windows: str, folder: str) -> None:
    algorithm, replays = build(WORKLOADS[name]), WORKLOADS[name].rollout is None

    # The loop of `algorithm.train` without its evaluations. The count is traced, so it compiles once.
    @partial(jax.jit, donate_argnums=0)
    def advance(state: Any, count: int) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, state: algorithm.train_iteration(state), state)

    @jax.jit
    def begin(key: jax.Array) -> Any:
        state = algorithm.init_state(key)
        if replays:
            buffer = UniformBuffer.empty(CAPACITY, algorithm.obs_space, algorithm.action_space)
            state = state.replace(replay_buffer=buffer)
        # Weak types would change in the first call, and the second would compile again.
        return jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x)), state)

    state = begin(jax.random.PRNGKey(0))
    stopwatch = Stopwatch(1, int(windows))  # nothing can tick inside the compiled loop
    for tick in range(stopwatch.total):
        state = jax.block_until_ready(advance(state, int(steps) if tick else WARMUP * replays + 1))
        stopwatch.tick()


if __name__ == "__main__":
    main(*sys.argv[1:])
