"""Builds what a config names with `_target_`, by the rules of `hydra.utils.instantiate`.

That function would interpolate a saved config's text a second time, and hands over OmegaConf's containers.
Here text stays text, and containers are plain unless `_convert_: none` asks for OmegaConf's.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from border_hydra.config.compose.raw import escaped
from border_hydra.config.secrets import redact, reveal
from border_hydra.config.trust import locate
from border_hydra.errors import InputError

_CONVERSIONS = ("none", "partial", "object", "all")


class _Mode(NamedTuple):
    """Holds the `_recursive_` and `_convert_` settings, which nested entries inherit."""

    recursive: bool = True
    convert: str = "all"


_PLAIN = _Mode()


def instantiate(entry: Mapping[str, Any], key: str, *args: Any) -> Any:
    """Call the entry's `_target_` with `args`, its `_args_` and the keys beside it.

    `key` is the entry's, for messages.
    """
    call = _call(entry, key, args, _PLAIN)
    return call if _switch(entry, "_partial_", False, key) else call()


def arguments(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Return `values` as keyword arguments, with every `_target_` among them built."""
    args, kwargs = call_arguments(values, key)
    if args:
        raise InputError(f"{key}._args_={values['_args_']} has no place here. Give each argument by name.")
    return kwargs


def call_arguments(
    values: Mapping[str, Any], key: str, mode: _Mode = _PLAIN
) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional arguments (`_args_`) and the keyword arguments, with every `_target_` built."""
    mode = _mode(values, key, mode)
    args = values.get("_args_", [])
    if not isinstance(args, list | tuple):
        raise InputError(f"{key}._args_={args} is not a list. Write it as [{args}].")
    args, values = reveal(args), reveal(dict(values))
    named = {name: v for name, v in values.items() if name not in ("_args_", "_recursive_", "_convert_")}
    return (
        [_argument(value, f"{key}._args_[{index}]", mode) for index, value in enumerate(args)],
        {name: _argument(value, f"{key}.{name}", mode) for name, value in named.items()},
    )


def _call(entry: Mapping[str, Any], key: str, first: tuple[Any, ...], mode: _Mode) -> functools.partial[Any]:
    """Bind the entry's `_target_` to its arguments, without calling it."""
    name = entry["_target_"]
    target = locate(name, f"{key}._target_") if isinstance(name, str) else None
    if not callable(target):
        raise InputError(f"{key}._target_={name} cannot be called. Name a class or a function.")
    given = {name: value for name, value in entry.items() if name not in ("_target_", "_partial_")}
    args, kwargs = call_arguments(given, key, mode)
    return functools.partial(target, *first, *args, **kwargs)


def _argument(value: Any, key: str, mode: _Mode) -> Any:
    return _built(value, key, mode) if mode.recursive else _converted(value, mode)


def _built(value: Any, key: str, mode: _Mode) -> Any:
    if isinstance(value, list):
        return _converted([_built(item, f"{key}[{index}]", mode) for index, item in enumerate(value)], mode)
    if not isinstance(value, Mapping):
        return value
    if value.get("_target_") is None:
        mode = _mode(value, key, mode)
        return _converted({name: _built(item, f"{key}.{name}", mode) for name, item in value.items()}, mode)
    call = _call(value, key, (), mode)
    if _switch(value, "_partial_", False, key):
        return call
    try:
        return call()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{key}._target_={value['_target_']} cannot be built: {redact(str(error))}. Check the keys "
            f"beside it. To pass it on uncalled, add {key}._partial_=true."
        ) from error


def _converted(value: Any, mode: _Mode) -> Any:
    if mode.convert == "none" and isinstance(value, dict | list):
        return OmegaConf.create(escaped(value), flags={"allow_objects": True})
    return value


def _mode(entry: Mapping[str, Any], key: str, inherited: _Mode) -> _Mode:
    convert = entry.get("_convert_", inherited.convert)
    if convert not in _CONVERSIONS:
        raise InputError(f"{key}._convert_={convert} is not allowed: use one of {', '.join(_CONVERSIONS)}.")
    return _Mode(_switch(entry, "_recursive_", inherited.recursive, key), convert)


def _switch(entry: Mapping[str, Any], name: str, default: bool, key: str) -> bool:
    value = entry.get(name, default)
    if not isinstance(value, bool):
        raise InputError(f"{key}.{name}={value} is not allowed: it must be true or false.")
    return value
