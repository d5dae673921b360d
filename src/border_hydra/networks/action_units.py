"""Converts between the environment's actions and the networks', which lie in [-1, 1] where possible."""

import torch
from torch import Tensor, nn

from border_hydra.envs.spaces import Spaces


class ActionUnits(nn.Module):
    """Applies action = centre + scale·x and its inverse. It costs nothing where that is the identity."""

    centre: Tensor
    scale: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.identity = spaces.action_units is None
        self._centred = spaces.action_units is None or not spaces.action_units[0].any()
        for name, values in zip(("centre", "scale"), spaces.action_units or (), strict=False):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def to_network(self, action: Tensor) -> Tensor:
        if self.identity:
            return action
        return (action if self._centred else action - self.centre) / self.scale

    def to_environment(self, x: Tensor) -> Tensor:
        return x if self.identity else torch.addcmul(self.centre, self.scale, x)
