"""Comparing methods across tasks. A method is all the groups of one name, whatever their settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from border_hydra.report.curves import Curve, learning_curves
from border_hydra.report.groups import Ranking, Report, Scale, SeedGroup, rank
from border_hydra.report.runs import Measure

MAX_METHODS = 12  # in the table and the figures


@dataclass(frozen=True)
class Comparison:
    """The methods whose scores are comparable, ranked over all their tasks."""

    ranking: Ranking  # of the methods, over all the tasks; one that lacks a task has no rank
    order: Sequence[str] = ()  # names, which may include those of another report's methods

    @cached_property
    def places(self) -> dict[SeedGroup, int]:
        """Number the methods, which sets their colours: those in `order` first, and the rest by rank."""
        names = list(dict.fromkeys([*self.order, *(method.name for method in self.ranking.groups)]))
        return {method: names.index(method.name) for method in self.ranking.groups}

    @property
    def shown(self) -> list[SeedGroup]:
        return sorted(self.places, key=self.places.__getitem__)[:MAX_METHODS]

    @property
    def shows_ranked(self) -> bool:
        return any(method.rank for method in self.shown)

    @property
    def raw_scale(self) -> Scale:
        """Return the scale that leaves scores in each task's own units."""
        return replace(self.ranking.scale, score="return")

    @cached_property
    def curves(self) -> dict[str, tuple[str, dict[SeedGroup, Curve]]]:
        """Return each task's x-axis and curves. The axis is env steps, or opts if some method took none."""
        found = {}
        for task in self.ranking.tasks:
            axis, curves = "env_steps", self._along(task, "env_steps")
            if len(curves) < sum(bool(method.counted[task]) for method in self.ranking.groups):
                axis, curves = "opt_steps", self._along(task, "opt_steps")
            found[task] = axis, curves
        return found

    def _along(self, task: str, axis: str) -> dict[SeedGroup, Curve]:
        each = {
            method: learning_curves(
                replace(method, counted={task: method.counted[task]}), self.raw_scale, [axis]
            )
            for method in self.ranking.groups
        }
        return {method: curves[axis] for method, curves in each.items() if curves}


def compare(report: Report, order: Sequence[str] = ()) -> list[Comparison]:
    """Make a comparison for each kind of score among the runs. Usually there is only one."""
    by_measure: dict[Measure, list[SeedGroup]] = {}
    for group in report.groups:
        if any(group.counted.values()) or group.n_diverged:
            by_measure.setdefault(group.measure, []).append(group)
    found = []
    for measure, groups in by_measure.items():
        tasks = tuple(sorted({task for group in groups for task, runs in group.counted.items() if runs}))
        if not tasks:
            continue
        methods: dict[str, SeedGroup] = {}
        for group in groups:
            empty = SeedGroup({}, {task: [] for task in tasks}, [], measure, group.name, named=True)
            method = methods.setdefault(group.name, empty)
            method.counted |= {task: runs for task, runs in group.counted.items() if runs}
            method.left_out += [(run, why) for run, why in group.left_out if run.diverged]
        found.append(Comparison(rank(tasks, list(methods.values()), report.score, report.titles), order))
    return found
