"""Keeps the privileged keys of an observation out of an actor's network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks.build import build_network


class Columns(nn.Module):
    """Takes these ranges of columns from a batch of observations, and joins them."""

    def __init__(self, ranges: Sequence[slice]) -> None:
        super().__init__()
        self.ranges = list(ranges)

    def forward(self, obs: Tensor) -> Tensor:
        parts = [obs[:, each] for each in self.ranges]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


def build_actor_network(config: NetworkConfig, spaces: Spaces, out_dim: int, key: str) -> nn.Module:
    """Build a network that is given whole observations, and has no weights for their privileged keys."""
    net = build_network(config, spaces.for_actor.obs_shape, out_dim, key)
    return nn.Sequential(Columns(spaces.obs_columns(privileged=False)), net) if spaces.privileged else net
