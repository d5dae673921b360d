"""A model of one step, whose last hidden layer is an input of the critics (after Ota et al. 2020)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Dynamics(nn.Module):
    """Predicts how an action changes the observation, and its reward.

    That is many numbers a step where the critics' own target is one, so it learns sooner what actions do.
    """

    def __init__(self, obs_dim: int, action_dim: int, units: Sequence[int]) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise((obs_dim + action_dim, *units)))
        self.head = nn.Linear(units[-1], obs_dim + 1)

    def features(self, obs: Tensor, action: Tensor) -> Tensor:
        """Return the last hidden layer, normalised. Gradients reach the inputs, and not the weights."""
        x = self._last_hidden(obs, action, Tensor.detach)
        return F.layer_norm(x, x.shape[-1:])

    def loss(self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, weight: Tensor) -> Tensor:
        """Return the squared error, with each target in units of its root mean square over the batch."""
        obs, weight = obs.detach(), weight.unsqueeze(1)
        target = torch.cat([next_obs - obs, reward.unsqueeze(1)], dim=-1)
        size = ((weight * target.square()).mean(dim=0) / weight.mean()).sqrt()
        x = self._last_hidden(obs, action, lambda weights: weights)
        return (weight * (self.head(x) - target / torch.where(size > 0, size, 1)).square()).mean()

    def _last_hidden(self, obs: Tensor, action: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
        x = torch.cat([obs, action], dim=-1)
        for layer in self.hidden:
            assert isinstance(layer, nn.Linear)
            x = F.elu(F.linear(x, view(layer.weight), view(layer.bias)))
        return x
