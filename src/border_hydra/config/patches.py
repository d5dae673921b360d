"""Merges the top-level `optimizer`, `network`, `actor` and `critic` sections into an agent's config.

The parts are found by their fields' types, so an agent of the user's own needs no code for this.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from border_hydra.config.checks import ADAMW_FIELDS
from border_hydra.config.parse import (
    as_section,
    default_of,
    field_types,
    join,
    parse,
    part_types,
    refuse_unknown,
    same_word,
)
from border_hydra.config.parts import ActorConfig, MultiCriticConfig, NetworkConfig, OptimizerConfig

T = TypeVar("T")

SHARED_SECTIONS: dict[type, str] = {
    OptimizerConfig: "optimizer",
    NetworkConfig: "network",
    ActorConfig: "actor",
    MultiCriticConfig: "critic",
}
_LAYER_FIELDS = ("units", "activation", "layer_norm", "dropout", "batch_renorm", "renorm_warmup")


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two nested dicts. Where both have a value, `over` wins."""
    result = dict(base)
    for name, value in over.items():
        both = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        result[name] = merged(base[name], value) if both else value
    return result


class AgentConfigBuilder:
    """Parses an agent's config, in which each part inherits from the top-level section of its type.

    A part's own fields are a patch: they win over the inherited ones unless they are null. `used` names the
    top-level sections that some part has inherited from.
    """

    def __init__(self, raw: Mapping[str, Any]) -> None:
        self.used: set[str] = set()
        self._sections = {cls: as_section(cls, raw.get(name), name) for cls, name in SHARED_SECTIONS.items()}
        for cls in (OptimizerConfig, NetworkConfig):
            # Parsed alone first, so that a bad value is reported under the key that the user typed.
            section = _without_nulls(cls, self._sections[cls], SHARED_SECTIONS[cls])
            parsed: Any = parse(cls, section, SHARED_SECTIONS[cls])
            self._sections[cls] = {**section, "kind": parsed.kind} if section else {}

    def build(self, cls: type[T], data: Any, key: str, default: Any = None) -> T:
        """Parse `data` as `cls`, merging the top-level sections into each part in it."""
        if isinstance(data, cls):
            return data
        section = as_section(cls, data, key)
        if cls in SHARED_SECTIONS:
            self.used.add(SHARED_SECTIONS[cls])
        if cls is OptimizerConfig or cls is NetworkConfig:
            return parse(cls, self._patched(cls, section, key, default), key)
        section = merged(self._sections.get(cls, {}), section)
        if cls in SHARED_SECTIONS and not data:
            key = SHARED_SECTIONS[cls]
        section = {**_non_default_fields(default), **section}
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            hint = field_types(cls).get(field.name)  # type: ignore[arg-type]
            part = part_types(cls).get(field.name)  # type: ignore[arg-type]
            optional = part is not hint and cls is not MultiCriticConfig  # a critic needs its q_config
            if part is None or (optional and section.get(field.name) is None):
                continue
            inner = getattr(default, field.name) if default is not None else default_of(field)
            inner_key = join(key, field.name)
            if field.metadata.get("on_features"):
                section[field.name] = self._head(section.get(field.name), inner_key)
            else:
                section[field.name] = self.build(part, section.get(field.name), inner_key, inner)
        return parse(cls, section, key)

    def _patched(self, cls: type, section: dict[str, Any], key: str, default: Any) -> dict[str, Any]:
        """Merge an optimizer's or network's own fields over those that it inherits."""
        patch = _without_nulls(cls, section, key)
        base = self._sections[cls] or _non_default_fields(default)
        dropped: tuple[str, ...] = ()
        if "kind" in patch or "_target_" in patch:
            dropped += ("_target_", "kwargs")
        if cls is OptimizerConfig and ("_target_" in patch or same_word(patch.get("kind"), "adam")):
            dropped += ADAMW_FIELDS
        return merged({name: value for name, value in base.items() if name not in dropped}, patch)

    def _head(self, data: Any, key: str) -> NetworkConfig:
        """Parse a network that takes features. It inherits the layers' shape, but no CNN or user's class."""
        base = {name: value for name, value in self._sections[NetworkConfig].items() if name in _LAYER_FIELDS}
        patch = _without_nulls(NetworkConfig, as_section(NetworkConfig, data, key), key)
        return parse(NetworkConfig, {**base, **patch}, key)


def _without_nulls(cls: type, section: dict[str, Any], key: str) -> dict[str, Any]:
    refuse_unknown(section, field_types(cls), key, ())
    return {name: value for name, value in section.items() if value is not None}


def _non_default_fields(default: Any) -> dict[str, Any]:
    """Return the plain fields in which a part's default differs from its class's, such as a critic's Adam."""
    if default is None:
        return {}
    return {
        field.name: getattr(default, field.name)
        for field in dataclasses.fields(default)
        if getattr(default, field.name) != default_of(field)
        and not dataclasses.is_dataclass(getattr(default, field.name))
    }
