"""From a run's config to its agent."""

import torch

from border_hydra.agents.awac import Awac
from border_hydra.agents.base import Agent
from border_hydra.agents.bc import Bc
from border_hydra.agents.dqn import Dqn
from border_hydra.agents.iql import Iql
from border_hydra.agents.iqn import Iqn
from border_hydra.agents.sac import Sac
from border_hydra.config.agents import DqnConfig
from border_hydra.config.run import RunConfig
from border_hydra.config.trust import locate
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

AGENTS: dict[str, type[Agent]] = {cls.config_class.kind: cls for cls in (Bc, Dqn, Iqn, Sac, Awac, Iql)}


def build_agent(config: RunConfig, spaces: Spaces, seed: int) -> Agent:
    """An agent on the CPU whose initial weights depend on `seed` alone."""
    cls = _agent_class(config)
    _check_fit(config, spaces)
    # torch's layers initialise from the global generator, so it is lent to them and then put back.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        return cls(config.agent, spaces)


def _agent_class(config: RunConfig) -> type[Agent]:
    if config.agent_target is None:
        return AGENTS[config.agent.kind]
    cls = locate(config.agent_target, "agent._target_")
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise InputError(
            f"agent._target_={config.agent_target} is not an agent. "
            "Name a subclass of border_hydra.agents.Agent."
        )
    return cls


def _check_fit(config: RunConfig, spaces: Spaces) -> None:
    agent = config.agent
    if ("discrete" if spaces.discrete else "continuous") not in agent.actions:
        name = f"agent._target_={config.agent_target}" if config.agent_target else f"agent={agent.kind}"
        fitting = "dqn" if spaces.discrete else "sac" if config.online else "iql"
        raise InputError(
            f"{name} needs {' or '.join(agent.actions)} actions, but {config.env.id or 'the dataset'} has "
            f"{spaces.action}. Try agent={fitting}."
        )
    if isinstance(agent, DqnConfig) and agent.clip_reward is not None and config.buffer.n_step > 1:
        raise InputError(
            f"agent.clip_reward={agent.clip_reward} would clip the sum of "
            f"buffer.n_step={config.buffer.n_step} rewards, not each of them. Set it to null and clip in the "
            "environment (env.atari.clip_reward, or gymnasium.wrappers.ClipReward in env.wrappers)."
        )
