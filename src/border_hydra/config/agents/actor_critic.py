"""Defines the configs of the actor-critics without an entropy term: TD3, TD3+BC, ReBRAC, AWAC and IQL."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from border_hydra.config.agents.sequences import SequenceConfig
from border_hydra.config.parts import (
    ActorConfig,
    ActorValue,
    CriticLoss,
    MultiCriticConfig,
    NetworkConfig,
    OptimizerConfig,
    border_adam,
    parts_of,
)
from border_hydra.config.run import OFFLINE, AgentConfig, RunConfig, UnusedKeys, non_default_keys
from border_hydra.config.values import Count, Fraction, NonNegative, Positive


@dataclass(frozen=True)
class ActorCriticConfig(AgentConfig):
    """Holds the fields of every agent with an actor and a `MultiCritic`."""

    actions: ClassVar[tuple[str, ...]] = ("continuous",)
    privileged_critic = True
    categorical: ClassVar[bool] = False  # whether its loss can train a critic with `n_atoms`

    actor_config: ActorConfig = field(default_factory=ActorConfig)
    critic_config: MultiCriticConfig = field(default_factory=MultiCriticConfig)
    gamma: Fraction = 0.99
    critic_loss: CriticLoss = "mse"

    @property
    def networks(self) -> list[NetworkConfig]:
        return parts_of(self, NetworkConfig)


@dataclass(frozen=True)
class Td3Config(ActorCriticConfig, SequenceConfig):
    kind = "td3"
    categorical = True

    policy_delay: Count = 2  # the actor steps, and the targets move, at every this many updates
    actor_value: ActorValue = "first"
    # Noise is in units of half the actions' range.
    explore_std: NonNegative = 0.1
    target_std: NonNegative = 0.2
    target_clip: NonNegative = 0.5
    saturation_penalty: NonNegative = 0.0

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield ["actor.kind", "actor.min_log_std", "actor.max_log_std"], "this actor is deterministic"
        if self.kind != "td3":
            yield ["agent.saturation_penalty"], "the data's actions hold this actor back"
        if not run.online:
            yield ["agent.explore_std"], OFFLINE


@dataclass(frozen=True)
class Td3BcConfig(Td3Config):
    kind = "td3_bc"
    recurrent = False

    alpha: NonNegative = 2.5


@dataclass(frozen=True)
class RebracConfig(Td3Config):
    kind = "rebrac"
    recurrent = False

    actor_value: ActorValue = "min"
    actor_beta: NonNegative = 0.01
    critic_beta: NonNegative = 0.01


@dataclass(frozen=True)
class AdvantageWeightedConfig(ActorCriticConfig):
    """Holds the fields that AWAC and IQL share."""

    inv_lambda: NonNegative = 10.0
    exp_adv_max: Positive = 100.0
    adv_softmax: bool = False


@dataclass(frozen=True)
class AwacConfig(AdvantageWeightedConfig):
    kind = "awac"


@dataclass(frozen=True)
class ValueConfig:
    """Configures IQL's state-value network."""

    value_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=border_adam)


@dataclass(frozen=True)
class IqlConfig(AdvantageWeightedConfig):
    kind = "iql"
    actions = ("discrete", "continuous")

    value_config: ValueConfig = field(default_factory=ValueConfig)
    tau_iql: Fraction = 0.7

    def unused_with_actions(self, actions: str) -> list[str]:
        limits = non_default_keys("actor", self.actor_config, "min_log_std", "max_log_std")
        return [] if actions == "continuous" else limits
