"""Defines the config of PPO."""

from dataclasses import dataclass, field
from typing import Literal

from border_hydra.config.agents.rollouts import RolloutConfig
from border_hydra.config.parts import NetworkConfig, OptimizerConfig, border_adam
from border_hydra.config.run import non_default_keys
from border_hydra.config.values import Count, Fraction, NonNegative, Positive
from border_hydra.errors import InputError


@dataclass(frozen=True)
class PpoConfig(RolloutConfig):
    kind = "ppo"
    actions = ("discrete", "multi_discrete", "continuous")
    recurrent = True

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

    def unused_with_actions(self, actions: str) -> list[str]:
        return [] if actions == "continuous" else non_default_keys("agent", self, "log_std_init")
