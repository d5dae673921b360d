"""Which arrays of an observation are images, and what their axes mean.

A layout spells the axes: S for stacked frames, C for channels, H and W for the sides.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from border_hydra.envs.spaces.actions import UNBOUNDED
from border_hydra.envs.spaces.observations import MASK_KEY, Leaf

SMALLEST_PICTURE = 8  # narrower arrays of bytes, such as stacked RAM, are vectors
SMALLEST_GRID = 5  # and so are narrower grids, unless network=cnn is asked for


class Image(NamedTuple):
    """Describes an image: its place in an encoded observation, its axes, and its bounds there."""

    columns: slice | None  # None: it is the whole observation
    shape: tuple[int, ...]
    layout: str
    low: np.ndarray  # in `shape`; 0 and 1 where it has no bounds
    high: np.ndarray
    of_bytes: bool

    @property
    def sides(self) -> tuple[int, int]:
        return self.shape[self.layout.index("H")], self.shape[self.layout.index("W")]

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // math.prod(self.sides)


class WithImages(tuple[int, ...]):
    """An observation's shape, which also tells `build_network` where its images are."""

    images: Sequence[Image]


def images_in(shape: tuple[int, ...]) -> Sequence[Image]:
    """Return the images in observations of this shape. A plain (C, H, W) is one image of bytes."""
    if isinstance(shape, WithImages):
        return shape.images
    if len(shape) != 3:
        return []
    return [Image(None, shape, "CHW", np.zeros(shape), np.full(shape, 255.0), of_bytes=True)]


def picture_layout(space: gym.Space) -> str | None:
    """Return the layout of an array of bytes that is large enough to be a picture, or else None."""
    if not isinstance(space, Box) or space.dtype != np.uint8 or not 2 <= len(space.shape) <= 4:
        return None
    shape = space.shape
    if len(shape) == 2:
        layout = "HW"
    else:
        layout = "S" * (len(shape) - 3) + ("HWC" if shape[-1] < min(shape[-3:-1]) else "CHW")
    return layout if min(shape[layout.index("H")], shape[layout.index("W")]) >= SMALLEST_PICTURE else None


def grid_layout(shape: tuple[int, ...]) -> str:
    """Guess an array's layout. Two equal neighbours are the sides, or the shorter end is the channels."""
    if len(shape) == 2:
        return "HW"
    first, middle, last = shape[-3:]
    channels_last = first == middle or (middle != last and last < first)
    return "S" * (len(shape) - 3) + ("HWC" if channels_last else "CHW")


def find_images(leaves: Sequence[Leaf], insist: bool) -> list[int]:
    """Return the indices of the leaves that are clearly images. With none, `insist` takes any grid."""
    grids = {
        number: min(leaf.shape[grid_layout(leaf.shape).index(side)] for side in "HW")
        for number, leaf in enumerate(leaves)
        if 2 <= len(leaf.shape) <= 4 and leaf.categories is None and leaf.path[:1] != (MASK_KEY,)
    }
    clear = [
        number
        for number, side in grids.items()
        if picture_layout(leaves[number].space) or (len(leaves[number].shape) > 2 and side >= SMALLEST_GRID)
    ]
    return clear or [number for number, side in grids.items() if insist and side > 1]


def bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """Return a leaf's bounds. An entry that lacks either gets 0 and 1, which scale nothing."""
    if not isinstance(leaf.space, Box):
        return np.zeros(leaf.shape), np.ones(leaf.shape)
    low, high = leaf.space.low.astype(np.float64), leaf.space.high.astype(np.float64)
    usable = (low > -UNBOUNDED) & (low < high) & (high < UNBOUNDED)
    return np.where(usable, low, 0.0), np.where(usable, high, 1.0)
