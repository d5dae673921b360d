"""Saving and restoring a simulator whose whole state is plain data in the attributes of Python objects."""

import enum
import functools
import logging
import pathlib
import types
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from border_hydra.envs.plain_data import NotData, decode, encode, is_torch
from border_hydra.envs.wrapper_state import saves_itself

# What a rebuild provides, and steps do not change.
_FIXED = (
    *(type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType),
    *(functools.partial, enum.Enum, pathlib.PurePath, logging.Logger, np.dtype, gym.Space, EnvSpec, range),
)
Place = tuple[str, Any, Any]  # a value's path, its container, and its key there


class _SavesItself:
    """Stands for an object with `state_dict` and `load_state_dict`, as a container of that one value."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, key: None) -> Any:
        return self._owner.state_dict()

    def __setitem__(self, key: None, state: Any) -> None:
        self._owner.load_state_dict(state)


def capture(env: Any) -> dict[str, Any] | None:
    """Return the simulator's state, or None if some of it is out of reach, as in a C library or a process."""
    try:
        values = {path: container[key] for path, container, key in _places(env, "", set())}
        return {"values": [[path, encode(values[path])] for path in sorted(values)], "views": _views(values)}
    except NotData:
        return None


def restore(env: Any, state: dict[str, Any]) -> bool:
    """Write the state into a simulator that has been reset and stepped. Returns whether all of it fitted."""
    saved = dict(state["values"])
    try:
        for path, container, key in list(_places(env, "", set())):
            if path in saved:
                _write(container, key, saved[path])
    except (NotData, RuntimeError, TypeError, ValueError):
        return False
    return _equal(capture(env), state)


def _write(container: Any, key: Any, state: Any) -> None:
    """Arrays change in place where they can, since other attributes may be views of them."""
    current = container[key]
    new = decode(state, current)
    is_array = isinstance(new, np.ndarray) or is_torch(new)
    if is_array and type(current) is type(new) and (current.shape, current.dtype) == (new.shape, new.dtype):
        current[...] = new
    elif not _equal(encode(current), state):
        container[key] = new


def _places(value: Any, path: str, seen: set[int]) -> Iterator[Place]:
    """Yield where each piece of plain data within an object, a list or a dictionary is kept."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if saves_itself(value):
        yield path, _SavesItself(value), None
        if not isinstance(value, gym.Wrapper | gym.vector.VectorWrapper):
            return
    container: Any = value if isinstance(value, dict | list | tuple) else _attributes(value)
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        item, own = container[key], f"{path}/{key}"
        if isinstance(item, _FIXED) or is_torch(item, "dtype") or is_torch(item, "device"):
            continue
        if _is_one_value(item):
            yield own, container, key
        else:
            yield from _places(item, own, seen)


def _is_one_value(item: Any) -> bool:
    """Return whether the item is saved whole. A dictionary is opened, so that its arrays keep their views."""
    if isinstance(item, dict):
        return not item
    try:
        encode(item)
    except NotData:
        return False
    return True


def _attributes(value: Any) -> dict[str, Any]:
    cls = type(value)
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    in_python = cls.__new__ is object.__new__ or cls is types.SimpleNamespace
    if has_slots or not (in_python and hasattr(value, "__dict__")):
        raise NotData(cls.__name__)
    return vars(value)


def _views(values: dict[str, Any]) -> list[list[str]]:
    """Group the paths of the arrays that share memory."""
    groups: dict[int, list[str]] = {}
    for path, value in values.items():
        if is_torch(value) and value.numel():
            groups.setdefault(value.untyped_storage().data_ptr(), []).append(path)
        elif isinstance(value, np.ndarray):
            groups.setdefault(id(value if value.base is None else value.base), []).append(path)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and first.tobytes() == second.tobytes()
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_equal, first, second))
    return type(first) is type(second) and first == second
