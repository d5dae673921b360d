"""Defines the configs of the actor-critics with an entropy term: SAC, TQC, CrossQ, XQC and CQL."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from border_hydra.config.agents.actor_critic import ActorCriticConfig
from border_hydra.config.agents.q_learning import Explorer
from border_hydra.config.agents.sequences import SequenceConfig
from border_hydra.config.parts import ActorValue
from border_hydra.config.run import RunConfig, UnusedKeys, non_default_keys
from border_hydra.config.values import BelowOne, Count, Natural, NonNegative, Positive
from border_hydra.errors import InputError


@dataclass(frozen=True)
class EntCoefMode:
    """Says whether the entropy coefficient α is fixed, or is tuned towards a target entropy."""

    kind: Literal["fix", "auto"] = "fix"
    """Whether α is fixed, or is tuned towards a target entropy."""
    alpha: NonNegative = 1.0
    """α under `fix`, in scaled rewards. Loading weights does not change it."""
    target_entropy: float | None = None
    """The target under `auto`, for scaled actions. Null follows `entropy_share` or `entropy_per_dim`."""
    lr: NonNegative | None = None
    """A constant rate for α's Adam. Null is the actor's rate."""
    entropy_share: BelowOne = 0.5
    """With discrete actions, the target is this times the log of the number of valid ones. The published
    0.89 and 0.98 keep the policy nearly uniform."""
    entropy_per_dim: float = -1.0
    """With continuous actions, the target is this times their size."""
    initial: Positive = 1.0
    """The first α under `auto`, in scaled rewards. Published values are 0.2 or 1."""

    def target_for(self, action_dim: int) -> float:
        """Return the target entropy for continuous actions of this size."""
        return float(
            self.entropy_per_dim * action_dim if self.target_entropy is None else self.target_entropy
        )


@dataclass(frozen=True)
class SoftConfig(ActorCriticConfig, SequenceConfig):
    """Holds the fields that SAC, TQC, CrossQ and XQC share."""

    ent_coef_mode: EntCoefMode = field(default_factory=EntCoefMode)
    policy_delay: Count = 1
    """The actor and α step at every this many updates."""
    actor_value: ActorValue = "min"
    """Which of the critics' values the actor maximises."""

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        key = "agent.ent_coef_mode"
        shares = [f"{key}.entropy_share", f"{key}.entropy_per_dim"]
        if self.ent_coef_mode.kind == "auto":
            yield [f"{key}.alpha"], f"it is for {key}=fix"
        else:
            yield [f"{key}.target_entropy", f"{key}.lr", f"{key}.initial", *shares], f"it is for {key}=auto"
        if self.ent_coef_mode.target_entropy is not None:
            yield shares, f"{key}.target_entropy takes its place"

    def unused_with_actions(self, actions: str) -> list[str]:
        if actions == "continuous":
            return non_default_keys("agent.ent_coef_mode", self.ent_coef_mode, "entropy_share")
        actor, ends = self.actor_config, ("action_min", "action_max", "action_scale")
        unused = non_default_keys("actor", actor, "kind", "min_log_std", "max_log_std")
        unused += non_default_keys("agent.ent_coef_mode", self.ent_coef_mode, "entropy_per_dim")
        return unused + non_default_keys("actor.action_limit", actor.action_limit, *ends)


@dataclass(frozen=True)
class SacConfig(SoftConfig):
    """Configures soft actor-critic.

    - `actor_loss` is α·log π(ã|s) − Q(s, ã), with ã drawn from π. α steps with it, on −log α·(log π(ã|s) +
      the target entropy).
    - `critic_loss` is ℓ(Q(s, a) − r − d·(min Q_tgt(s′, a′) − α·log π(a′|s′))), averaged over critics.

    With discrete actions, each expectation is an exact sum. It records `loss_actor`, `loss_critic`,
    `ent_coef`, `entropy` and `tgt_mean`, and saves `actor.pt`, `critic.pt`, `critic.tgt.pt` and
    `ent_coef.pt`.
    """

    kind = "sac"
    actions = ("discrete", "continuous")
    categorical = True


@dataclass(frozen=True)
class TqcConfig(SoftConfig):
    """Configures truncated quantile critics: SAC whose critics put out quantiles, and have IQN's loss."""

    kind = "tqc"
    recurrent = False

    actor_value: ActorValue = "mean"
    n_quantiles: Count = 25
    """The quantiles of each critic."""
    n_dropped: Natural = 2
    """The top quantiles for each critic that the pooled targets leave out. That curbs overestimation, and
    underrates a rare large gain."""
    fit_mean: bool = False
    """Whether a squared error sets the quantiles' mean. Without it, a few quantiles misjudge a rare
    outcome."""

    def check_section(self, at: str) -> None:
        if self.n_dropped >= self.n_quantiles:
            raise InputError(
                f"{at}n_dropped={self.n_dropped} must be below {at}n_quantiles={self.n_quantiles}."
            )

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        yield ["agent.critic_loss"], "agent=tqc has the quantile Huber loss"
        yield ["critic.n_min"], "agent=tqc pools all its critics, and drops agent.n_dropped quantiles of each"


