"""Reads a network's output, (B, action_dim), as a distribution over actions.

Unlike those of `torch.distributions`, these take their random numbers as arguments, and so stay pure.
"""

from typing import Final

import torch
from torch import Tensor, nn

from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Vector
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.actor import HALF_LOG_2PI

MASKED_LOGIT = -1e8  # a logit; finite, so that p·log p stays 0


def mask_logits(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return logits that give the invalid actions a probability of 0."""
    return logits if mask is None else torch.where(mask, logits.clamp(min=MASKED_LOGIT / 2), MASKED_LOGIT)


def masked_argmax(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the index of the greatest valid value along the last axis."""
    return (values if mask is None else torch.where(mask, values.clamp(min=-3e38), -3.4e38)).argmax(dim=-1)


def masked_max(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the greatest valid value along the last axis."""
    return (values if mask is None else torch.where(mask, values, -3.4e38)).amax(dim=-1)


class Categorical(nn.Module):
    """A categorical distribution for each part of the action. The parts' logits follow one another."""

    noise_kind: Final = "uniform"
    places: Tensor
    padding: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        assert not isinstance(spaces.actions, Vector)
        sizes = torch.tensor(spaces.actions.sizes)[:, None]
        self.action_shape, self.noise_shape = spaces.actions.shape, (len(sizes), int(sizes.max()))
        self.even = bool((sizes == sizes[0]).all())
        if not self.even:
            options = torch.arange(self.noise_shape[1])
            places = sizes.cumsum(0) - sizes + options.minimum(sizes - 1)
            self.register_buffer("places", places.flatten(), persistent=False)
            self.register_buffer("padding", MASKED_LOGIT * (options >= sizes).flatten(), persistent=False)

    def logits(self, out: Tensor) -> Tensor:
        """Split the output by part, and pad it to (B, parts, the largest part's options)."""
        padded = out if self.even else out.index_select(1, self.places) + self.padding
        return padded.unflatten(1, self.noise_shape)

    def mode(self, out: Tensor) -> Tensor:
        return self.logits(out).argmax(dim=2).reshape(-1, *self.action_shape)

    def sample(self, out: Tensor, uniform: Tensor) -> Tensor:
        gumbel = -(-uniform.clamp(min=1e-30).log()).log()  # finite, so that a masked logit loses
        return (self.logits(out) + gumbel).argmax(dim=2).reshape(-1, *self.action_shape)

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        return self.logits(out).log_softmax(dim=2).gather(2, action.reshape(len(out), -1, 1)).sum(dim=(1, 2))

    def entropy(self, out: Tensor) -> Tensor:
        log_probs = self.logits(out).log_softmax(dim=2)
        return -(log_probs.exp() * log_probs).sum(dim=(1, 2))


class DiagonalGaussian(nn.Module):
    """A Gaussian with means from the network and a trained log std per dimension, in the networks' units.

    A draw is not limited to the bounds. The environment is given it clipped.
    """

    noise_kind: Final = "normal"
    low: Tensor
    high: Tensor

    def __init__(self, spaces: Spaces, log_std: float) -> None:
        super().__init__()
        self.noise_shape = (spaces.action_dim,)
        self.log_std = nn.Parameter(torch.full(self.noise_shape, log_std))
        self.units = ActionUnits(spaces)
        self.register_buffer("low", torch.tensor(spaces.action_low), persistent=False)
        self.register_buffer("high", torch.tensor(spaces.action_high), persistent=False)

    def mode(self, out: Tensor) -> Tensor:
        return self.units.to_environment(out).clamp(self.low, self.high)

    def sample(self, out: Tensor, normal: Tensor) -> Tensor:
        return self.units.to_environment(torch.addcmul(out, self.log_std.exp(), normal))

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        z = (self.units.to_network(action) - out) / self.log_std.exp()
        return -(0.5 * z.square() + self.log_std + HALF_LOG_2PI).sum(dim=1)

    def entropy(self, out: Tensor) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_2PI).sum().expand(len(out))
