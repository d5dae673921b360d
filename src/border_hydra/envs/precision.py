"""Refusing observations with an offset so large that float32 would hide how they vary."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from border_hydra.envs.spaces.observations import Leaf, subscripts
from border_hydra.errors import InputError

_LARGE = 2.0**16  # among smaller values, a simulator's jitter cannot be told from a faint signal
_ROUNDING = 2.0**-44  # a relative spread that float64's own arithmetic leaves in a constant
_TOO_FINE = 16 * float(np.finfo(np.float32).eps)
STEPS = 500  # of an environment, after which its observations are checked


def is_large(values: Any) -> bool:
    """Return whether the values are 64-bit numbers, of which some are large enough to need checking."""
    array = np.asarray(values)
    return array.dtype.kind in "iuf" and array.itemsize == 8 and bool((abs(array) >= _LARGE).any())


def at_risk(leaves: list[Leaf], obs: Any) -> list[Leaf]:
    """Return the arrays of an observation that hold large 64-bit numbers."""
    return [leaf for leaf in leaves if isinstance(leaf.space, Box) and is_large(leaf.follow(obs))]


def check_precision(rows: Any, where: str) -> None:
    """Refuse an array, given with a row for each step, if float32 loses how one of its entries varies."""
    values = np.asarray(rows, np.float64)
    values = values.reshape(len(values), math.prod(values.shape[1:]))
    size, spread = abs(values).max(0), np.ptp(values, 0)
    for entry in np.flatnonzero((size >= _LARGE) & (size * _ROUNDING < spread) & (spread < size * _TOO_FINE)):
        raise InputError(
            f"{where}: entry {entry} is about {values[0, entry]:.6g} and varies by {spread[entry]:.3g}, "
            "which the seven digits of float32 cannot show. Subtract that offset from it, or leave it out."
        )


class PrecisionCheck:
    """Gathers an environment's first observations, and checks them once it has enough."""

    def __init__(self, leaves: list[Leaf], name: str) -> None:
        self._rows: list[tuple[Leaf, list[np.ndarray]]] = [(leaf, []) for leaf in leaves]
        self._name = name

    def add(self, obs: Any) -> bool:
        """Keep an observation, and return whether more are wanted."""
        for leaf, rows in self._rows:
            rows.append(np.array(leaf.follow(obs)))
            if len(rows) == STEPS:
                check_precision(rows, f"{self._name}, observation{subscripts(leaf.path)}")
        return len(rows) < STEPS
