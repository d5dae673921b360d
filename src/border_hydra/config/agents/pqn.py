"""Defines the config of PQN."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from border_hydra.config.agents.q_learning import Explorer
from border_hydra.config.agents.rollouts import RolloutConfig
from border_hydra.config.parts import NetworkConfig, OptimizerConfig
from border_hydra.config.run import RunConfig, UnusedKeys
from border_hydra.config.values import Count, Fraction


@dataclass(frozen=True)
class PqnConfig(RolloutConfig):
    """Configures PQN (Gallici et al. 2025): Q-learning on rollouts, with no replay and no target network.

    Layer norms keep it stable. `critic_loss` is ½(Q(s, a) − G)², with Gₜ = rₜ + γ·(λ·Gₜ₊₁ + (1 − λ)·max
    Q(sₜ₊₁, ·)). It records `loss_critic`, `pred_mean` and `tgt_mean`, and saves `qnet.pt`.
    """

    kind = "pqn"
    actions = ("discrete",)

    n_epochs: Count = 2
    q_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The Q-network."""
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    """Its optimizer. The paper's is RAdam."""
    gamma: Fraction = 0.99
    """The discount γ."""
    q_lambda: Fraction = 0.65
    """The return's λ. An exploring action does not cut the trace, so near 1 the values are the exploring
    policy's."""
    dueling: bool = False
    """Whether Q = V + A − mean A."""
    explorer: Explorer = field(default_factory=Explorer)

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        yield from self.explorer.unused_keys()
