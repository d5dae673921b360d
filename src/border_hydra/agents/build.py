"""From a run's config to its agent."""

import torch

from border_hydra.agents.base import Agent
from border_hydra.agents.fitting import agent_class, config_for_spaces
from border_hydra.config.agents import REGISTRY
from border_hydra.config.run import RunConfig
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
        return cls(own, spaces)
