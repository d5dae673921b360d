"""Finding the config keys that make runs different experiments, and describing runs by those keys."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from border_hydra.config.schema import affects_learning
from border_hydra.console import printable

Settings = dict[str, Any]  # by dotted key

TASK_KEYS = ("env.id", "dataset.source")
SEED_KEYS = ("seed", "buffer.seed")
_AS_TYPED = {"agent.kind": "agent", "optimizer.kind": "optimizer", "network.kind": "network"}
_AGENT_NAMES = {"td3_bc": "TD3+BC", "crossq": "CrossQ", "rebrac": "ReBRAC"}  # the others are in capitals
_BUDGETS = ("max_opts", "max_env_steps", "schedule_opts")
_LISTED = 12


def settings_of(config: Settings) -> Settings:
    """Return the keys of a config that affect learning, other than the task and the seeds."""
    apart = (*TASK_KEYS, *SEED_KEYS)
    return {
        key: "sync" if (key, value) == ("env.vector", "subprocess") else value  # they give the same steps
        for key, value in config.items()
        if key not in apart and affects_learning(key)
    }


def identity(settings: Settings) -> str:
    """Return text that is equal for equal settings. A null counts as a key that is left out."""
    return json.dumps({key: value for key, value in settings.items() if value is not None}, sort_keys=True)


def task_of(config: Settings) -> str:
    """Name a run's task in full: its environment, its dataset, or both."""
    env, source = (config.get(key) for key in TASK_KEYS)
    if source is None:
        return show_value(env)
    return f"dataset {show_value(source)}" + ("" if env is None else f" in {show_value(env)}")


def short_task(config: Settings) -> str:
    """Name a run's task briefly: its environment's id, or its dataset's file names."""
    env, source = (config.get(key) for key in TASK_KEYS)
    if source is None:
        return printable(str(env))
    return printable(
        " + ".join(PurePath(str(s)).name for s in (source if isinstance(source, list) else [source]))
    )


def task_titles(configs: Iterable[Settings]) -> dict[str, str]:
    """Map each full task name to its short one, unless another task has the same short name."""
    short = {task_of(config): short_task(config) for config in configs}
    counts = Counter(short.values())
    return {task: title if counts[title] == 1 else task for task, title in short.items()}


def agent_name(config: Settings) -> str:
    if target := config.get("agent._target_"):
        return str(target).replace(":", ".").rpartition(".")[2]
    kind = str(config.get("agent.kind"))
    return _AGENT_NAMES.get(kind, kind.upper())


def is_budget(key: str) -> bool:
    """Tell whether a key sets how long a run trains, or a schedule's length, which follows from that."""
    return key.rpartition(".")[2] in _BUDGETS


def listed(texts: Sequence[str]) -> str:
    """Join texts with commas for a message, shortening a long list."""
    return ", ".join(texts[:_LISTED]) + (f" and {len(texts) - _LISTED} more" if len(texts) > _LISTED else "")


def differences_by_ranking(rankings: Sequence[Sequence[Settings]]) -> list[list[Settings]]:
    """Find the `differences` within each ranking, plus the kinds and tasks that tell rankings apart."""
    broad = [
        {key: value for key, value in group.items() if _is_kind(key) or key in TASK_KEYS}
        for groups in rankings
        for group in groups
    ]
    between = iter(differences(broad))
    return [[_in_order(next(between) | own) for own in differences(groups)] for groups in rankings]


def _in_order(settings: Settings) -> Settings:
    return {key: settings[key] for key in sorted(settings, key=lambda key: (not _is_kind(key), key))}


def differences(groups: Sequence[Settings]) -> list[Settings]:
    """Return each group's values of the keys that tell the groups apart.

    A key that only comes with a kind, as `weight_decay` does with AdamW, is left out: the kind says enough.
    """
    keys = {key for group in groups for key in group}
    kind_keys = [key for key in keys if _is_kind(key)]
    kinds = [repr([group.get(key) for key in kind_keys]) for group in groups]
    result: list[Settings] = [{} for _ in groups]
    for key in keys:
        if len({repr(group.get(key)) for group in groups}) == 1:
            continue
        presence = {(kind, key in group) for kind, group in zip(kinds, groups, strict=True)}
        comes_with_kind = not _is_kind(key) and len(presence) == len(set(kinds))
        if comes_with_kind and len({repr(group[key]) for group in groups if key in group}) == 1:
            continue
        for group, own in zip(groups, result, strict=True):
            if (key in group or not comes_with_kind) and (key != "agent._target_" or group.get(key)):
                own[key] = group.get(key)
    return list(map(_in_order, result))


def show_settings(settings: Settings) -> str:
    return " ".join(f"{show_key(key)}={show_value(value)}" for key, value in settings.items())


def short_label(settings: Settings) -> str:
    """Format settings for a figure: without the task, and with floats rounded to four digits."""
    return show_settings(
        {
            key: float(f"{value:.4g}") if isinstance(value, float) else value
            for key, value in settings.items()
            if key not in TASK_KEYS
        }
    )


def full_key(typed: str) -> str:
    """Expand a config group's name, such as `agent`, to the key that holds its choice, `agent.kind`."""
    return next((key for key, short in _AS_TYPED.items() if short == typed), typed)


def show_key(key: str) -> str:
    return _AS_TYPED.get(key) or printable(key)


def show_value(value: Any) -> str:
    """Format a config value. Text is quoted only where it could be taken for something else."""
    if isinstance(value, str) and value and value.isprintable() and " " not in value:
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            return value
    return printable(json.dumps(value, separators=(",", ":"), ensure_ascii=False))


def _is_kind(key: str) -> bool:
    return key in _AS_TYPED or key == "agent._target_"
