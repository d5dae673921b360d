"""Defines the config of PPO."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from border_hydra.config.parts import NetworkConfig, OptimizerConfig, border_adam
from border_hydra.config.run import AgentConfig, RunConfig, TrainerConfig, UnusedKeys, non_default_keys
from border_hydra.config.values import Count, Fraction, NonNegative, Positive
from border_hydra.errors import InputError


@dataclass(frozen=True)
class PpoConfig(AgentConfig):
    kind = "ppo"
    actions = ("discrete", "multi_discrete", "continuous")
    recurrent = True

    n_updates_per_opt: Count | None = None  # type: ignore[assignment]  # None: from n_epochs
    n_epochs: Count = 10
    policy_config: NetworkConfig = field(default_factory=NetworkConfig)
    value_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    normalize_advantage: Literal["minibatch"] | bool = True  # true: over the rollout
    clip_range: Positive = 0.2
    clip_range_vf: Positive | None = None
    vf_coef: NonNegative = 0.5
    ent_coef: NonNegative = 0.0
    target_kl: Positive | None = None
    ortho_init: bool = True
    log_std_init: float = 0.0
    sequence_length: Count = 16  # the steps that a gradient goes back through memory

    def check_section(self, at: str) -> None:
        if len({(each.memory, each.memory_size) for each in (self.policy_config, self.value_config)}) > 1:
            raise InputError(
                f"{at}policy_config and {at}value_config differ in their memory. "
                "Set network.memory and network.memory_size, which reach both."
            )

    def with_trainer_defaults(self, trainer: TrainerConfig) -> Self:
        return replace(self, n_updates_per_opt=self.n_updates_per_opt or self._updates_of_epochs(trainer))

    def check_run(self, run: RunConfig) -> None:
        if run.trainer.warmup_period and run.trainer.warmup_actions != "policy":
            raise InputError(
                f"agent=ppo learns from its own actions, not from trainer.warmup_actions="
                f"{run.trainer.warmup_actions}. Set it to policy, or trainer.warmup_period=0. If these are "
                "another agent's settings, also give trainer.opt_interval=2048 trainer.max_opts=100."
            )

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield ["buffer.capacity"], "agent=ppo keeps only the last trainer.opt_interval steps"
        if self.n_updates_per_opt != self._updates_of_epochs(run.trainer):
            yield ["agent.n_epochs"], "agent.n_updates_per_opt takes its place"

    def unused_with_actions(self, actions: str) -> list[str]:
        return [] if actions == "continuous" else non_default_keys("agent", self, "log_std_init")

    def max_transitions(self, run: RunConfig) -> int:
        return 2 * run.trainer.opt_interval  # as a rollout stores each frame twice

    def _updates_of_epochs(self, trainer: TrainerConfig) -> int:
        return self.n_epochs * max(trainer.opt_interval // self.batch_size, 1)
