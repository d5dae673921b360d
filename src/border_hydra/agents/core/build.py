"""From a run's config to its agent."""

from dataclasses import replace

import torch

from border_hydra.agents.core.base import Agent
from border_hydra.agents.core.fitting import agent_class, config_for_spaces
from border_hydra.config.agents import REGISTRY
from border_hydra.config.run import AgentConfig, RunConfig
from border_hydra.config.secrets import reveal
from border_hydra.config.trust import locate
from border_hydra.envs.spaces import Spaces

AGENTS: dict[str, type[Agent]] = {kind: locate(entry.agent, "agent") for kind, entry in REGISTRY.items()}


def build_agent(config: RunConfig, spaces: Spaces, seed: int) -> Agent:
    """An agent on the CPU whose initial weights depend on `seed` alone."""
    cls, own = agent_class(config, spaces), config_for_spaces(config, spaces)
    config.agent.check_run(config)
    # torch's layers initialise from the global generator, so it is lent to them and then put back.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        return cls(_revealed(own) if config.agent_target else own, spaces)


def _revealed(config: AgentConfig) -> AgentConfig:
    """An agent of the user's own may have a field for a secret."""
    values = {name: reveal(value) for name, value in vars(config).items()}
    return replace(
        config, **{name: value for name, value in values.items() if value != getattr(config, name)}
    )
