"""Spaces and agents that scale, made without a run."""

import torch

from border_hydra.envs.spaces.actions import Vector


def rescaled(spaces):
    return spaces.replace(
        action_range=spaces.actions.unit_range() if isinstance(spaces.actions, Vector) else None
    )


def normalised(spaces):
    return spaces.replace(standardized=True, scaled_rewards=True)


def fill_statistics(agent, reward_unit=2.5):
    """With a mean and a scale of its own for each column."""
    scaling, size = agent.scaling, agent.spaces.obs_shape[0]
    if agent.spaces.standardized:
        scaling.obs_mean.copy_(torch.linspace(-1, 2, size))
        scaling.obs_scale.copy_(torch.linspace(1, 3, size))
    if agent.spaces.scaled_rewards:
        scaling.return_scale.fill_(reward_unit)
    return agent
