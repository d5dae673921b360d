"""Defines what the configs of agents that learn from rollouts share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from border_hydra.config.run import AgentConfig, RunConfig, UnusedKeys
from border_hydra.config.values import Count
from border_hydra.errors import InputError

SMALLEST_MINIBATCH, LARGEST_MINIBATCH = 64, 65_536  # that null stands for


@dataclass(frozen=True)
class RolloutConfig(AgentConfig):
    """An opt is `n_epochs` passes over a rollout of `trainer.opt_interval` env steps."""

    batch_size: Count | None = 1  # type: ignore[assignment]
    """The steps in a minibatch. Null is 64, or about a step of each copy if there are more."""
    n_updates_per_opt: Count | None = None  # type: ignore[assignment]
    """The minibatches for each rollout. Null follows `n_epochs`."""
    n_epochs: Count = 10
    """The passes over a rollout, each in a new order."""

    def with_run_defaults(self, run: RunConfig) -> Self:
        sizes = range(SMALLEST_MINIBATCH, min(run.env.n_rows, LARGEST_MINIBATCH) + 1, SMALLEST_MINIBATCH)
        fitting = [size for size in sizes if run.trainer.opt_interval % size == 0]
        sized = replace(self, batch_size=self.batch_size or max(fitting, default=SMALLEST_MINIBATCH))
        return replace(sized, n_updates_per_opt=self.n_updates_per_opt or sized._updates_of_epochs(run))

    def check_run(self, run: RunConfig) -> None:
        if run.trainer.warmup_period and run.trainer.warmup_actions != "policy":
            raise InputError(
                f"agent={self.kind} learns from its own actions, not from trainer.warmup_actions="
                f"{run.trainer.warmup_actions}. Set it to policy, or trainer.warmup_period=0. If these are "
                "another agent's settings, also give trainer.opt_interval=2048 trainer.max_opts=100."
            )

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield ["buffer.capacity"], f"agent={self.kind} keeps only the last trainer.opt_interval steps"
        if self.n_updates_per_opt != self._updates_of_epochs(run):
            yield ["agent.n_epochs"], "agent.n_updates_per_opt takes its place"

    def max_transitions(self, run: RunConfig) -> int:
        return 2 * run.trainer.opt_interval  # as a rollout stores each frame twice

    def _updates_of_epochs(self, run: RunConfig) -> int:
        return self.n_epochs * max(run.trainer.opt_interval // (self.batch_size or 1), 1)
