"""The arrays that an observation is made of, and the columns that each fills in a flat vector."""

import math
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from border_hydra.errors import InputError

MASK_KEY = "action_mask"


class Leaf(NamedTuple):
    """One array within a possibly nested observation, and its columns in the flat vector."""

    path: tuple[Any, ...]
    space: gym.Space
    columns: slice
    shape: tuple[int, ...]
    categories: tuple[np.ndarray, np.ndarray] | None  # (first value, count) of each one-hot entry

    def follow(self, obs: Any) -> Any:
        """Return this leaf's values from an observation, or from a batch of them."""
        try:
            for key in self.path:
                obs = obs[key]
        except (LookupError, TypeError) as error:
            raise InputError(
                f"The observation has no {subscripts(self.path)}, which its space declares."
            ) from error
        return obs

    def shaped(self, values: Any, batch: int | None) -> np.ndarray:
        """Return the values as an array of this leaf's shape. Only axes of size 1 may differ."""
        shape = self.shape if batch is None else (batch, *self.shape)
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "biuf":
                array = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The observation{subscripts(self.path)} is {reprlib.repr(values)}, not an array {shape}."
            ) from error
        if array.shape == shape:
            return array
        if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
            raise InputError(
                f"The observation{subscripts(self.path)} has shape {array.shape}, "
                f"but its space declares {shape}."
            )
        return array.reshape(shape)


def find_leaves(observation: gym.Space) -> list[Leaf]:
    leaves, column = [], 0
    for path, space in _walk(observation):
        if isinstance(space, Discrete | MultiDiscrete):
            count = np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(np.int64)
            categories, width = (np.ravel(space.start).astype(np.int64), count), int(count.sum())
        elif isinstance(space, Box | MultiBinary):
            categories, width = None, math.prod(space.shape)
        else:
            raise InputError(
                f"observation{subscripts(path)} is {space}, but only Box, Discrete, MultiDiscrete, "
                "MultiBinary, Dict and Tuple are supported. Convert or drop it with env.wrappers."
            )
        leaves.append(Leaf(path, space, slice(column, column + width), space.shape or (), categories))
        column += width
    if column == 0:
        raise InputError(f"The observation space {observation} is empty: there is nothing to learn from.")
    return leaves


def without_text(space: gym.Space) -> gym.Space:
    """Return the space without any dictionary keys that hold text, such as MiniGrid's mission."""
    if not (isinstance(space, Dict) and text_keys(space)):
        return space
    return Dict([(key, without_text(part)) for key, part in space.spaces.items() if not _is_text(part)])


def has_numbers(space: gym.Space) -> bool:
    return not all(_is_text(part) for _, part in _walk(space))


def text_keys(space: gym.Space) -> list[str]:
    return [subscripts(path) for path, part in _walk(space) if _is_text(part)]


def outline(space: gym.Space) -> str:
    """Describe a space by its structure and shapes, leaving out bounds and dtypes."""
    if isinstance(space, Dict):
        return "{" + ", ".join(f"{k}: {outline(space[k])}" for k in sorted(space.spaces, key=str)) + "}"
    if isinstance(space, Tuple):
        return "(" + ", ".join(outline(part) for part in space.spaces) + ")"
    return f"Box{space.shape}" if isinstance(space, Box) else str(space)


def subscripts(path: tuple[Any, ...]) -> str:
    """Write a path as Python subscripts, such as `['arm'][0]`."""
    return "".join(f"[{key!r}]" for key in path)


def _is_text(space: gym.Space) -> bool:
    return space.dtype is not None and space.dtype.kind in "US"


def _walk(space: gym.Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], gym.Space]]:
    # Keys are sorted because a dataset may list them in another order than its environment.
    if isinstance(space, Dict):
        for key in sorted(space.spaces, key=str):
            yield from _walk(space[key], (*path, key))
    elif isinstance(space, Tuple):
        for position, part in enumerate(space.spaces):
            yield from _walk(part, (*path, position))
    else:
        yield path, space
