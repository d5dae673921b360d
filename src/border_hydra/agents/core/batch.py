"""Defines the batch of transitions that a loss is given."""

import functools
from collections import namedtuple
from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """A batch of B transitions. An agent's `data_spec` may add further fields."""

    obs: Tensor  # (B, *obs_shape): float32 and scaled, or uint8 for pixels
    action: Tensor  # (B,) int64 counted from 0, or (B, action_dim) in the environment's units
    reward: Tensor  # (B,) the discounted sum over `steps` steps, scaled
    next_obs: Tensor  # the observation `steps` steps later
    continues: Tensor  # (B,) 0 where the episode terminated, else 1: a time limit still bootstraps
    steps: Tensor  # (B,) float32; 1 without n-step returns
    weight: Tensor  # (B,) importance weights; 1 without prioritised replay

    @property
    def mask(self) -> Tensor | None:
        """The valid actions at `obs`, (B, action_dim) bool. With action masks, a field replaces this."""
        return None

    @property
    def next_mask(self) -> Tensor | None:
        """The valid actions at `next_obs`, like `mask`."""
        return None

    def discount(self, gamma: Tensor) -> Tensor:
        """Return the factor for the value of `next_obs`: γ^steps, or 0 where the episode terminated."""
        return self.continues * gamma**self.steps


@functools.cache
def batch_type(added: tuple[str, ...]) -> type[Batch]:
    """Return a subclass of `Batch` that has the `added` fields after the standard ones."""
    if not added:
        return Batch
    return type("Batch", (namedtuple("Batch", (*Batch._fields, *added)), Batch), {"__slots__": ()})
