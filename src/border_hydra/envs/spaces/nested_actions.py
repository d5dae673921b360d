"""`Dict` and `Tuple` actions, which agents see as one array: the choices first, and then the amounts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete, Tuple

from border_hydra.envs.spaces.actions import Choice, Choices, Combination, Options, Vector, actions_of
from border_hydra.envs.spaces.observations import subscripts
from border_hydra.errors import InputError


class Part(NamedTuple):
    """One array within a nested action, and its columns in the encoded one."""

    path: tuple[Any, ...]
    space: gym.Space
    actions: Choice | Choices | Vector
    columns: slice

    def follow(self, action: Any) -> Any:
        for key in self.path:
            action = action[key]
        return action

    def taken_from(self, encoded: np.ndarray) -> np.ndarray:
        """Return this part's own encoding from a batch of whole actions."""
        return encoded[:, self.columns].astype(self.actions.dtype).reshape(len(encoded), *self.actions.shape)


class Nested:
    """A mixin that encodes and decodes a nested action part by part. `parts` are in the space's own order."""

    dtype: ClassVar[str]
    shape: tuple[int, ...]
    space: gym.Space
    parts: list[Part]

    def encode(self, actions: Any) -> np.ndarray:
        """Encode a list of actions, or a dictionary or tuple of arrays with a row for each action."""
        found = [
            part.actions.encode(
                [*map(part.follow, actions)] if type(actions) is list else part.follow(actions)
            )
            for part in self.parts
        ]
        encoded = np.empty((len(found[0]), *self.shape), self.dtype)
        for part, values in zip(self.parts, found, strict=True):
            encoded[:, part.columns] = values[:, None] if values.ndim == 1 else values
        return encoded

    def decode(self, action: Any) -> Any:
        return next(iter(self.decode_each(np.asarray(action)[None])))

    def decode_each(self, actions: np.ndarray) -> Iterable[Any]:
        by_part = [part.actions.decode_each(part.taken_from(actions)) for part in self.parts]
        return [nest(self.space, iter(values)) for values in zip(*by_part, strict=True)]

    def decode_batch(self, actions: np.ndarray) -> Any:
        return nest(self.space, (part.actions.decode_batch(part.taken_from(actions)) for part in self.parts))


class NestedChoices(Nested, Choices):
    """A nested action that has only choices. Agents see a `MultiDiscrete`."""

    def __init__(self, space: gym.Space, parts: list[Part]) -> None:
        Choices.__init__(self, _joined_choices(parts))
        self.space, self.parts = space, parts


class NestedVector(Nested, Vector):
    """A nested action that has only amounts. Agents see a flat `Box`."""

    def __init__(self, space: gym.Space, parts: list[Part]) -> None:
        Vector.__init__(self, _joined_amounts(parts))
        self.space, self.parts = space, parts


class Mixed(Nested, Options):
    """An action of choices and amounts, as float32: each choice's index from 0, and then the amounts.

    A network gives `dim` outputs: every option's logit, and then the amounts. In an agent's mask, each amount
    is a part whose one option is always valid.
    """

    kind: ClassVar[str] = "mixed"
    dtype: ClassVar[str] = "float32"

    def __init__(self, space: gym.Space, parts: list[Part]) -> None:
        self.space, self.parts = space, parts
        self.choice_space, self.amount_space = _joined_choices(parts), _joined_amounts(parts)
        self.choices, self.amounts = choices, amounts = Choices(self.choice_space), Vector(self.amount_space)
        self.n_choices = len(choices.sizes)
        self.sizes = (*choices.sizes, *[1] * amounts.dim)
        self.dim, self.shape = sum(self.sizes), (len(self.sizes),)
        self.low, self.high = np.append(choices.low, amounts.low), np.append(choices.high, amounts.high)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return np.append(self.choices.draw(rng), self.amounts.draw(rng)).astype(np.float32)

    def draw_valid(self, rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
        chosen = self.choices.draw_valid(rng, mask[: self.choices.dim])
        return np.append(chosen, self.amounts.draw(rng)).astype(np.float32)


def nested_actions_of(space: gym.Space, combined: bool = False) -> Choice | Choices | Vector | Mixed:
    """Return the kind that encodes a `Dict` or `Tuple` of actions."""
    found = []
    for path, leaf in _walk(space):
        try:
            found.append(Part(path, leaf, actions_of(leaf), slice(0)))
        except InputError as error:
            raise InputError(f"action{subscripts(path)}: {error}") from error
    if not found:
        raise InputError(f"The action space {space} is empty: there is nothing to choose.")
    amounts, column = [isinstance(part.actions, Vector) for part in found], 0
    for number in np.argsort(amounts, kind="stable"):
        width = found[number].actions.low.size
        found[number], column = found[number]._replace(columns=slice(column, column + width)), column + width
    if any(amounts):
        return NestedVector(space, found) if all(amounts) else Mixed(space, found)
    return Combination(NestedChoices(space, found)) if combined else NestedChoices(space, found)


def nest(space: gym.Space, values: Iterator[Any]) -> Any:
    """Arrange a value for each part, in the space's own order, as the space nests them."""
    if isinstance(space, Dict):
        return {key: nest(part, values) for key, part in space.spaces.items()}
    return tuple(nest(part, values) for part in space.spaces) if isinstance(space, Tuple) else next(values)


def _joined_choices(parts: Sequence[Part]) -> MultiDiscrete:
    return MultiDiscrete(
        [n for part in parts if isinstance(part.actions, Options) for n in part.actions.sizes]
    )


def _joined_amounts(parts: Sequence[Part]) -> Box:
    vectors = [part.actions for part in parts if isinstance(part.actions, Vector)]
    return Box(
        np.concatenate([each.low for each in vectors]), np.concatenate([each.high for each in vectors])
    )


def _walk(space: gym.Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], gym.Space]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _walk(part, (*path, key))
    else:
        yield path, space
