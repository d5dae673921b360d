"""Keeps an actor's output within the action bounds, by tanh or by clamping."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from border_hydra.config.parts import ActionLimit
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import UNBOUNDED
from border_hydra.errors import InputError
from border_hydra.networks.action_units import ActionUnits

TANH_EDGE = 1 - 1e-6  # atanh is infinite at ±1, where a dataset's actions often lie


class ActionBounds(nn.Module):
    """Maps an unbounded output u to an action: centre + scale·tanh(u) where `squashed`, else u clamped.

    u and densities are in the networks' units; actions and bounds are in the environment's.
    Under `tanh`, a dimension is still clamped if its range is infinite or a single point.
    """

    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor
    squashed: Tensor
    log_slope_offset: Tensor

    def __init__(self, config: ActionLimit, spaces: Spaces, key: str) -> None:
        super().__init__()
        low, high = _bounds(config, spaces, key)
        squashed = (config.kind == "tanh") & (low > -UNBOUNDED) & (high < UNBOUNDED) & (low < high)
        self.any_squashed, self.all_squashed = bool(squashed.any()), bool(squashed.all())
        start, end = np.where(squashed, low, -1.0), np.where(squashed, high, 1.0)
        scale = (end - start) / 2
        self.units = ActionUnits(spaces)
        unit = np.where(squashed, spaces.action_units[1], 1.0) if spaces.action_units else 1.0
        values = {
            "low": low,
            "high": high,
            "centre": (start + end) / 2,
            "scale": scale,
            "log_slope_offset": np.log(scale / unit) + 2 * math.log(2),
        }
        for name, value in values.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)
        self.register_buffer("squashed", torch.tensor(squashed), persistent=False)

    @property
    def bounded(self) -> Tensor:
        return (self.low > -UNBOUNDED) & (self.high < UNBOUNDED)

    def forward(self, u: Tensor) -> Tensor:
        if not self.any_squashed:
            return self._clamped(u)
        action = torch.addcmul(self.centre, self.scale, u.tanh())
        return action if self.all_squashed else action.where(self.squashed, self._clamped(u))

    def inverse(self, action: Tensor) -> Tensor:
        """Return the output u that gives this action."""
        if not self.any_squashed:
            return self.units.to_network(action)
        u = ((action - self.centre) / self.scale).clamp(-TANH_EDGE, TANH_EDGE).atanh()
        return u if self.all_squashed else u.where(self.squashed, self.units.to_network(action))

    def log_slope(self, u: Tensor) -> Tensor:
        """Return log d(action)/du for each dimension. A clamp counts as slope 1."""
        # log(1 − tanh²u) = 2·(log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
        log_slope = torch.sub(self.log_slope_offset, u + F.softplus(-2 * u), alpha=2)
        return log_slope if self.all_squashed else log_slope * self.squashed

    def _clamped(self, u: Tensor) -> Tensor:
        return self.units.to_environment(u).clamp(self.low, self.high)


def _bounds(config: ActionLimit, spaces: Spaces, key: str) -> tuple[np.ndarray, np.ndarray]:
    low, high = spaces.action_low.astype(np.float64), spaces.action_high.astype(np.float64)
    least, most = config.ends
    if least is not None:
        low = np.full_like(low, least)
    if most is not None:
        high = np.full_like(high, most)
    if (low > high).any():
        raise InputError(
            f"{key}: action_min {low.tolist()} lies above action_max {high.tolist()}. "
            "Set both to null for the action space's own bounds."
        )
    return low, high
