"""Grouping runs that differ only in seed, and ranking the groups that ran on the same tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from border_hydra.config.score import RETURN, name_of, sign_of
from border_hydra.errors import InputError
from border_hydra.readable import show_number
from border_hydra.report import labels, names
from border_hydra.report.diverged import with_diverged_as_worst
from border_hydra.report.labels import Settings
from border_hydra.report.runs import Measure, Run
from border_hydra.report.statistics import improvement_matrix, iqm, iqm_interval

Score = Literal["return", "normalized", "rescaled"]
ENOUGH_SEEDS = 5


@dataclass(frozen=True)
class Scale:
    """Which score a ranking uses, and how the scores of several tasks are put on one axis."""

    score: Score
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # each task's least and greatest
    metric: str = RETURN
    gamma: float = 0  # an estimate's discount

    @property
    def title(self) -> str:
        name = name_of(self.metric)
        return {"return": name, "normalized": "normalised score", "rescaled": f"rescaled {name}"}[self.score]

    @property
    def sign(self) -> int:
        return sign_of(self.metric)

    def apply(self, task: str, returns: np.ndarray, normalized: np.ndarray) -> np.ndarray:
        if self.score != "rescaled":
            return normalized if self.score == "normalized" else returns
        worst, best = self.spans[task]
        return (returns - worst) / (best - worst) if best > worst else np.full_like(returns, 0.5)


@dataclass(eq=False)
class SeedGroup:
    """Runs that differ only in seed and task. `rank` fills in the statistics."""

    settings: Settings  # only those that differ between groups
    counted: dict[str, list[Run]]  # by task
    left_out: list[tuple[Run, str]]  # with the reason
    measure: Measure = field(default_factory=Measure)
    name: str = ""
    named: bool = False  # whether the user chose the name
    rank: int | None = None
    mean: float | None = None
    iqm: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None

    @cached_property
    def label(self) -> str:
        """Return a description that is unique within the report."""
        if not self.named:
            return labels.show_settings(self.settings) or "all runs"
        tasks = labels.show_settings({k: v for k, v in self.settings.items() if k in labels.TASK_KEYS})
        return f"{self.name} {tasks}".strip()

    @cached_property
    def runs(self) -> list[Run]:
        """List all the group's runs, including those that are left out."""
        return [*(run for runs in self.counted.values() for run in runs), *(run for run, _ in self.left_out)]

    @property
    def n(self) -> int:
        """Count the seeds on the task that has the fewest."""
        return min(len(runs) for runs in self.counted.values())

    @property
    def n_diverged(self) -> int:
        return sum(run.diverged for run in self.runs)

    @cached_property
    def returns(self) -> dict[str, np.ndarray]:
        """Return the counted runs' scores, by task."""
        return {task: np.array([run.score for run in runs], float) for task, runs in self.counted.items()}

    def scaled(self, scale: Scale) -> list[np.ndarray]:
        """Return each task's scores on the given scale."""
        return [
            scale.apply(task, self.returns[task], np.array([run.eval_normalized for run in runs], float))
            for task, runs in self.counted.items()
        ]

    @cached_property
    def signed_scores(self) -> dict[str, np.ndarray]:
        """Return the scores signed so that higher is better, keyed so that only comparable ones match."""
        return {
            f"{task} {self.measure}": np.where(
                [run.diverged for run in runs], -np.inf, sign_of(self.measure.metric) * self.returns[task]
            )
            for task, runs in self.counted.items()
        }


@dataclass(frozen=True)
class Ranking:
    """The groups that ran on the same tasks and have comparable scores, in order."""

    tasks: tuple[str, ...]
    scale: Scale
    groups: list[SeedGroup]  # the best first, and last those with no score
    titles: Mapping[str, str]  # what each task is called

    @property
    def tasks_title(self) -> str:
        if len(self.tasks) > 4:
            return f"{len(self.tasks)} tasks"
        return ", ".join(self.titles[task] for task in self.tasks)

    @cached_property
    def ranked(self) -> list[SeedGroup]:
        return [group for group in self.groups if group.rank is not None]

    @cached_property
    def winners(self) -> list[tuple[SeedGroup, Run]]:
        """List the counted runs that are the winners of populations, each with its group."""
        runs = ((group, run) for group in self.ranked for own in group.counted.values() for run in own)
        return [(group, run) for group, run in runs if run.population]


