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
    """The policy's network. With `activation_out` it gives the action itself, so `tanh` suits bounds of ±1
    only."""
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    """Its optimizer."""


@dataclass(frozen=True)
class CloningConfig(AgentConfig):
    offline_only = True
    clones = True

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        unused = ["dataset.reward_scale", "dataset.reward_shift", "buffer.n_step"]
        yield unused, f"agent={self.kind} reads no rewards"


@dataclass(frozen=True)
class BcConfig(CloningConfig):
    """Configures behaviour cloning.

    `policy_loss` is the cross-entropy of choices, plus the mean squared error of scaled amounts. It
    records `loss_policy` and `holdout/loss_policy`, and saves `policy_model.pt`.
    """

    kind = "bc"
    actions = ("discrete", "multi_discrete", "continuous", "mixed")

    policy_model_config: PolicyModelConfig = field(default_factory=PolicyModelConfig)
    action_type: Literal["discrete", "continuous"] | None = "discrete"
    """The kind of action. Null takes it from the action space."""
    record_verbose_level: Natural = field(default=0, metadata=UNLEARNED)
    """2 also records each parameter's mean and deviation."""


@dataclass(frozen=True)
class FlowBcConfig(CloningConfig):
    """Configures cloning by flow matching.

    Where demonstrations pass an obstacle on either side, BC learns their mean, and this draws one of them.
    `flow_loss` is (f(s, xₜ, t) − a)², with xₜ = (1 − t)·x₀ + t·a, normal x₀ and uniform t. It records
    `loss_policy`, and saves `flow.pt`.
    """

    kind = "flow_bc"
    actions = ("continuous",)

    flow_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The network f."""
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    """Its optimizer."""
    chunk: Annotated[int, Range(1, 1_000)] = 1
    """The actions that are drawn together, and then taken in turn with no new observation. Call
    `policy.reset()` before each episode."""
    flow_steps: Annotated[int, Range(1, 100)] = 10
    """The Euler steps from noise to an action, at the velocity (f − xₜ)/(1 − t)."""
