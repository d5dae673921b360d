"""Holds an environment or dataset that was passed from Python. The config has only a name for it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from border_hydra.config.run import IN_MEMORY
from border_hydra.errors import InputError

KEYS = {"env": "id", "dataset": "source"}

_given: dict[str, Any] = {}


def is_supplied(name: Any) -> bool:
    """Return whether an `env.id` or `dataset.source` names an object that was passed from Python."""
    return isinstance(name, str) and name.startswith(IN_MEMORY)


def name_for(label: str) -> str:
    """Make the `env.id` or `dataset.source` for such an object."""
    return IN_MEMORY + (re.sub(r"[^\w.-]+", "-", label).strip("-") or "unnamed")


def arguments(raw: Mapping[str, Any]) -> list[str]:
    """List which of `env` and `dataset` must be passed from Python to a run with this config."""
    return [name for name, key in KEYS.items() if is_supplied((raw.get(name) or {}).get(key))]


@contextmanager
def supplying(**given: Any) -> Iterator[None]:
    """Make the objects available to `find` within the block."""
    before = _given.copy()
    _given.update({name: value for name, value in given.items() if value is not None})
    try:
        yield
    finally:
        _given.clear()
        _given.update(before)


def has(argument: Literal["env", "dataset"]) -> bool:
    return argument in _given


def find(argument: Literal["env", "dataset"], name: str) -> Any:
    """Return the object that was passed as `argument`. `name` is the config's name for it."""
    if argument not in _given:
        raise InputError(
            f"{argument}.{KEYS[argument]}={name} came from Python, and no folder holds it. Pass it again, "
            f"as in border_hydra.resume(RUN, {argument}=...) or border_hydra.train(..., {argument}=...)."
        )
    return _given[argument]
