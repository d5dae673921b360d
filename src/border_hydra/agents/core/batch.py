"""Defines the batch of transitions that a loss is given."""

import functools
from collections import namedtuple
from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    """A batch of B transitions. An agent's `data_spec` may add further fields."""

    obs: Tensor
    """(B, …) float32 and scaled, or uint8 (B, C, H, W) for pixels."""
    action: Tensor
    """(B,) int64 counted from 0, or (B, action_dim) in the environment's units. A mixed action has its
    choices, and then its amounts."""
    reward: Tensor
    """(B,) the discounted sum over `steps` steps, scaled."""
    next_obs: Tensor
    """The observation `steps` steps later."""
    continues: Tensor
    """(B,) 0 where the episode terminated, else 1: a time limit still bootstraps."""
    steps: Tensor
    """(B,) float32; 1 without n-step returns."""
    weight: Tensor
    """(B,) what to multiply each sample's loss by; 1 without prioritised replay or sequences."""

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
