"""Looks up a config key's default and its marks, the field metadata that `values.py` defines."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from border_hydra.config.agents import REGISTRY
from border_hydra.config.checks import ADAMW_FIELDS
from border_hydra.config.parse import default_of, dotted_keys, join, part_types, same_word
from border_hydra.config.parts import NetworkConfig, OptimizerConfig
from border_hydra.config.patches import SHARED_SECTIONS
from border_hydra.config.run import AgentConfig, RunConfig
from border_hydra.config.values import UNLEARNED


def marks(key: str) -> dict[str, Any]:
    """Return the marks of a dotted key's field and of the sections above it."""
    names, table = key.split("."), marked_keys()
    above = (table.get(".".join(names[: count + 1]), {}) for count in range(len(names)))
    return {mark: value for own in above for mark, value in own.items()}


@functools.cache
def affects_learning(key: str) -> bool:
    """Return whether a dotted key can change what a run learns."""
    found = marks(key)
    return not found.get("unlearned") or any(name in found.get("learned", ()) for name in key.split("."))


@functools.cache
def marked_keys() -> dict[str, Mapping[str, Any]]:
    """Return every dotted key whose own field has marks, with those marks."""
    agents = [pair for entry in REGISTRY.values() for pair in _marked(entry.config, "agent")]
    shared = [pair for cls, name in SHARED_SECTIONS.items() for pair in _marked(cls, name)]
    # `vars` has no field: what it changes shows in the keys that refer to it.
    return dict([*_marked(RunConfig, ""), *agents, *shared, ("vars", UNLEARNED)])


@functools.cache
def all_keys() -> frozenset[str]:
    """Return the dotted keys of the built-in schema, but none within open sections such as `env.kwargs`."""
    sections = [
        (RunConfig, ""),
        *SHARED_SECTIONS.items(),
        *((entry.config, "agent") for entry in REGISTRY.values()),
    ]
    return frozenset({"agent.kind"}.union(*(dotted_keys(cls, name) for cls, name in sections)))


def with_defaults(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy with defaults for the missing keys, so that configs from different releases compare."""
    result = _filled(RunConfig, {"vars": {}, **raw})
    for cls, name in SHARED_SECTIONS.items():
        if isinstance(raw.get(name), Mapping) and raw[name]:
            result[name] = _filled(cls, raw[name])
    agent = raw.get("agent")
    if isinstance(agent, Mapping) and not agent.get("_target_") and str(agent.get("kind")) in REGISTRY:
        result["agent"] = _filled(REGISTRY[agent["kind"]].config, agent)
    return result


def _marked(cls: type, key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for field in dataclasses.fields(cls):
        if field.metadata:
            yield join(key, field.name), field.metadata
        if (part := part_types(cls).get(field.name)) is not None:
            yield from _marked(part, join(key, field.name))


def _filled(cls: type, section: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(section)
    is_adamw = same_word(section.get("kind", "adamw"), "adamw") and not section.get("_target_")
    for field in dataclasses.fields(cls):
        name, default = field.name, default_of(field)
        part, value = part_types(cls).get(name), section.get(name)
        if part is None:
            if cls is not OptimizerConfig or is_adamw or name not in ADAMW_FIELDS:
                result.setdefault(name, list(default) if isinstance(default, tuple) else default)
        elif part in (OptimizerConfig, NetworkConfig) or (part in SHARED_SECTIONS and value is None):
            continue  # what a patch leaves out is inherited
        elif isinstance(value, Mapping) or (value is None and default is not None):
            result[name] = _filled(part, value or {})
    return result


def with_own_defaults(raw: dict[str, Any], agent: AgentConfig) -> dict[str, Any]:
    """Write out the fields that a config class of the user's own adds, as its defaults may change later."""
    return raw | {"agent": _own_fields(agent, raw["agent"])}


def _own_fields(part: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    ours = (cls for cls in type(part).__mro__ if cls.__module__.startswith("border_hydra."))
    built_in, written = getattr(next(ours, None), "__dataclass_fields__", ()), dict(given)
    for name in (field.name for field in dataclasses.fields(part) if field.name not in built_in):
        value = getattr(part, name)
        if dataclasses.is_dataclass(value):
            inner = given.get(name) or {}
            if isinstance(inner, dict) and (own := _own_fields(value, inner)):
                written[name] = own
        elif name not in given:
            with suppress(TypeError):  # it is no plain data
                written[name] = json.loads(json.dumps(value))
    return written