@dataclass(frozen=True)
class CrossQConfig(SoftConfig):
    """Configures CrossQ: SAC with no target networks.

    (s, a) and (s′, a′) go through the critics as one batch, so that batch renormalisation sees both. The
    paper's critics are 2,048 wide, and its `policy_delay` is 3.
    """

    kind = "crossq"
    recurrent = False

    policy_delay: Count = 3
    output_scale: Positive = 1.0
    """Multiplies the critics' outputs where rewards are scaled. Batch norm makes them of size 1 from the
    start, which would drown those rewards."""

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        yield ["critic.tau"], "agent=crossq has no target networks"


@dataclass(frozen=True)
class XqcConfig(SoftConfig):
    """Configures XQC (Palenicek et al. 2025): SAC with batch norm, weights of length 1 and categorical
    critics.

    `critic_loss` is the cross-entropy with the projected target distribution. In it, the critics and their
    targets are normalised over (s, a) and (s′, a′) together. The defaults have the paper's sizes, but its
    γ on MuJoCo is 0.995, and it neither standardises observations nor widens its atoms.
    """

    kind = "xqc"
    recurrent = False

    policy_delay: Count = 3

    def check_section(self, at: str) -> None:
        if self.critic_config.n_atoms is None:
            raise InputError("agent=xqc has a categorical critic. Set critic.n_atoms=101, or use agent=sac.")


def _differs(one: object, other: object, *names: str) -> bool:
    return any(getattr(one, name) != getattr(other, name) for name in names)


def _cql_explorer() -> Explorer:
    return Explorer("epsilon_greedy", eps_start=0.1, eps_final=0.02, final_step=8000)


@dataclass(frozen=True)
class CqlConfig(SacConfig):
    """Configures conservative Q-learning.

    `critic_loss` is ℓ(Q(s, a) − r − d·min Q_tgt(s′, a′)) + w·T²·gap, averaged over critics. In the gap, Q
    stands for Q/T.

    - With continuous actions, the gap is log Σ exp(Q(s, ã) − log q(ã)) − Q(s, a), for draws ã from q:
      uniform, π(·|s) and π(·|s′). The actor, metrics and files are SAC's.
    - With discrete ones, it is log Σ exp Q(s, ·) − Q(s, a). There is no actor, and the greatest min Q
      acts.

    It also records `conservative_gap`.
    """

    kind = "cql"
    categorical = False
    recurrent = False

    ent_coef_mode: EntCoefMode = field(default_factory=lambda: EntCoefMode("auto"))
    conservative_weight: NonNegative | None = None
    """w, which is fixed. Null is 5, or 1 with discrete actions. Lower it to depart further from the data."""
    temperature: Positive = 1.0
    """T, the unit in which the loss measures values. The paper's 1 suits rewards of about 1."""
    n_action_samples: Count = 10
    """The draws from each of the three. An update's cost grows with it."""
    calibrated: bool = False
    """Cal-QL, for going online afterwards: in the gap, the policy's values are floored at the return that
    followed the row. After a timeout, that return assumes the data's lowest reward, if it is negative.
    Collected rows have no floor."""
    explorer: Explorer = field(default_factory=_cql_explorer)

    def has_privileged_critic(self, discrete: bool) -> bool:
        return not discrete  # with discrete actions it has no actor, and acts by its critics

    def weight_for(self, actions: str) -> float:
        """Return the weight of the conservative loss for this kind of action."""
        usual = 5.0 if actions == "continuous" else 1.0
        return usual if self.conservative_weight is None else self.conservative_weight

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        yield from self.explorer.unused_keys()
        if run.dataset.source is None:
            yield ["agent.calibrated"], "only a dataset's rows have a floor, and dataset.source is not set"

    def unused_with_actions(self, actions: str) -> list[str]:
        usual = CqlConfig()
        if actions == "continuous":
            explores = _differs(self.explorer, usual.explorer, "kind", "eps_start", "eps_final")
            return super().unused_with_actions(actions) + (["agent.explorer"] if explores else [])
        unused = non_default_keys(
            "agent", self, "policy_delay", "actor_value", "n_action_samples", "calibrated"
        )
        if _differs(self.ent_coef_mode, usual.ent_coef_mode, "kind", "target_entropy", "lr"):
            unused.append("agent.ent_coef_mode")
        actor, critic = self.actor_config, self.critic_config
        if actor.policy_config != critic.q_config:
            unused.append("actor.policy_config")
        if actor.opt_config != critic.opt_config:
            unused.append("actor.opt_config")
        return unused + [key for key in super().unused_with_actions(actions) if key.startswith("actor.")]
