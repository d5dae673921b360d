"""Applying the `--where` and `--reference` options of `border-hydra report` to the runs."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from border_hydra.config.compose.overrides import normalize_overrides, parse_override
from border_hydra.errors import InputError, did_you_mean
from border_hydra.report import labels
from border_hydra.report.runs import Run, canonical


def where(runs: Sequence[Run], conditions: Sequence[str]) -> list[Run]:
    """Keep the runs that meet every condition, each of the form KEY=VALUES or KEY!=VALUES."""
    kept = list(runs)
    for condition in conditions:
        head, equals, text = condition.partition("=")
        key, wanted = head.removesuffix("!"), not head.endswith("!")
        if not equals:
            raise InputError(f"--where {condition} has no value. Write KEY=VALUE, KEY=A,B or KEY!=VALUE.")
        known = {"name", "task", *(labels.show_key(each) for run in runs for each in run.config)}
        if key not in known and not any(key in run.config for run in runs):
            raise InputError(f"--where {condition}: no run has the key {key}.{did_you_mean(key, known)}")
        present = {labels.show_value(value): value for run in runs for value in _values_of(run, key)}
        values = [text] if text in present.values() else _parsed(key, text)
        values = [_unrounded(value, present.values()) for value in values]
        if missing := [value for value in values if value not in present.values()]:
            raise InputError(
                f"--where {condition}: no run has {missing[0]}. They have {labels.listed(list(present))}."
            )
        kept = [run for run in kept if any(value in values for value in _values_of(run, key)) == wanted]
    if not kept:
        raise InputError(f"No run meets all of --where {', '.join(conditions)}.")
    return kept


def with_references(runs: Sequence[Run], references: Sequence[Sequence[str]]) -> list[Run]:
    """Normalise runs' scores. Each of `references` is a task and the returns that count as 0 and 100."""
    tasks = [labels.task_of(run.config) for run in runs]
    titles = labels.task_titles(run.config for run in runs)
    scores: dict[str, tuple[float, float]] = {}
    for name, *texts in references:
        try:
            low, high = map(float, texts)
        except ValueError:
            low = high = math.nan
        if not (math.isfinite(high - low) and low < high):
            raise InputError(f"--reference {name} {' '.join(texts)} needs two numbers, the lower one first.")
        if not (meant := [task for task, title in titles.items() if name in (task, title)]):
            raise InputError(f"--reference {name}: the tasks are {labels.listed(list(titles.values()))}.")
        scores |= dict.fromkeys(meant, (low, high))
    return [
        run.with_reference(scores[task]) if task in scores else run
        for run, task in zip(runs, tasks, strict=True)
    ]


def _unrounded(value: Any, present: Collection[Any]) -> Any:
    """Match a number copied from a group's name, where it is rounded, to the one value that it stands for."""
    shown = labels.short_label({"": value})
    alike = [each for each in present if labels.short_label({"": each}) == shown]
    exact = not isinstance(value, float) or value != float(f"{value:.4g}") or value in present
    return value if exact or len(alike) != 1 else alike[0]


def _values_of(run: Run, key: str) -> list[Any]:
    if key == "task":
        return [labels.task_of(run.config), labels.short_task(run.config)]
    return [run.name if key == "name" else run.config.get(labels.full_key(key))]


def _parsed(key: str, text: str) -> list[Any]:
    if key in ("name", "task"):
        return list(text.split(","))
    override = parse_override(*normalize_overrides([f"{labels.full_key(key)}={text}"]))
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    return [canonical(value) for value in values]
