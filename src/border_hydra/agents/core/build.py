"""Builds the agent that a run's config names."""

from dataclasses import replace

import torch

from border_hydra.agents.core.acting import reads_privileged
from border_hydra.agents.core.base import Agent
from border_hydra.agents.core.compatibility import agent_class, config_for_spaces
from border_hydra.config.parts import NetworkConfig, parts_of
from border_hydra.config.run import AgentConfig, RunConfig
from border_hydra.config.secrets import reveal
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.dynamics import Dynamics


def build_agent(config: RunConfig, spaces: Spaces, seed: int) -> Agent:
    """Build the agent on the CPU. Its initial weights depend on `seed` alone."""
    cls, agent_config = agent_class(config, spaces), config_for_spaces(config, spaces)
    config.agent.check_run(config)
    if config.agent_target:
        agent_config = _with_secrets(agent_config)
    # torch's layers initialise from the global generator, so seed it here and restore it afterwards.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        agent = cls(agent_config, spaces)
        if spaces.privileged and config.agent_target and reads_privileged(agent):
            raise InputError(
                f"agent._target_={config.agent_target} acts on {', '.join(spaces.privileged)}, which "
                "env.privileged keeps for critics. Build its actor with networks.build_actor_network."
            )
    remembers = any(network.memory != "none" for network in parts_of(config.agent, NetworkConfig))
    if remembers and config.agent_target and not agent.data_spec().state:
        raise InputError(
            f"network.memory is set, but the data_spec of agent._target_={config.agent_target} has no state. "
            "Return dataclasses.replace(super().data_spec(), ...) there, or set network.memory=none."
        )
    if config.agent_target and _has_untrained_dynamics(agent):
        raise InputError(
            f"critic.dynamics_units is set, but no phase of agent._target_={config.agent_target} trains that "
            "model. Make the critics' phase with self.critic_phase(loss), or set critic.dynamics_units=[]."
        )
    return agent


def _has_untrained_dynamics(agent: Agent) -> bool:
    weights = {module.head.weight for module in agent.modules() if isinstance(module, Dynamics)}
    groups = (group for phase in agent.phases() for group in phase.groups) if weights else ()
    return bool(weights.difference(*(group.parameters for group in groups)))


def _with_secrets(config: AgentConfig) -> AgentConfig:
    """Fill in the real values of any secrets, which the config of a user's own agent may hold."""
    values = {name: reveal(value) for name, value in vars(config).items()}
    secrets = {name: value for name, value in values.items() if value != getattr(config, name)}
    return replace(config, **secrets)
