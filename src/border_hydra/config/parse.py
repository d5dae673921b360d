"""Turns plain data into the schema's dataclasses, and refuses what does not fit."""

import dataclasses
import functools
import math
import reprlib
import types
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from border_hydra.config.checks import check_fields
from border_hydra.config.secrets import Reference, reveal
from border_hydra.config.values import BORDER_NEVER, Never, Range
from border_hydra.errors import InputError, did_you_mean

T = TypeVar("T")

_UNIONS = (Union, types.UnionType)
_LARGEST_INT = 2**63 - 1
_BOOL_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SB3_NAMES = {
    "learning_rate": "optimizer.lr",
    "total_timesteps": "trainer.max_env_steps",
    "n_steps": "trainer.opt_interval to n_steps × env.n_envs (PPO), or buffer.n_step (the others)",
    "train_freq": "trainer.opt_interval",
    "gradient_steps": "agent.n_updates_per_opt",
    "learning_starts": "trainer.warmup_period",
    "buffer_size": "buffer.capacity",
    "net_arch": "network.units",
    "lstm_hidden_size": "network.memory=lstm and network.memory_size",
}


class _Mismatch(Exception):
    """A value does not fit a type. `parse_value`, which knows the key, turns this into a message."""


def parse(cls: type[T], data: Any, key: str = "") -> T:
    """Build `cls` from a dict. `key` is where the dict sits in the config, for messages."""
    if isinstance(data, cls):
        return data
    hints = field_types(cls)  # type: ignore[arg-type]
    data = as_section(cls, data, key)
    refuse_unknown(data, hints, key, dotted_keys(cls, key))  # type: ignore[arg-type]
    values = {name: parse_value(hints[name], value, join(key, name)) for name, value in data.items()}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if required and field.init and field.name not in values:
            raise InputError(
                f"{join(key, field.name)} is not set. Give it {describe_type(hints[field.name])}."
            )
    config = cls(**values)
    check_fields(config, values.keys(), key)
    return config


def as_section(cls: type, data: Any, key: str) -> dict[str, Any]:
    """Return `data` as a new dict of the fields of `cls`. Null is empty, and a bare word sets `kind`."""
    if data is None:
        return {}
    if isinstance(data, str) and "kind" in field_types(cls):
        return {"kind": data}
    if not isinstance(data, Mapping):
        example = join(key, next(iter(field_types(cls)), "KEY"))
        raise InputError(
            f"{key or 'The config'} is a section, not {_show(data)}. Set its keys, as in {example}."
        )
    return dict(data)


def refuse_unknown(data: Mapping[Any, Any], known: Iterable[str], key: str, nearby: Iterable[str]) -> None:
    """Raise `InputError` for a key that is not `known`. `nearby` are dotted keys to suggest in its place."""
    names = list(known)
    for name in data:
        if name in names:
            continue
        same = [other for other in nearby if other.endswith(f".{name}")]
        if name == "gamma" and "discount_factor" in names:
            same = [join(key, "discount_factor")]
        close = did_you_mean(str(name), names).replace("mean ", f"mean {join(key, '')}")
        hint = f" Did you mean {min(same, key=len)}?" if same else close
        if name in _SB3_NAMES:
            hint = f" For Stable-Baselines3's {name}, set {_SB3_NAMES[name]}."
        listing = f" The keys {f'under {key}' if key else 'at the top'} are: {', '.join(names)}."
        raise InputError(f"Unknown key {join(key, name)}.{hint or listing}")


@functools.cache
def field_types(cls: type) -> dict[str, Any]:
    """Return the type hint of each of a dataclass's arguments."""
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def section_type(hint: Any) -> type | None:
    """Return the dataclass in a type hint such as `X` or `X | None`, or None if it has none."""
    options = get_args(hint) if _is_union(hint) else (hint,)
    return next((o for o in options if isinstance(o, type) and dataclasses.is_dataclass(o)), None)


def default_of(field: dataclasses.Field[Any]) -> Any:
    """Return a field's default, or None if it has none."""
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return None if field.default is dataclasses.MISSING else field.default


@functools.cache
def part_types(cls: type) -> dict[str, type | None]:
    """Return the `section_type` of each of a dataclass's fields."""
    return {name: section_type(hint) for name, hint in field_types(cls).items()}


@functools.cache
def dotted_keys(cls: type, key: str) -> tuple[str, ...]:
    """List the dotted keys of a dataclass that sits at `key`, with those of the sections in it."""
    keys = []
    for name, section in part_types(cls).items():
        keys.append(join(key, name))
        if section is not None and section is not cls:
            keys += dotted_keys(section, join(key, name))
    return tuple(keys)


def join(key: str, name: Any) -> str:
    """Append a name to a dotted key, which may be empty."""
    return f"{key}.{name}" if key else str(name)


def same_word(a: Any, b: Any) -> bool:
    """Compare words ignoring case and underscores, since Border writes `SmoothL1` for `smooth_l1`."""
    return str(a).replace("_", "").lower() == str(b).replace("_", "").lower()


def parse_value(hint: Any, value: Any, key: str) -> Any:
    """Convert the value at `key` to the type `hint`, or raise `InputError`."""
    try:
        return _convert(hint, value, key)
    except _Mismatch:
        near = did_you_mean(value, _words(hint)) if isinstance(value, str) else ""
        raise InputError(
            f"{key}={_show(value)} is not allowed: it must be {describe_type(hint)}.{near}"
        ) from None


