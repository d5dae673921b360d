"""Defines the configs of DQN and IQN, and of how they explore."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from border_hydra.config.agents.sequences import SequenceConfig
from border_hydra.config.parts import CriticLoss, NetworkConfig, OptimizerConfig
from border_hydra.config.run import AgentConfig, RunConfig, UnusedKeys
from border_hydra.config.values import ON_FEATURES, UNLEARNED, Count, Fraction, Natural, Positive
from border_hydra.errors import InputError

Percents = Literal["uniform8", "uniform10", "uniform32", "uniform64", "const10", "const32", "median"]


@dataclass(frozen=True)
class Explorer:
    """Configures softmax or ε-greedy exploration."""

    kind: Literal["softmax", "epsilon_greedy"] = "softmax"
    """How discrete actions are explored online."""
    n_opts: Natural = 0
    """The env steps to count as already taken."""
    eps_start: Fraction = 1.0
    """The first ε."""
    eps_final: Fraction = 0.02
    """The ε that it falls to, linearly."""
    final_step: Count | None = 100_000
    """The env step at which it gets there, warm-up included. Null is a fifth of the budget's, up to a
    million."""
    temperature: Positive = 1.0
    """The softmax is over Q divided by this, in scaled rewards."""

    def unused_keys(self) -> Iterator[UnusedKeys]:
        if self.kind == "softmax":
            names = ("n_opts", "eps_start", "eps_final", "final_step")
            yield [f"agent.explorer.{name}" for name in names], "it is for agent.explorer=epsilon_greedy"
        else:
            yield ["agent.explorer.temperature"], "it is for agent.explorer=softmax"


@dataclass(frozen=True)
class QLearningConfig(AgentConfig):
    """Holds the fields that DQN and IQN share."""

    actions = ("discrete",)

    soft_update_interval: Count = 1
    """The opts between moves of the target."""
    tau: Fraction = 0.005
    """Each move is target ← τ·online + (1 − τ)·target, so 1 is a copy."""
    discount_factor: Fraction = 0.99
    """The discount γ."""
    explorer: Explorer = field(default_factory=Explorer)

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        return self.explorer.unused_keys()


@dataclass(frozen=True)
class QModelConfig:
    q_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The Q-network."""
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    """Its optimizer."""


@dataclass(frozen=True)
class DqnConfig(QLearningConfig, SequenceConfig):
    """Configures DQN.

    `critic_loss` is ℓ(Q(s, a) − r − d·Q_tgt(s′, a′)), where a′ maximises Q_tgt. It records `loss_critic`,
    and saves `qnet.pt` and `qnet_tgt.pt`.
    """

    kind = "dqn"

    model_config: QModelConfig = field(default_factory=QModelConfig)
    double_dqn: bool = False
    """Whether a′ maximises the online Q instead."""
    clip_reward: Positive | None = None
    """Clips the task's rewards to ± this in the loss. It is refused with n-step returns, where the loss
    sees only sums."""
    clip_td_err: tuple[float, float] | None = None
    """`[min, max]` of the absolute error that sets priorities. The loss is not clipped."""
    critic_loss: CriticLoss = "mse"
    """ℓ: the squared error, or Huber's loss with threshold 1, which underrates a rare large outcome."""
    record_verbose_level: Natural = field(default=0, metadata=UNLEARNED)
    """2 also records `pred_mean`, `tgt_mean`, `reward_mean`, and each parameter's mean and deviation."""
    dueling: bool = False
    """Whether Q = V + A − mean A."""

    def check_section(self, at: str) -> None:
        low, high = self.clip_td_err or (0, 0)
        if low > high:
            raise InputError(f"{at}clip_td_err=[{low:g},{high:g}] is reversed. Write it as [min,max].")

    def check_run(self, run: RunConfig) -> None:
        super().check_run(run)
        if self.clip_reward is not None and run.buffer.n_step > 1:
            raise InputError(
                f"agent.clip_reward={self.clip_reward} would clip the sum of "
                f"buffer.n_step={run.buffer.n_step} rewards, not each of them. Set it to null and clip in "
                "the environment (env.atari.clip_reward, or gymnasium.wrappers.ClipReward in env.wrappers)."
            )


@dataclass(frozen=True)
class IqnModelConfig:
    feature_dim: Count | None = None
    """The size of f's output. Null is an `mlp`'s or `cnn`'s last hidden layer, an `atari_cnn`'s 512, or
    otherwise 256."""
    embed_dim: Count = 64
    """The number of cosines."""
    f_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The network f, from observations to features."""
    m_config: NetworkConfig = field(default_factory=NetworkConfig, metadata=ON_FEATURES)
    """The MLP m, from features to quantiles. It inherits only the keys of an MLP's hidden layers."""
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    """The optimizer of all three parts."""

    def check_section(self, at: str) -> None:
        if self.m_config.kind != "mlp":
            raise InputError(f"{at}m_config.kind={self.m_config.kind} cannot take features. Use mlp.")


@dataclass(frozen=True)
class IqnConfig(QLearningConfig):
    """Configures implicit quantile networks. The quantile at τ is Z_τ(s, ·) = m(f(s) ⊙ ReLU(linear(cos
    πiτ))).

    `critic_loss` is |τ − 1(δ < 0)|·Huber(δ), with δ = r + d·Z_tgt,τ′(s′, a′) − Z_τ(s, a), summed over τ
    and averaged over τ′. a′ maximises the mean of those target quantiles, and a priority is |mean δ|. It
    records `loss_critic`, and saves `iqn.pt` and `iqn_tgt.pt`, with tensors under `f.`, `embed.` and `m.`.
    """

    kind = "iqn"

    model_config: IqnModelConfig = field(default_factory=IqnModelConfig)
    sample_percents_pred: Percents = "uniform8"
    """The τ of the loss: N uniform draws, or with `constN` the midpoints of N equal bins."""
    sample_percents_tgt: Percents = "uniform8"
    """The τ′ of the target."""
    sample_percents_act: Percents = "const32"
    """The τ to act by. Evaluation takes midpoints in place of draws."""
    dueling: bool = False
    """Whether Q = V + A − mean A."""
    fit_mean: bool = False
    """Whether a squared error sets the quantiles' mean. Without it, a few quantiles misjudge a rare
    outcome."""
