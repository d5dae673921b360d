"""Which keys of a `Dict` observation only critics see. A key within another is named as `outer.inner`."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Dict

from border_hydra.errors import InputError, did_you_mean


def is_privileged(path: tuple[Any, ...], keys: Sequence[str]) -> bool:
    """Return whether the entry at this path is one of the keys, or lies within one."""
    return any(_dotted(path[:depth]) in keys for depth in range(1, len(path) + 1))


def check_keys(space: gym.Space, keys: Sequence[str]) -> None:
    """Refuse keys that the observation lacks, or that leave the actor nothing."""
    given = f"env.privileged=[{','.join(keys)}]"
    if not isinstance(space, Dict):
        raise InputError(
            f"{given} names keys of a Dict observation, but the observation is {space}. Make it a Dict, or "
            "set env.privileged=[]."
        )
    known = list(map(_dotted, _paths(space)))
    for key in keys:
        if key not in known:
            raise InputError(
                f"{given}: the observation has no key {key}. It has {', '.join(known)}."
                f"{did_you_mean(key, known)}"
            )
    if part_of(space, keys, privileged=False) is None:
        raise InputError(f"{given} leaves the actor nothing to see. Take one of those keys out.")


def part_of(
    space: gym.Space, keys: Sequence[str], privileged: bool, path: tuple[Any, ...] = ()
) -> gym.Space | None:
    """Return the space with only its privileged entries, or only the others. None: there are none."""
    if not isinstance(space, Dict):
        return space if is_privileged(path, keys) == privileged else None
    parts = [(key, part_of(part, keys, privileged, (*path, key))) for key, part in space.spaces.items()]
    kept = [(key, part) for key, part in parts if part is not None]
    return Dict(kept) if kept else None


def _paths(space: gym.Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    for key, part in space.spaces.items() if isinstance(space, Dict) else ():
        yield (*path, key)
        yield from _paths(part, (*path, key))


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
