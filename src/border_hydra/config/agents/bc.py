"""Defines the config of behaviour cloning."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from border_hydra.config.parts import NetworkConfig, OptimizerConfig
from border_hydra.config.run import AgentConfig, RunConfig, UnusedKeys
from border_hydra.config.values import UNLEARNED, Natural


@dataclass(frozen=True)
class PolicyModelConfig:
    policy_model_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)


@dataclass(frozen=True)
class BcConfig(AgentConfig):
    kind = "bc"
    actions = ("discrete", "multi_discrete", "continuous", "mixed")
    offline_only = True

    policy_model_config: PolicyModelConfig = field(default_factory=PolicyModelConfig)
    action_type: Literal["discrete", "continuous"] | None = "discrete"  # None: from the action space
    record_verbose_level: Natural = field(default=0, metadata=UNLEARNED)

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield ["dataset.reward_scale", "dataset.reward_shift", "buffer.n_step"], "agent=bc reads no rewards"
