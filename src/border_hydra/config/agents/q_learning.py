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
    n_opts: Natural = 0  # actions already taken when the run starts
    eps_start: Fraction = 1.0
    eps_final: Fraction = 0.02
    final_step: Count | None = 100_000  # None: a share of the budget
    temperature: Positive = 1.0  # of the softmax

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
    tau: Fraction = 0.005
    discount_factor: Fraction = 0.99
    explorer: Explorer = field(default_factory=Explorer)

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        return self.explorer.unused_keys()


@dataclass(frozen=True)
class QModelConfig:
    q_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)


@dataclass(frozen=True)
class DqnConfig(QLearningConfig, SequenceConfig):
    kind = "dqn"

    model_config: QModelConfig = field(default_factory=QModelConfig)
    double_dqn: bool = False
    clip_reward: Positive | None = None
    clip_td_err: tuple[float, float] | None = None
    critic_loss: CriticLoss = "mse"
    record_verbose_level: Natural = field(default=0, metadata=UNLEARNED)
    dueling: bool = False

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
    feature_dim: Count | None = None  # None: what f_config's network puts out
    embed_dim: Count = 64
    f_config: NetworkConfig = field(default_factory=NetworkConfig)
    m_config: NetworkConfig = field(default_factory=NetworkConfig, metadata=ON_FEATURES)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)

    def check_section(self, at: str) -> None:
        if self.m_config.kind != "mlp":
            raise InputError(f"{at}m_config.kind={self.m_config.kind} cannot take features. Use mlp.")


@dataclass(frozen=True)
class IqnConfig(QLearningConfig):
    kind = "iqn"

    model_config: IqnModelConfig = field(default_factory=IqnModelConfig)
    sample_percents_pred: Percents = "uniform8"
    sample_percents_tgt: Percents = "uniform8"
    sample_percents_act: Percents = "const32"
    dueling: bool = False
    fit_mean: bool = False  # the quantiles' mean is fitted by a squared error