@dataclass(frozen=True)
class Report:
    """All the rankings of some runs, from which every table and figure is made."""

    rankings: list[Ranking]
    unreadable: list[str]
    titles: Mapping[str, str]
    score: Score | None  # as it was asked for

    @cached_property
    def groups(self) -> list[SeedGroup]:
        return [group for ranking in self.rankings for group in ranking.groups]

    @cached_property
    def beats(self) -> np.ndarray:
        """Return the matrix of probabilities that a run of `groups[i]` beats one of `groups[j]`."""
        return improvement_matrix([group.signed_scores for group in self.groups])


def build_report(
    runs: Sequence[Run],
    unreadable: Sequence[str] = (),
    *,
    per_task: bool = False,
    unfinished: bool = False,
    score: Score | None = None,
    renames: Mapping[str, str] | None = None,
) -> Report:
    """Group the runs, and rank the groups once for each set of tasks and kind of score."""
    if score in ("return", "normalized"):
        runs = [replace(run, metric=RETURN) for run in runs]
    runs = with_diverged_as_worst(runs)
    groups, titles = group_runs(runs, per_task, unfinished), labels.task_titles(run.config for run in runs)
    names.rename(groups, titles, renames or {})

    by_tasks: dict[tuple[tuple[str, ...], Measure], list[SeedGroup]] = defaultdict(list)
    for group in groups:
        by_tasks[tuple(group.counted), group.measure].append(group)
    narrowed = labels.differences_by_ranking([[g.settings for g in groups] for groups in by_tasks.values()])
    for groups, differences in zip(by_tasks.values(), narrowed, strict=True):
        for group, settings in zip(groups, differences, strict=True):
            group.settings = settings
    rankings = [rank(key[0], by_tasks[key], score, titles) for key in sorted(by_tasks)]
    return Report(rankings, list(unreadable), titles, score)


def group_runs(runs: Sequence[Run], per_task: bool = False, unfinished: bool = False) -> list[SeedGroup]:
    """Group runs whose settings are equal but for seed and task, and name the groups.

    Budgets may differ from task to task within a group. Only different budgets on the same task split it.
    """
    # Until something has finished, the latest evaluations are all there is to show.
    unfinished = unfinished or all(run.status != "finished" for run in runs)
    by_method: dict[tuple[str, str], list[tuple[Run, str, str]]] = defaultdict(list)
    for run in runs:
        settings, task = labels.settings_of(run.config), labels.task_of(run.config)
        budget = {key: settings.pop(key) for key in list(filter(labels.is_budget, settings))}
        method = labels.identity(settings), task if per_task else ""
        by_method[method].append((run, task, labels.identity(budget)))
    groups = []
    for members in by_method.values():
        budgets = {(task, budget) for run, task, budget in members if run.status != "failed" or run.diverged}
        swept = len(budgets) > len({task for task, _ in budgets})
        by_budget = defaultdict(list)
        for run, _, spent in members:
            by_budget[spent if swept else ""].append(run)
        groups += [
            SeedGroup(_settings(own), *_split_counted(own, unfinished), own[0].measure)
            for own in by_budget.values()
        ]
    names.name_groups(groups)
    return groups


def _settings(runs: list[Run]) -> Settings:
    """Return the runs' settings. A task or budget key on which they differ gets a list of its values."""
    settings = labels.settings_of(runs[0].config)
    sound = [run for run in runs if run.status != "failed"] or runs
    for key in (*labels.TASK_KEYS, *filter(labels.is_budget, settings)):
        holders = runs if key in labels.TASK_KEYS else sound
        by_text = {repr(run.config.get(key)): run.config.get(key) for run in holders}
        values = [by_text[text] for text in sorted(by_text)]
        settings[key] = values if len(values) > 1 else values[0]
    return settings


