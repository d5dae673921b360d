"""Saving and restoring a simulator whose whole state is plain data in the attributes of Python objects."""

import enum
import functools
import logging
import pathlib
import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from border_hydra.envs.plain_data import NotData, decode, encode, is_torch
from border_hydra.envs.wrapper_state import saves_itself

# What a rebuild provides, and steps do not change.
_FIXED = (
    *(type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType),
    *(functools.partial, pathlib.PurePath, logging.Logger, np.dtype, EnvSpec, range),
)
Arrays = dict[str, Any]  # a simulator's arrays and tensors, by path


def capture(env: Any) -> dict[str, Any] | None:
    """Return the simulator's state, or None if some of it is out of reach, as in a C library or a process."""
    arrays: Arrays = {}
    try:
        return {"tree": _read(env, "", set(), arrays), "views": _views(arrays)}
    except NotData:
        return None


def restore(env: Any, state: dict[str, Any]) -> bool:
    """Write the state into a simulator that has been reset and stepped. Returns whether all of it fitted."""
    try:
        _write(env, state["tree"])
    except (NotData, LookupError, RuntimeError, TypeError, ValueError):
        return False
    return _equal(capture(env), state)


def _read(value: Any, path: str, seen: set[int], arrays: Arrays) -> dict[str, Any]:
    """Describe a value as `data`, or by its `items` and its `own` state, or by its name if it is fixed."""
    if not isinstance(value, dict):  # which is opened, so that its arrays can keep their views
        with suppress(NotData):
            data = encode(value)
            arrays.update(_arrays_in(value, path))
            return {"data": data}
    if isinstance(value, enum.Enum):
        return {"member": value.name}
    if (
        id(value) in seen
        or isinstance(value, _FIXED)
        or is_torch(value, "dtype")
        or is_torch(value, "device")
    ):
        return {"name": getattr(value, "__qualname__", None)}  # it must not have become another function
    seen.add(id(value))
    node = {"own": encode(value.state_dict())} if saves_itself(value) else {}
    if node and not isinstance(value, gym.Wrapper | gym.vector.VectorWrapper):
        return node
    container = _container(value)
    keys = sorted(container, key=str) if isinstance(container, dict) else range(len(container))
    items = [[encode(key), _read(container[key], f"{path}/{key}", seen, arrays)] for key in keys]
    return node | {"items": items, "is_dict": type(value) is dict}


def _write(value: Any, node: dict[str, Any]) -> None:
    if "own" in node:
        value.load_state_dict(decode(node["own"]))
    if "items" not in node:
        return
    container, items = _container(value), {decode(key): item for key, item in node["items"]}
    if isinstance(container, dict):
        for key in container.keys() - items.keys():
            del container[key]
    for key, item in items.items():
        current: Any = container.get(key) if isinstance(container, dict) else container[key]
        if "data" in item:
            if (new := _replacement(current, item["data"])) is not current or isinstance(container, dict):
                container[key] = new
        elif "member" in item:
            if current is not (member := type(current)[item["member"]]):
                container[key] = member
        else:
            if current is None and item.get("is_dict"):
                current = container[key] = {}
            _write(current, item)


def _replacement(current: Any, data: Any) -> Any:
    """Return the saved value. An array changes in place if it can, since others may be views of it."""
    with suppress(NotData):
        if _equal(encode(current), data):
            return current
    is_alike = isinstance(data, dict) and data["kind"] == type(current).__name__
    if is_alike and type(current) in (list, tuple) and len(current) == len(data["value"]):
        items = list(map(_replacement, current, data["value"]))
        if isinstance(current, tuple):
            return tuple(items)
        current[:] = items
        return current
    new = decode(data, current)
    if (
        _is_array(new)
        and type(current) is type(new)
        and (current.shape, current.dtype) == (new.shape, new.dtype)
    ):
        current[...] = new
        return current
    return new


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def _arrays_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if _is_array(value):
        yield path, value
    elif isinstance(value, dict | list | tuple | deque):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays_in(item, f"{path}/{key}")


def _container(value: Any) -> Any:
    """Return a dictionary, a list or a tuple itself, and the attributes of a plain Python object."""
    if isinstance(value, dict | list | tuple):
        return value
    cls = type(value)
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    in_python = cls.__new__ is object.__new__ or cls is types.SimpleNamespace
    if has_slots or not (in_python and hasattr(value, "__dict__")):
        raise NotData(cls.__name__)
    return vars(value)


def _views(arrays: Arrays) -> list[list[str]]:
    """Group the paths of the arrays that share memory."""
    groups: dict[int, list[str]] = {}
    for path, value in arrays.items():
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
