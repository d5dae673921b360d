"""Reads a network's output, (B, action_dim), as a distribution over actions.

Unlike those of `torch.distributions`, these take their random numbers as arguments, and so stay pure.
`noise` lists the draws that `sample` takes. `snapshot` gives what `kl` needs to know of an earlier policy.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Vector
from border_hydra.envs.spaces.nested_actions import Mixed
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.actor import HALF_LOG_2PI

MASKED_LOGIT = -1e8  # a logit; finite, so that p·log p stays 0

Draws = dict[str, tuple[Literal["normal", "uniform"], tuple[int, ...]]]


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

    places: Tensor
    padding: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        assert not isinstance(spaces.actions, Vector)
        sizes = torch.tensor(spaces.actions.sizes)[:, None]
        self.action_shape, self.noise_shape = spaces.actions.shape, (len(sizes), int(sizes.max()))
        self.noise: Draws = {"action": ("uniform", self.noise_shape)}
        self.snapshot_size = spaces.action_dim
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

    def snapshot(self, out: Tensor) -> Tensor:
        return out

    def kl(self, snapshot: Tensor, out: Tensor) -> Tensor:
        """Return KL(earlier ‖ present) for each row."""
        old, new = (self.logits(each).log_softmax(dim=2) for each in (snapshot, out))
        return (old.exp() * (old - new)).sum(dim=(1, 2))


class DiagonalGaussian(nn.Module):
    """A Gaussian with means from the network and a trained log std per dimension, in the networks' units.

    A draw is not limited to the bounds. The environment is given it clipped.
    """

    low: Tensor
    high: Tensor

    def __init__(self, spaces: Spaces, log_std: float) -> None:
        super().__init__()
        self.noise_shape = (spaces.action_dim,)
        self.noise: Draws = {"action": ("normal", self.noise_shape)}
        self.snapshot_size = 2 * spaces.action_dim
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

    def snapshot(self, out: Tensor) -> Tensor:
        return torch.cat([out, self.log_std.expand_as(out)], dim=1)

    def kl(self, snapshot: Tensor, out: Tensor) -> Tensor:
        """Return KL(earlier ‖ present) for each row."""
        mean, log_std = snapshot.chunk(2, dim=1)
        log_ratio, z = log_std - self.log_std, (mean - out) / self.log_std.exp()
        return (0.5 * ((2 * log_ratio).expm1() + z.square()) - log_ratio).sum(dim=1)


class ChoicesAndAmounts(nn.Module):
    """A `Categorical` and an independent `DiagonalGaussian`, for a mixed action. The logits come first."""

    def __init__(self, spaces: Spaces, log_std: float) -> None:
        super().__init__()
        choices, amounts = spaces.choices_and_amounts
        self.choices, self.amounts = Categorical(choices), DiagonalGaussian(amounts, log_std)
        self.n_options, self.n_choices = choices.action_dim, len(choices.options.sizes)
        self.noise: Draws = {"choices": self.choices.noise["action"], "amounts": self.amounts.noise["action"]}
        self.snapshot_size = self.choices.snapshot_size + self.amounts.snapshot_size

    def split(self, out: Tensor) -> tuple[Tensor, Tensor]:
        return out[:, : self.n_options], out[:, self.n_options :]

    def mode(self, out: Tensor) -> Tensor:
        logits, means = self.split(out)
        return torch.cat([self.choices.mode(logits).float(), self.amounts.mode(means)], dim=1)

    def sample(self, out: Tensor, uniform: Tensor, normal: Tensor) -> Tensor:
        logits, means = self.split(out)
        chosen = self.choices.sample(logits, uniform).float()
        return torch.cat([chosen, self.amounts.sample(means, normal)], dim=1)

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        logits, means = self.split(out)
        chosen, amounts = action[:, : self.n_choices].long(), action[:, self.n_choices :]
        return self.choices.log_prob(logits, chosen) + self.amounts.log_prob(means, amounts)

    def entropy(self, out: Tensor) -> Tensor:
        logits, means = self.split(out)
        return self.choices.entropy(logits) + self.amounts.entropy(means)

    def snapshot(self, out: Tensor) -> Tensor:
        logits, means = self.split(out)
        return torch.cat([logits, self.amounts.snapshot(means)], dim=1)

    def kl(self, snapshot: Tensor, out: Tensor) -> Tensor:
        (old_logits, old_gaussian), (logits, means) = self.split(snapshot), self.split(out)
        return self.choices.kl(old_logits, logits) + self.amounts.kl(old_gaussian, means)


def distribution_for(spaces: Spaces, log_std: float) -> Categorical | DiagonalGaussian | ChoicesAndAmounts:
    """Return the distribution that suits the actions. `log_std` is that of any amounts at the start."""
    if isinstance(spaces.actions, Mixed):
        return ChoicesAndAmounts(spaces, log_std)
    return DiagonalGaussian(spaces, log_std) if isinstance(spaces.actions, Vector) else Categorical(spaces)
