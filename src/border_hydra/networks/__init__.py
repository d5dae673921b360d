"""The networks that agents are made of."""

from border_hydra.networks.actor import DeterministicActor, GaussianActor
from border_hydra.networks.atari_cnn import AtariCnn
from border_hydra.networks.build import build_network, frozen_copy
from border_hydra.networks.cnn import SharedEncoder
from border_hydra.networks.critic import MultiCritic
from border_hydra.networks.files import named_weights
from border_hydra.networks.mlp import Mlp
from border_hydra.networks.privileged import build_actor_network
from border_hydra.networks.training_layer import TrainingLayer

__all__ = [
    "AtariCnn",
    "DeterministicActor",
    "GaussianActor",
    "Mlp",
    "MultiCritic",
    "SharedEncoder",
    "TrainingLayer",
    "build_actor_network",
    "build_network",
    "frozen_copy",
    "named_weights",
]
