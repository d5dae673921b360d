"""Writes the manual's reference from the schema, conf/, the commands' parsers and the docstrings.

A key, option or public name with no description raises `LookupError`, which fails the site's build.
"""

import argparse
import dataclasses
import functools
import importlib
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import griffe
from omegaconf import OmegaConf

from border_hydra.commands.help import COMMANDS, help_text
from border_hydra.config.agents import REGISTRY, SequenceConfig
from border_hydra.config.compose.composer import compose
from border_hydra.config.compose.folders import CONF_DIR, group_options
from border_hydra.config.parse import default_of, describe_type, field_types, join, part_types
from border_hydra.config.patches import SHARED_SECTIONS
from border_hydra.config.population import PbtSettings
from border_hydra.config.run import RunConfig, ScheduleConfig
from border_hydra.config.schema import marks
from border_hydra.sweeps.folder import StudySettings
from border_hydra.sweeps.launch.packing import PackSettings

# Hydra's plugins, by heading: their settings, their key and their file in conf/.
PLUGINS = {
    "Packed launcher": (PackSettings, "hydra.launcher", "hydra/launcher/packed.yaml"),
    "Optuna sweeper": (StudySettings, "hydra.sweeper", "hydra/sweeper/optuna.yaml"),
    "PBT sweeper": (PbtSettings, "hydra.sweeper", "hydra/sweeper/pbt.yaml"),
}
# The fields that hold a key of another name. Those with None are written from a top-level section.
KEYS = {"agent_target": "agent._target_", "space": "params", "actor_config": None, "critic_config": None}
# The public names, by heading. A package stands for the names in its `__all__`.
PUBLIC = {
    "Training and loading": [""],
    "What they return": [
        "agents.core.policy.Policy",
        "jobs.result.RunResult",
        "jobs.build.BuiltRun",
        "report.frames.Results",
    ],
    "Writing an agent": ["agents", "config.run.AgentConfig", "config.values", "envs.spaces.Spaces"],
    "Networks and wrappers": ["networks", "envs.wrappers.KeepEntries"],
    "Border's files": ["interop.border_yaml.load_config", "interop.border_yaml.save_config"],
}

Values = dict[str, Any]  # by dotted key


@functools.cache
def _package() -> griffe.Object | griffe.Alias:
    return griffe.load("border_hydra")


def docstring(path: str) -> str:
    """Return the docstring at a dotted path, which may be an attribute's, or "" if there is none."""
    found = _package()[path.removeprefix("border_hydra.")].docstring
    return str(found.value) if found else ""


def described(text: str | None, what: str) -> str:
    if not text:
        raise LookupError(f"{what} has no description. Give it a docstring, or `help` if it is an option.")
    return text


def meaning(cls: type, name: str) -> str:
    """Return a field's docstring, from the nearest of the classes that declare it to have one."""
    owners = [base for base in cls.__mro__ if name in inspect.get_annotations(base)]
    texts = (docstring(f"{base.__module__}.{base.__name__}.{name}") for base in owners)
    return described(next(filter(None, texts), None), f"{cls.__name__}.{name}")


def flat(section: Any, key: str = "") -> Values:
    if not isinstance(section, dict) or not section:
        return {key: section}
    return {k: v for name, value in section.items() for k, v in flat(value, join(key, name)).items()}


def code(value: Any) -> str:
    return "`" + json.dumps(value, separators=(",", ":")).replace('"', "") + "`"


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(c.split()).replace("|", "&#124;") for c in r) + " |" for r in lines
    )


def key_rows(cls: type, at: str, values: Values, deep: bool = True) -> Iterator[tuple[str, str, str]]:
    """Yield the key, default and meaning of each field. Without `deep`, leave out the sections."""
    for field in dataclasses.fields(cls):
        name, part = KEYS.get(field.name, field.name), part_types(cls)[field.name]
        if name is None or (part and not deep):
            continue
        if name in inspect.get_annotations(SequenceConfig) and not getattr(cls, "recurrent", True):
            continue  # it inherits them, but takes no memory
        key = join(at, name)
        if part and part not in SHARED_SECTIONS:
            yield from key_rows(part, key, values)
        elif part:
            link = f"[`{SHARED_SECTIONS[part]}`](keys.md#{SHARED_SECTIONS[part]})"
            own = [
                code(k[len(key) + 1 :]) + ": " + code(v)
                for k, v in values.items()
                if k.startswith(f"{key}.") and v is not None
            ]
            yield (
                f"`{key}`",
                ", ".join(own),
                f"{meaning(cls, field.name)} <br><small>A patch of {link}.</small>",
            )
        else:
            allowed = describe_type(field_types(cls)[field.name])
            yield (
                f"`{key}`" + "&nbsp;↻" * bool(marks(key).get("resumable")),
                code(values.get(key, default_of(field))),
                f"{meaning(cls, field.name)} <br><small>{allowed[0].upper()}{allowed[1:]}.</small>",
            )


