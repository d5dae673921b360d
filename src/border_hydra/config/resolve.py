"""Turns a composed config into a checked `RunConfig`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from border_hydra.config.agents import REGISTRY
from border_hydra.config.budget import fit_schedules, parse_trainer
from border_hydra.config.checks import check_trainable
from border_hydra.config.parse import dotted_keys, field_types, parse, part_types, refuse_unknown
from border_hydra.config.patches import SHARED_SECTIONS, AgentConfigBuilder
from border_hydra.config.run import AgentConfig, EnvConfig, RunConfig, ScheduleConfig
from border_hydra.config.secrets import mark_references
from border_hydra.config.trust import locate
from border_hydra.config.variants import variant_envs
from border_hydra.errors import InputError, did_you_mean


def resolve(raw: Mapping[str, Any], *, training: bool = True, env: EnvConfig | None = None) -> RunConfig:
    """Parse and check a config, merge its shared sections into the agent, and fill in what is null.

    `training=False` is for opening a run's weights: the config then needs no budget, dataset or environment.
    An `env` takes the place of that section.
    """
    if not isinstance(raw, Mapping):
        raise InputError(f"A config is a mapping of keys to values, not {type(raw).__name__}.")
    if isinstance(raw.get("variables"), Mapping):
        raw = mark_references(dict(raw), raw["variables"])
    raw = raw if env is None else {**raw, "env": env}
    agent = raw.get("agent")
    if not isinstance(agent, Mapping):
        raise InputError(f"The config has no agent section. Choose one with agent={'|'.join(REGISTRY)}.")
    cls, target = _agent_class(agent)
    fields = {name: value for name, value in agent.items() if name not in ("kind", "_target_")}
    _refuse_misplaced(raw, fields, cls)

    shared = AgentConfigBuilder(raw)
    agent_config = shared.build(cls, fields, "agent")
    for name in ("actor", "critic"):
        if raw.get(name) and name not in shared.used:
            raise InputError(f"agent={target or cls.kind} has no {name}. Remove the {name} settings.")

    if not isinstance(raw.get("vars"), Mapping | None):
        raise InputError(f"vars is a section, not {raw['vars']}. Set its keys, as in vars.width=64.")
    # `vars` is only for interpolation, which has been done.
    rest = {name: value for name, value in raw.items() if name not in (*SHARED_SECTIONS.values(), "vars")}
    rest |= {"callbacks": enabled_callbacks(raw), "trainer": parse_trainer(raw)}
    rest["schedules"] = dict(_schedules_by_key(raw.get("schedules"), ()))
    config = parse(RunConfig, {**rest, "agent": agent_config, "agent_target": target})
    config = fit_schedules(replace(config, agent=config.agent.with_run_defaults(config)))
    if training:
        check_trainable(config)
        variant_envs(config)
    return config


def enabled_callbacks(raw: Mapping[str, Any]) -> Any:
    """Return the `callbacks` section without its null entries, which switch off a preset's callbacks."""
    section = raw.get("callbacks")
    if not isinstance(section, Mapping | None):
        return section  # for `parse` to refuse
    return {name: entry for name, entry in (section or {}).items() if entry is not None}


def _schedules_by_key(section: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each schedule with its scalar's dotted key. A null one is switched off."""
    if section is None:
        return
    if not isinstance(section, Mapping):
        example = ".".join(("schedules", *(path or ("agent", "gamma"))))
        raise InputError(f"{section} is no schedule. Give the value to end at, as in {example}.to=0.5.")
    if path and any(not isinstance(section.get(name, {}), Mapping) for name in field_types(ScheduleConfig)):
        key = ".".join(path)
        if (section.get("to") is None) == (section.get("start") is None):
            raise InputError(
                f"schedules.{key} takes either `to` or `start`, since {key} is its other end. "
                "Give one and set the other, which may be a preset's, to null, "
                f"or drop the schedule with schedules.{key}=null."
            )
        yield key, section
        return
    for name, part in section.items():
        yield from _schedules_by_key(part, (*path, str(name)))


def _agent_class(agent: Mapping[str, Any]) -> tuple[type[AgentConfig], str | None]:
    """Return the agent's config class, and its `_target_` if it is the user's own."""
    target = agent.get("_target_")
    if target is not None:
        cls = getattr(locate(str(target), "agent._target_"), "config_class", None)
        if not (isinstance(cls, type) and issubclass(cls, AgentConfig)):
            raise InputError(
                f"agent._target_={target} is not an agent. Subclass border_hydra.agents.core.base.Agent."
            )
        return cls, str(target)
    kind = str(agent.get("kind")).lower()
    if kind not in REGISTRY:
        raise InputError(
            f"agent.kind={agent.get('kind')} is not one of {', '.join(REGISTRY)}, and agent._target_ "
            f"names no class of your own.{did_you_mean(kind, REGISTRY)}"
        )
    return REGISTRY[kind].config, None


def _refuse_misplaced(raw: Mapping[str, Any], agent: Mapping[str, Any], cls: type[AgentConfig]) -> None:
    """Catch unknown keys while the whole config is in view, so that `lr` can point to `optimizer.lr`."""
    sections: dict[str, type | None] = {name: part for part, name in SHARED_SECTIONS.items()}
    sections |= part_types(RunConfig)
    del sections["agent_target"]
    sections |= {"agent": cls, "vars": None}
    present = {name: part for name, part in sections.items() if name in raw and part is not None}
    nearby = [key for name, part in present.items() for key in dotted_keys(part, name)]
    refuse_unknown(raw, sections, "", nearby)
    for name, part in sections.items():
        data = agent if name == "agent" else raw.get(name)
        if part is not None and isinstance(data, Mapping):
            refuse_unknown(data, field_types(part), name, nearby)
