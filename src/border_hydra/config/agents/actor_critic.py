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
    """The discount γ."""
    critic_loss: CriticLoss = "mse"
    """ℓ: the squared error, or Huber's loss with threshold 1, which underrates a rare large outcome."""

    @property
    def networks(self) -> list[NetworkConfig]:
        return parts_of(self, NetworkConfig)


@dataclass(frozen=True)
class Td3Config(ActorCriticConfig, SequenceConfig):
    """Configures TD3.

    - `critic_loss` is ℓ(Q(s, a) − r − d·min Q_tgt(s′, a′)), with a′ = π_tgt(s′) + clipped noise, summed
      over critics.
    - `actor_loss` is −Q(s, π(s)), plus the saturation penalty.

    It records `loss_actor`, `loss_critic` and `tgt_mean`, and saves `actor.pt`, `actor.tgt.pt`,
    `critic.pt` and `critic.tgt.pt`.
    """

    kind = "td3"
    categorical = True

    policy_delay: Count = 2
    """The actor steps, and the targets move, at every this many updates."""
    actor_value: ActorValue = "first"
    """Which of the critics' values the actor maximises."""
    explore_std: NonNegative = 0.1
    """The deviation of the noise in acting, in units of half the actions' range."""
    target_std: NonNegative = 0.2
    """The deviation of the noise in the target, in those units."""
    target_clip: NonNegative = 0.5
    """That noise is clipped to ± this."""
    saturation_penalty: NonNegative = 0.0
    """TD3's weight on Σ max(|u| − 2, 0)², for the inputs u of the actor's tanh. It is not in the paper.
    Without it, an untrained critic often leads the actor to where no gradient brings it back."""

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield ["actor.kind", "actor.min_log_std", "actor.max_log_std"], "this actor is deterministic"
        if self.kind != "td3":
            yield ["agent.saturation_penalty"], "the data's actions hold this actor back"
        if not run.online:
            yield ["agent.explore_std"], OFFLINE


@dataclass(frozen=True)
class Td3BcConfig(Td3Config):
    """Configures TD3+BC, which is TD3 held near the data's actions.

    `actor_loss` is mean (π(s) − a)² − `alpha`·Q̂, where Q̂ is Q(s, π(s)) over the batch's mean |Q|.
    Distances are in half the actions' range, and collected rows count as data. It adds the metric `bc_mse`
    to TD3's.
    """

    kind = "td3_bc"
    recurrent = False

    alpha: NonNegative = 2.5
    """The weight of the value, beside that of copying the data."""


@dataclass(frozen=True)
class RebracConfig(Td3Config):
    """Configures ReBRAC, which is TD3+BC with a penalty in the critics' target too.

    `actor_loss` is `actor_beta`·‖π(s) − a‖² − Q̂. The paper's critics have three layers and batches of
    1,024, and its β are tuned for each dataset, as `+search=rebrac` does.
    """

    kind = "rebrac"
    recurrent = False

    actor_value: ActorValue = "min"
    actor_beta: NonNegative = 0.01
    """The weight of the distance from the data in the actor's loss."""
    critic_beta: NonNegative = 0.01
    """The weight of ‖a′ − the data's next action‖², which is subtracted from min Q_tgt. It is in scaled
    rewards; the published value is 0.01."""


@dataclass(frozen=True)
class AdvantageWeightedConfig(ActorCriticConfig):
    """Holds the fields that AWAC and IQL share."""

    inv_lambda: NonNegative = 10.0
    """An action's weight is w = exp(this·A). A is in scaled rewards; published values are 1 to 10. With w
    near 1, a clamped actor averages the data. A large value weights the critics' noise on expert data."""
    exp_adv_max: Positive = 100.0
    """The largest w."""
    adv_softmax: bool = False
    """Makes w the softmax over the batch instead, times the batch size."""


@dataclass(frozen=True)
class AwacConfig(AdvantageWeightedConfig):
    """Configures advantage-weighted actor-critic.

    - `actor_loss` is −w·log π(a|s), with A = min Q(s, a) − min Q(s, ã) and ã drawn from π.
    - `critic_loss` is ℓ(Q(s, a) − r − d·min Q_tgt(s′, a′)), with a′ drawn from π, summed over critics.

    It records `loss_actor`, `loss_critic`, `adv_mean`, `adv_weight_mean` and `tgt_mean`, and saves
    `actor.pt`, `critic.pt` and `critic.tgt.pt`.
    """

    kind = "awac"


@dataclass(frozen=True)
class ValueConfig:
    """Configures IQL's state-value network."""

    value_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The network of V."""
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    """Its optimizer."""


@dataclass(frozen=True)
class IqlConfig(AdvantageWeightedConfig):
    """Configures implicit Q-learning.

    - `value_loss` is |`tau_iql` − 1(A < 0)|·A², with A = min Q_tgt(s, a) − V(s).
    - `critic_loss` is ℓ(Q(s, a) − r − d·V(s′)), averaged over critics.
    - `actor_loss` is AWAC's, with this A.

    It adds `loss_value` to AWAC's metrics, and `value.pt` to its files.
    """

    kind = "iql"
    actions = ("discrete", "continuous")

    value_config: ValueConfig = field(default_factory=ValueConfig)
    tau_iql: Fraction = 0.7
    """The expectile that V fits."""

    def unused_with_actions(self, actions: str) -> list[str]:
        limits = non_default_keys("actor", self.actor_config, "min_log_std", "max_log_std")
        return [] if actions == "continuous" else limits
