"""Exports the agents' configs, with Border's fields and defaults, and the registry of built-in agents."""

from typing import NamedTuple

from border_hydra.config.agents.actor_critic import (
    ActorCriticConfig,
    AdvantageWeightedConfig,
    AwacConfig,
    IqlConfig,
    RebracConfig,
    Td3BcConfig,
    Td3Config,
    ValueConfig,
)
from border_hydra.config.agents.bc import BcConfig, FlowBcConfig, PolicyModelConfig
from border_hydra.config.agents.ppo import PpoConfig
from border_hydra.config.agents.pqn import PqnConfig
from border_hydra.config.agents.q_learning import (
    DqnConfig,
    Explorer,
    IqnConfig,
    IqnModelConfig,
    Percents,
    QLearningConfig,
    QModelConfig,
)
from border_hydra.config.agents.sequences import SequenceConfig
from border_hydra.config.agents.soft import (
    CqlConfig,
    CrossQConfig,
    EntCoefMode,
    SacConfig,
    SoftConfig,
    TqcConfig,
    XqcConfig,
)
from border_hydra.config.parts import CriticLoss
from border_hydra.config.run import AgentConfig

__all__ = [
    "REGISTRY",
    "ActorCriticConfig",
    "AdvantageWeightedConfig",
    "AgentConfig",
    "AwacConfig",
    "BcConfig",
    "CqlConfig",
    "CriticLoss",
    "CrossQConfig",
    "DqnConfig",
    "EntCoefMode",
    "Explorer",
    "FlowBcConfig",
    "IqlConfig",
    "IqnConfig",
    "IqnModelConfig",
    "Percents",
    "PolicyModelConfig",
    "PpoConfig",
    "PqnConfig",
    "QLearningConfig",
    "QModelConfig",
    "RebracConfig",
    "Registration",
    "SacConfig",
    "SequenceConfig",
    "SoftConfig",
    "Td3BcConfig",
    "Td3Config",
    "TqcConfig",
    "ValueConfig",
    "XqcConfig",
]


class Registration(NamedTuple):
    """Ties a built-in agent's config class to the class that implements it."""

    config: type[AgentConfig]
    agent: str  # the class, by name, so that a config is checked without importing torch
    discrete: str | None = None  # another, for discrete actions


# The built-in agents, by their config's `kind`, which is also the name of their file in conf/agent/.
REGISTRY = {
    entry.config.kind: entry
    for entry in (
        Registration(BcConfig, "border_hydra.agents.bc.Bc"),
        Registration(FlowBcConfig, "border_hydra.agents.flow_bc.FlowBc"),
        Registration(DqnConfig, "border_hydra.agents.dqn.Dqn"),
        Registration(IqnConfig, "border_hydra.agents.iqn.Iqn"),
        Registration(
            SacConfig, "border_hydra.agents.sac.Sac", "border_hydra.agents.discrete_sac.DiscreteSac"
        ),
        Registration(TqcConfig, "border_hydra.agents.tqc.Tqc"),
        Registration(CrossQConfig, "border_hydra.agents.crossq.CrossQ"),
        Registration(XqcConfig, "border_hydra.agents.xqc.Xqc"),
        Registration(Td3Config, "border_hydra.agents.td3.Td3"),
        Registration(Td3BcConfig, "border_hydra.agents.td3_bc.Td3Bc"),
        Registration(RebracConfig, "border_hydra.agents.td3_bc.Rebrac"),
        Registration(AwacConfig, "border_hydra.agents.awac.Awac"),
        Registration(
            IqlConfig, "border_hydra.agents.iql.Iql", "border_hydra.agents.discrete_iql.DiscreteIql"
        ),
        Registration(
            CqlConfig, "border_hydra.agents.cql.Cql", "border_hydra.agents.discrete_cql.DiscreteCql"
        ),
        Registration(PpoConfig, "border_hydra.agents.ppo.Ppo"),
        Registration(PqnConfig, "border_hydra.agents.pqn.Pqn"),
    )
}