def _split_counted(runs: list[Run], unfinished: bool) -> tuple[dict[str, list[Run]], list[tuple[Run, str]]]:
    """Split runs into those that count, by task, and those that are left out, each with the reason."""
    tasks = sorted({labels.task_of(run.config) for run in runs})
    counted: dict[str, list[Run]] = {task: [] for task in tasks}
    left_out = []
    first: dict[str, Run] = {}
    ended = ("finished", "running", "interrupted") if unfinished else ("finished",)
    has_survivor = any(run.status in ended and run.score is not None and not run.diverged for run in runs)
    for run in runs:
        task = labels.task_of(run.config)
        outcome = repr((task, [run.config.get(key) for key in labels.SEED_KEYS], run.score))
        if run.status == "failed" and not (run.diverged and run.score is not None and has_survivor):
            cause, how = (run.error or "").strip().partition("\n")[0], "failed"
            if run.diverged:  # the worst score, which it was given, is another run's
                run, how = replace(run, eval_return=None, eval_normalized=None, other_score=None), "diverged"
            left_out.append((run, f"{how}: {cause}" if cause else how))
        elif run.diverged and not has_survivor:
            left_out.append((replace(run, other_score=None), "the data supports no estimate of it"))
        elif run.score is None:
            left_out.append((run, f"{run.status}, with no evaluation"))
        elif run.status == "pruned" or not (run.status == "finished" or run.diverged or unfinished):
            left_out.append((run, f"{run.status}, latest {name_of(run.metric)} {show_number(run.score, 4)}"))
        elif first.setdefault(outcome, run) is not run:  # a rerun is no new evidence
            left_out.append((run, f"same seed and {name_of(run.metric)} as {first[outcome].path}"))
        else:
            counted[task].append(run)
    return counted, left_out


def rank(
    tasks: tuple[str, ...], groups: list[SeedGroup], score: Score | None, titles: Mapping[str, str]
) -> Ranking:
    """Compute each group's mean, IQM and interval, store them in the group, and sort the groups by them."""
    scored = [group for group in groups if group.n]
    metric, gamma, _ = groups[0].measure
    scale = replace(_choose_scale(tasks, scored, score), metric=metric, gamma=gamma)
    for group in scored:
        strata = group.scaled(scale)
        group.mean = float(np.mean([scores.mean() for scores in strata]))
        group.iqm = float(iqm(np.concatenate(strata)))
        if group.n > 1:
            group.ci_low, group.ci_high = iqm_interval(strata).tolist()
    scored.sort(
        key=lambda g: (-scale.sign * (g.iqm or 0), g.n_diverged, -scale.sign * (g.mean or 0), g.label)
    )
    for place, group in enumerate(scored, 1):
        group.rank = place
    return Ranking(tasks, scale, scored + [group for group in groups if not group.n], titles)


def _choose_scale(tasks: tuple[str, ...], groups: list[SeedGroup], score: Score | None) -> Scale:
    runs = [run for group in groups for runs in group.counted.values() for run in runs]
    lacking = next((run for run in runs if run.eval_normalized is None or run.metric != RETURN), None)
    if score == "normalized" and lacking:
        raise InputError(
            f"A normalised score needs reference scores for {labels.short_task(lacking.config)}, and "
            f"{lacking.path} has none. "
            "Give them with --reference TASK LOW HIGH, or use --score return or --score rescaled."
        )
    if score is None:
        score = "return" if len(tasks) == 1 else "rescaled" if lacking or not runs else "normalized"
    if score != "rescaled" or not groups:
        return Scale(score)
    returns = {task: np.concatenate([group.returns[task] for group in groups]) for task in tasks}
    return Scale(score, {task: (values.min(), values.max()) for task, values in returns.items()})
