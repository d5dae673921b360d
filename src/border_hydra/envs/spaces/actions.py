"""The kinds of action space. Each encodes actions as agents' arrays, decodes them and draws random ones."""

import math
from collections.abc import Iterable
from itertools import cycle
from operator import le
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from border_hydra.errors import InputError

UNBOUNDED = 1e30  # some environments write "no bound" as the largest float
FEW = 32  # up to this many numbers, plain Python is faster than a call to NumPy


def all_finite(values: np.ndarray) -> bool:
    """Return whether the array has no NaN and no infinity."""
    if values.dtype.kind != "f":
        return True
    if values.size <= FEW:
        return math.isfinite(sum(values.ravel().tolist()))
    return bool(np.isfinite(values).all())


class Options:
    """The base of discrete actions, whose `sizes` count the options of each part.

    A mask has a flag for each option of each part in turn.
    """

    sizes: tuple[int, ...]
    shape: tuple[int, ...]

    def decode(self, action: Any) -> Any:
        raise NotImplementedError

    def decode_each(self, actions: np.ndarray) -> Iterable[Any]:
        return map(self.decode, actions)

    def fill_empty_parts(self, masks: np.ndarray) -> np.ndarray:
        """Return the masks, with every option allowed in any part that allows none."""
        some = np.logical_or.reduceat(masks, np.cumsum((0, *self.sizes[:-1])), axis=-1)
        return masks if some.all() else masks | ~some.repeat(self.sizes, axis=-1)

    def draw_valid(self, rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
        parts = map(np.flatnonzero, np.split(mask, np.cumsum(self.sizes[:-1], dtype=int)))
        return np.array([valid[rng.integers(len(valid))] for valid in parts]).reshape(self.shape)


class Choice(Options):
    """A `Discrete` action: one of `dim` options, as an index counted from 0."""

    kind: ClassVar[str] = "discrete"
    dtype: ClassVar[str] = "int64"
    shape: tuple[int, ...] = ()

    def __init__(self, space: Discrete) -> None:
        self.dim, self._start = int(space.n), int(space.start)
        self.sizes = (self.dim,)
        self.low, self.high = np.zeros(1, np.float32), np.full(1, self.dim - 1, np.float32)

    def encode(self, actions: Any) -> np.ndarray:
        return np.asarray(actions).reshape(len(actions)).astype(np.int64) - self._start

    def decode(self, action: Any) -> Any:
        return int(action) + self._start

    def decode_each(self, actions: np.ndarray) -> Iterable[Any]:
        return (actions + self._start if self._start else actions).tolist()

    def decode_batch(self, actions: np.ndarray) -> Any:
        """Return the actions as a batched environment takes them, in fresh arrays."""
        return actions + self._start

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(rng.integers(self.dim))


class Choices(Options):
    """A `MultiDiscrete` or `MultiBinary` action: an index for each part. `dim` counts all the options."""

    kind: ClassVar[str] = "multi_discrete"
    dtype: ClassVar[str] = "int64"

    def __init__(self, space: MultiDiscrete | MultiBinary) -> None:
        self._space = space
        parts = MultiDiscrete(np.full(space.shape, 2)) if isinstance(space, MultiBinary) else space
        self.start = parts.start.ravel().astype(np.int64)
        self.sizes = tuple(parts.nvec.ravel().tolist())
        self.dim = sum(self.sizes)
        self.shape = (len(self.sizes),)
        self.low, self.high = np.zeros(self.shape, np.float32), np.array(self.sizes, np.float32) - 1

    def encode(self, actions: Any) -> np.ndarray:
        return np.asarray(actions).reshape(len(actions), *self.shape).astype(np.int64) - self.start

    def decode(self, action: Any) -> Any:
        return (action + self.start).astype(self._space.dtype).reshape(self._space.shape)

    def decode_batch(self, actions: np.ndarray) -> Any:
        return (actions + self.start).astype(self._space.dtype).reshape(len(actions), *self._space.shape)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.sizes)


