"""Defines the config of PPO."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from border_hydra.config.agents.rollouts import RolloutConfig
from border_hydra.config.parts import NetworkConfig, OptimizerConfig, border_adam
from border_hydra.config.run import RunConfig, UnusedKeys, non_default_keys
from border_hydra.config.values import Count, Fraction, NonNegative, Positive
from border_hydra.errors import InputError


@dataclass(frozen=True)
class PpoConfig(RolloutConfig):
    kind = "ppo"
    actions = ("discrete", "multi_discrete", "continuous", "mixed")
    recurrent = True
    privileged_critic = True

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
    desired_kl: Positive | None = None  # the rate adapts to keep the KL near this
    min_lr: Positive = 1e-5
    max_lr: Positive = 1e-2

    def with_run_defaults(self, run: RunConfig) -> Self:
        config = super().with_run_defaults(run)
        if self.desired_kl is None:
            return config
        return replace(config, opt_config=replace(self.opt_config, schedule="constant", warmup_opts=0))

    def check_section(self, at: str) -> None:
        if len({(each.memory, each.memory_size) for each in (self.policy_config, self.value_config)}) > 1:
            raise InputError(
                f"{at}policy_config and {at}value_config differ in their memory. "
                "Set network.memory and network.memory_size, which reach both."
            )

    def check_run(self, run: RunConfig) -> None:
        super().check_run(run)
        if self.desired_kl is None:
            return
        if not self.min_lr <= self.opt_config.lr <= self.max_lr:
            raise InputError(
                f"With agent.desired_kl, the rate starts at optimizer.lr={self.opt_config.lr:g}, which must "
                f"lie between agent.min_lr={self.min_lr:g} and agent.max_lr={self.max_lr:g}. Change either."
            )
        for name, callback in run.callbacks.items():
            if callback["_target_"].endswith("LearningRateMonitor"):
                raise InputError(
                    f"With agent.desired_kl, callbacks.{name} would log the starting rate throughout. Remove "
                    "it: each flush records the rate in force, as lr/ppo."
                )

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        if self.desired_kl is None:
            yield ["agent.min_lr", "agent.max_lr"], "agent.desired_kl is not set"
        else:
            names = ("schedule", "schedule_opts", "final_lr_scale", "warmup_opts")
            keys = [f"{section}.{name}" for section in ("optimizer", "agent.opt_config") for name in names]
            yield keys, "agent.desired_kl sets the rate"

    def unused_with_actions(self, actions: str) -> list[str]:
        return [] if actions in ("continuous", "mixed") else non_default_keys("agent", self, "log_std_init")
