"""Each algorithm has a module here. The names below are what an agent of your own is made from."""

from border_hydra.agents.core.base import Acted, Agent, Batch, Group, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.losses import td_loss
from border_hydra.agents.parts import actor_group, critic_group, critic_target, on_features
from border_hydra.buffers.spec import Chunk, DataSpec, Derived, Field, Next

__all__ = [
    "Acted",
    "Agent",
    "Batch",
    "Chunk",
    "DataSpec",
    "Derived",
    "Field",
    "Group",
    "Loss",
    "Next",
    "Noise",
    "Phase",
    "Target",
    "Tensors",
    "actor_group",
    "critic_group",
    "critic_target",
    "on_features",
    "td_loss",
]
