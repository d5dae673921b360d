"""Defines the configs of behaviour cloning."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from border_hydra.config.parts import NetworkConfig, OptimizerConfig
from border_hydra.config.run import AgentConfig, RunConfig, UnusedKeys
from border_hydra.config.values import UNLEARNED, Natural, Range


@dataclass(frozen=True)
class PolicyModelConfig:
    policy_model_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)


@dataclass(frozen=True)
class CloningConfig(AgentConfig):
    offline_only = True
    clones = True

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        unused = ["dataset.reward_scale", "dataset.reward_shift", "buffer.n_step"]
        yield unused, f"agent={self.kind} reads no rewards"


@dataclass(frozen=True)
class BcConfig(CloningConfig):
    kind = "bc"
    actions = ("discrete", "multi_discrete", "continuous", "mixed")

    policy_model_config: PolicyModelConfig = field(default_factory=PolicyModelConfig)
    action_type: Literal["discrete", "continuous"] | None = "discrete"  # None: from the action space
    record_verbose_level: Natural = field(default=0, metadata=UNLEARNED)


@dataclass(frozen=True)
class FlowBcConfig(CloningConfig):
    kind = "flow_bc"
    actions = ("continuous",)

    flow_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    chunk: Annotated[int, Range(1, 1_000)] = 1  # actions that are drawn together, and then taken in turn
    flow_steps: Annotated[int, Range(1, 100)] = 10