def section(heading: str, cls: type, at: str, values: Values, deep: bool = True) -> str:
    about = described(docstring(f"{cls.__module__}.{cls.__name__}"), cls.__name__)
    return f"## {heading}\n\n{about}\n\n" + table(
        ("key", "default", "meaning"), key_rows(cls, at, values, deep)
    )


@functools.cache
def defaults(*overrides: str) -> Values:
    """Return what conf/ composes before any agent's file. An unset `env.id` stays null."""
    raw = compose(["~agent", "actor=mlp2", "critic=multi", *overrides])
    return flat(raw) | {"env.id": None}


def keys_page() -> str:
    values = defaults("buffer=her") | defaults("buffer=prioritized") | defaults()
    sections = {name: cls for name, cls in part_types(RunConfig).items() if cls and name != "agent"}
    sections |= {name: cls for cls, name in SHARED_SECTIONS.items()}
    parts = [section("Top level", RunConfig, "", values, deep=False)]
    parts += [section(name, cls, name, values) for name, cls in sections.items()]
    parts.append(section("schedules", ScheduleConfig, "schedules.KEY", {}))
    for heading, (cls, key, file) in PLUGINS.items():
        parts.append(
            section(heading, cls, key, flat(OmegaConf.to_container(OmegaConf.load(CONF_DIR / file)), key))
        )
    return "\n\n".join(parts)


def agents_page() -> str:
    composed = {name: flat(compose([f"agent={name}"])) for name in group_options()["agent"]}
    parts = []
    for name, values in composed.items():
        kind = values["agent.kind"]
        entry, base = REGISTRY[kind], defaults() if kind == name else composed[kind]
        if kind == name:
            classes = ", or with discrete actions ".join(map(code, filter(None, entry[1:])))
            parts += [section(name, entry.config, "agent", values), f"Its class is {classes}."]
        else:
            lines = (CONF_DIR / "agent" / f"{name}.yaml").read_text("utf-8").splitlines()[1:]
            comment = " ".join(line[2:] for line in lines if line.startswith("# "))
            parts += [f"## {name}", f"{described(comment, name)} It has the keys of [`{kind}`](#{kind})."]
        listed = ("env.id", *(["agent."] if kind == name else []))
        changed = [k for k, v in values.items() if v != base.get(k) and not k.startswith(listed)]
        parts.append("It sets " + ", ".join(f"`{key}={code(values[key])[1:]}" for key in changed) + ".")
    return "\n\n".join(parts)


def option_rows(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    for action in parser._actions:  # argparse has no public list of them
        if action.dest != "help":
            shown = action.metavar or " or ".join(action.choices or ())
            names = " ".join(
                [", ".join(action.option_strings), *([shown] if isinstance(shown, str) else shown)]
            )
            yield f"`{names.strip()}`", described(action.help, f"{parser.prog} {action.dest}") % {}


def commands_page() -> str:
    parts = ["## Training", f"```text\n{help_text()}\n```"]
    for name in COMMANDS:
        parser = importlib.import_module(
            f"border_hydra.commands.{name}{'_' * (name == 'import')}"
        ).build_parser()
        usage = parser.format_usage().removeprefix("usage: ").replace("\n       ", "\n")
        parts += [f"## {name}", f"```text\n{usage}```", described(parser.description, name)]
        parts += [table(("argument", "meaning"), option_rows(parser)), parser.epilog or ""]
    return "\n\n".join(parts)


def python_page() -> str:
    parts = []
    for heading, entries in PUBLIC.items():
        parts.append(f"## {heading}")
        for entry in entries:
            found = _package()[entry] if entry else _package()
            path = f"border_hydra.{entry}".rstrip(".")
            names = (
                [f"{path}.{name}" for name in found.exports] if found.is_module and found.exports else [path]
            )
            parts += [f"::: {name}" for name in names if described(docstring(name), name)]
    return "\n\n".join(parts)


PAGES: dict[str, Callable[[], str]] = {
    "keys": keys_page,
    "agents": agents_page,
    "commands": commands_page,
    "python": python_page,
}
