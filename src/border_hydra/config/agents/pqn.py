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
    kind = "pqn"
    actions = ("discrete",)

    n_epochs: Count = 2
    q_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    gamma: Fraction = 0.99
    q_lambda: Fraction = 0.65
    dueling: bool = False
    explorer: Explorer = field(default_factory=Explorer)

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        yield from self.explorer.unused_keys()