def _convert(hint: Any, value: Any, key: str) -> Any:
    if hint in (bool, int, float, str):
        return _scalar(hint, value)
    origin, args = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        return _bounded(args[0], args[1:], value, key)
    if origin in _UNIONS:
        if value is None and type(None) in args:
            return None
        for option in args:
            try:
                return _convert(option, value, key)
            except _Mismatch:
                continue
        raise _Mismatch
    if origin is Literal:
        return _choose({word: word for word in args}, reveal(value))
    if origin in (tuple, list, Sequence):
        return _sequence(origin, args, value, key)
    if origin in (dict, Mapping):
        if not isinstance(value, Mapping | None):
            raise _Mismatch
        return {k: parse_value(args[1] if args else Any, v, join(key, k)) for k, v in (value or {}).items()}
    if section_type(hint) is not None:
        return parse(hint, value, key)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _choose(hint.__members__, reveal(value))
    return _scalar(hint, value)


def _bounded(hint: Any, marks: tuple[Any, ...], value: Any, key: str) -> Any:
    if Never() in marks and _means_never(value):
        return None
    number = _convert(hint, value, key)
    if Never() in marks and number == 0:  # given as text, as an environment variable is
        return None
    for bound in marks:
        if isinstance(bound, Range):
            above = number > bound.low if bound.low_open else number >= bound.low
            below = number < bound.high if bound.high_open else number <= bound.high
            if not (above and below):
                raise _Mismatch
    return number


def _means_never(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in ("never", "none", "off", "no")
    return value is None or value in (0, BORDER_NEVER, float(BORDER_NEVER))


def _choose(options: Mapping[Any, Any], value: Any) -> Any:
    # Null spells "None", so it also selects a variant of that name.
    for word, option in options.items():
        if same_word(word, value):
            return option
    raise _Mismatch


def _sequence(origin: Any, args: tuple[Any, ...], value: Any, key: str) -> Any:
    items = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
    fixed = origin is tuple and bool(args) and args[-1] is not Ellipsis
    if fixed and len(items) != len(args):
        raise _Mismatch
    hints = args if fixed else [args[0] if args else Any] * len(items)
    parsed = [parse_value(hints[i], item, f"{key}[{i}]") for i, item in enumerate(items)]
    return parsed if origin is list else tuple(parsed)


def _scalar(hint: Any, value: Any) -> Any:
    if hint is str and isinstance(value, Reference):
        return value
    if hint is bool:
        word = {"1": "true", "0": "false"}.get(str(value), str(value).lower())
        if word not in _BOOL_WORDS:
            raise _Mismatch
        return _BOOL_WORDS[word]
    if hint in (int, float, str, Path):
        if isinstance(value, bool) or not isinstance(value, int | float | str | Path):
            raise _Mismatch
        return _number(hint, reveal(value)) if hint in (int, float) else hint(str(value))
    if hint is type(None):
        raise _Mismatch
    return value


def _number(hint: type, value: Any) -> int | float:
    """Convert to a finite int or float. An int may be written 1e5 or 1000.0, as people and sweepers do."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise _Mismatch from None
    if not math.isfinite(number):
        raise _Mismatch
    if hint is float:
        return number
    whole = value if isinstance(value, int) else int(number)
    if not number.is_integer() or abs(whole) > _LARGEST_INT:
        raise _Mismatch
    return whole


def _is_union(hint: Any) -> bool:
    return get_origin(hint) in _UNIONS


def _words(hint: Any) -> list[str]:
    """List the words that a `Literal` or an `Enum` allows."""
    if _is_union(hint):
        return [word for option in get_args(hint) for word in _words(option)]
    if isinstance(hint, type) and issubclass(hint, Enum):
        return list(hint.__members__)
    return [str(word) for word in get_args(hint)] if get_origin(hint) is Literal else []


def describe_type(hint: Any) -> str:
    """Say in words which values a type hint allows."""
    origin, args = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        if Never() in args:
            return "a whole number of at least 1, or null for never"
        return " ".join([describe_type(args[0]), *(_describe_range(r) for r in args if isinstance(r, Range))])
    if _is_union(hint):
        return ", or ".join(describe_type(option) for option in args)
    if words := _words(hint):
        return f"one of {', '.join(words)}" if len(words) > 1 else words[0]
    if origin is tuple and args and args[-1] is not Ellipsis:
        return f"a list of {len(args)} values"
    if origin in (tuple, list, Sequence):
        return "a list"
    names = {int: "a whole number", float: "a finite number", bool: "true or false", type(None): "null"}
    return {**names, str: "text", Path: "a path"}.get(origin, "a section of keys and values")


def _describe_range(bound: Range) -> str:
    low = f"{'above' if bound.low_open else 'of at least'} {bound.low:g}"
    high = f"{'below' if bound.high_open else 'at most'} {bound.high:g}"
    return " and ".join(text for text, end in ((low, bound.low), (high, bound.high)) if math.isfinite(end))


def _show(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return value if isinstance(value, str) and 0 < len(value) < 200 else reprlib.repr(value)
