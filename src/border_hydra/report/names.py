"""Naming groups of seeds, and applying `--rename` to groups and tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

from border_hydra.console import printable
from border_hydra.errors import InputError
from border_hydra.report import labels
from border_hydra.report.runs import Run


class Group(Protocol):
    """What naming needs of a `SeedGroup`, whose module imports this one."""

    name: str
    named: bool
    settings: labels.Settings
    counted: dict[str, list[Run]]

    @property
    def runs(self) -> list[Run]: ...


def name_groups(groups: Sequence[Group]) -> None:
    """Name each group by its `name` or agent, plus the keys that tell it from namesakes on its tasks.

    Call this while `settings` still holds every key, and not only those that differ.
    """
    alike: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        given = sorted({run.name for run in group.runs if run.config.get("name")})
        group.named = bool(given)
        alike[" / ".join(given) or group.runs[0].name].append(group)
    for stem, members in alike.items():
        for tasks in {frozenset(group.counted) for group in members}:
            rivals = [group for group in members if not tasks.isdisjoint(group.counted)]
            settings = [{k: v for k, v in g.settings.items() if k not in labels.TASK_KEYS} for g in rivals]
            if _budgets_agree(rivals):
                settings = [{k: v for k, v in own.items() if not labels.is_budget(k)} for own in settings]
            differences = labels.differences(settings)
            texts = list(map(labels.short_label, differences))
            if len(set(texts)) < len(texts):
                texts = list(map(labels.show_settings, differences))
            for group, text in zip(rivals, texts, strict=True):
                if group.counted.keys() == tasks:
                    group.name = f"{stem} {text}".strip()


def _budgets_agree(groups: Sequence[Group]) -> bool:
    """Tell whether the groups have equal budgets on every task that several of them share."""
    keys = {key for group in groups for key in group.settings if labels.is_budget(key)}
    runs = (run for group in groups for run in [r for r in group.runs if r.status != "failed"] or group.runs)
    budgets = {(labels.task_of(run.config), repr([run.config.get(key) for key in keys])) for run in runs}
    return len(budgets) == len({task for task, _ in budgets})


def rename(groups: Sequence[Group], titles: dict[str, str], renames: Mapping[str, str]) -> None:
    """Rename the groups, and the tasks in `titles`, in place."""
    known = list(dict.fromkeys([*(group.name for group in groups), *titles.values()]))
    if unknown := [old for old in renames if old not in known and old not in titles]:
        raise InputError(f"--rename {unknown[0]!r}: the names are {labels.listed(list(map(repr, known)))}.")
    for task, title in titles.items():
        titles[task] = printable(renames.get(title, renames.get(task, title)))
    for group in groups:
        if group.name in renames:
            group.name, group.named = printable(renames[group.name]), True
    taken: dict[object, Group] = {}
    for group in groups if renames else ():
        if any(taken.setdefault((group.name, task), group) is not group for task in group.counted):
            raise InputError(
                f"--rename leaves two groups on one task called {group.name!r}. Tell them apart."
            )
