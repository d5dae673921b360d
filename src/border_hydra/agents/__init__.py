"""The agents, each written as its losses, and what an agent of the user's own is made from."""

from border_hydra.agents.base import Agent, Batch, Group, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.losses import td_loss
from border_hydra.agents.parts import actor_group, critic_group, critic_target

__all__ = [
    "Agent",
    "Batch",
    "Group",
    "Loss",
    "Noise",
    "Phase",
    "Target",
    "Tensors",
    "actor_group",
    "critic_group",
    "critic_target",
    "td_loss",
]
