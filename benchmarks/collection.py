"""What collection costs beyond the environments' own time: python -m benchmarks.collection

Ours is the run's own timer around acting, stepping, storing, the statistics and the episodes' records. The
environments alone take the same kind of actions in a bare loop, with the same seeded resets.
"""

import argparse
import statistics
import tempfile
import time

import gymnasium as gym
import pytorch_lightning as pl

import border_hydra
from benchmarks.markdown import table

ROLLOUT = 200  # steps of each copy in one timed window


class Windows(pl.Callback):
    """Times the bare environments after each of the run's windows, so that both meet the same machine."""

    def __init__(self, task: str, copies: int) -> None:
        self.envs = [gym.make(task) for _ in range(copies)]
        self.actions = [self.envs[0].action_space.sample() for _ in range(copies + ROLLOUT)]
        if isinstance(self.envs[0].action_space, gym.spaces.Discrete):
            self.actions = list(map(int, self.actions))
        for seed, env in enumerate(self.envs):
            env.reset(seed=seed)
        self.ours: list[float] = []
        self.bare: list[float] = []

    def on_opt_end(self, trainer: pl.Trainer, agent: pl.LightningModule) -> None:
        self.ours.append(agent.loop.clock.seconds["env_s"] - sum(self.ours))
        started = time.perf_counter()
        for step in range(ROLLOUT):
            for env, action in zip(self.envs, self.actions[step:], strict=False):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset(seed=step)
        self.bare.append(time.perf_counter() - started)


def measure(agent: str, task: str, copies: int, windows: int) -> list[str]:
    """The policy does not learn, so that its episodes stay as long as those of random actions."""
    timer, steps = Windows(task, copies), copies * ROLLOUT
    given = [f"agent={agent}", f"env.id={task}", f"env.n_envs={copies}", "network.units=[64,64]"]
    given += [f"trainer.opt_interval={steps}", f"trainer.max_opts={windows + 1}", "trainer.warmup_period=0"]
    given += ["agent.n_updates_per_opt=1", "optimizer.lr=1e-12", "evaluation.episodes=0", "compile=true"]
    given += ["agent.explorer.eps_final=1"] if agent == "dqn" else []
    with (
        tempfile.TemporaryDirectory() as folder,
        border_hydra.build([*given, "logger=none", "device=cpu", f"hydra.run.dir={folder}/run"]) as run,
    ):
        run.trainer(timer).fit(run.module, run.loader)
    ours, bare = timer.ours[1:], timer.bare[1:]  # the first window compiles
    beyond = [a - b for a, b in zip(ours, bare, strict=True)]
    return [
        task,
        f"`{agent}`",
        *(f"{1e6 * statistics.median(each) / steps:.2f}" for each in (ours, bare, beyond)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1024)
    parser.add_argument("--windows", type=int, default=5)
    args = parser.parse_args()
    pairs = [("ppo", "CartPole-v1"), ("dqn", "CartPole-v1"), ("ppo", "Pendulum-v1"), ("sac", "Pendulum-v1")]
    rows = [measure(agent, task, args.copies, args.windows) for agent, task in pairs]
    print(table(["task", "agent", "collection (µs a step)", "environments alone", "beyond them"], rows))


if __name__ == "__main__":
    main()