class Combination(Choice):
    """A many-part action as one choice among all combinations. The last part varies fastest."""

    def __init__(self, parts: Choices) -> None:
        super().__init__(Discrete(math.prod(parts.sizes)))
        self.parts = parts
        self.options = np.indices(parts.sizes).reshape(len(parts.sizes), -1).T  # (dim, parts)
        self.flags = self.options + np.cumsum((0, *parts.sizes[:-1]))  # where a mask has them

    def encode(self, actions: Any) -> np.ndarray:
        by_part = tuple(self.parts.encode(actions).T)
        return np.asarray(np.ravel_multi_index(by_part, self.parts.sizes), np.int64)

    def decode(self, action: Any) -> Any:
        return self.parts.decode(self.options[int(action)])

    def decode_each(self, actions: np.ndarray) -> Iterable[Any]:
        return self.parts.decode_each(self.options[actions])

    def decode_batch(self, actions: np.ndarray) -> Any:
        return self.parts.decode_batch(self.options[actions])


class Vector:
    """A `Box` action: `dim` numbers in the environment's units."""

    kind: ClassVar[str] = "continuous"
    dtype: ClassVar[str] = "float32"

    def __init__(self, space: Box) -> None:
        self._space = space
        self.dim = space.low.size
        self.shape: tuple[int, ...] = (self.dim,)
        with np.errstate(over="ignore"):
            self.low, self.high = (bound.astype(np.float32).reshape(-1) for bound in (space.low, space.high))
        self.has_low, self.has_high = self.low > -UNBOUNDED, self.high < UNBOUNDED
        is_plain = space.dtype == np.float32 and space.shape == self.shape
        self._bounds = (self.low.tolist(), self.high.tolist()) if is_plain else None
        self.bounded = bool(self.has_low.all() and self.has_high.all())

    def unit_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds. Where one is missing, return 1 either side of the other, or of 0."""
        low, high = self._finite_bounds()
        both = self.has_low & self.has_high
        centre = np.where(both, low, low + high)
        return np.where(both & (low < high), low, centre - 1), np.where(both & (low < high), high, centre + 1)

    def encode(self, actions: Any) -> np.ndarray:
        return np.ascontiguousarray(actions, np.float32).reshape(len(actions), self.dim)

    def decode(self, action: Any) -> Any:
        return self.decode_each(np.asarray(action)[None])[0]

    def decode_each(self, actions: np.ndarray) -> Any:
        """Clip the actions to the bounds, and give each the space's own shape and type."""
        if self._bounds and actions.size <= FEW and actions.dtype == np.float32:
            (low, high), numbers = self._bounds, actions.ravel().tolist()
            if all(map(le, cycle(low), numbers)) and all(map(le, numbers, cycle(high))):
                return actions.reshape(-1, self.dim).copy()
        space = self._space
        values = actions.reshape(len(actions), *space.shape)
        if space.low.dtype.kind != "f":
            values = np.rint(values)
        clipped = np.asarray(np.minimum(np.maximum(values, space.low), space.high), space.dtype)
        return clipped if space.shape else list(map(np.asarray, clipped))  # or they would be scalars

    def decode_batch(self, actions: np.ndarray) -> Any:
        return np.asarray(self.decode_each(actions))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw an action: uniform between bounds, exponential from a single one, normal without any."""
        (low, high), has_low, has_high = self._finite_bounds(), self.has_low, self.has_high
        share = rng.random(self.dim)
        if self.bounded:
            return (low + share * (high - low)).astype(np.float32)
        tail = -np.log1p(-share)
        return np.select(
            [has_low & has_high, has_low, has_high],
            [low + share * (high - low), low + tail, high - tail],
            rng.standard_normal(self.dim),
        ).astype(np.float32)

    def _finite_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds, with 0 for one that is absent."""
        low, high = self.low.astype(np.float64), self.high.astype(np.float64)
        return np.where(self.has_low, low, 0.0), np.where(self.has_high, high, 0.0)


def actions_of(space: gym.Space, combined: bool = False) -> Choice | Choices | Vector:
    if isinstance(space, MultiDiscrete | MultiBinary):
        return Combination(Choices(space)) if combined else Choices(space)
    if isinstance(space, Discrete):
        return Choice(space)
    if isinstance(space, Box):
        return Vector(space)
    raise InputError(
        "Actions must be Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those, but the "
        f"action space is {space}. Convert it with a wrapper in env.wrappers."
    )
