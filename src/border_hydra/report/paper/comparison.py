"""Methods against tasks. A method is all the groups of one name, whatever settings each task gave it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from border_hydra.report.curves import Curve, learning_curves
from border_hydra.report.groups import Ranking, Report, Scale, SeedGroup, rank
from border_hydra.report.runs import Measure

MAX_METHODS = 12  # in the table and the figures


@dataclass(frozen=True)
class Comparison:
    ranking: Ranking  # of the methods, over all the tasks; one that lacks a task has no rank
    order: Sequence[str] = ()  # names, which may include those of another report's methods

    @cached_property
    def places(self) -> dict[SeedGroup, int]:
        """Each method's place, which gives it its look: those of `order` first, and then by rank."""
        names = list(dict.fromkeys([*self.order, *(method.name for method in self.ranking.groups)]))
        return {method: names.index(method.name) for method in self.ranking.groups}

    @property
    def shown(self) -> list[SeedGroup]:
        return sorted(self.places, key=self.places.__getitem__)[:MAX_METHODS]

    @property
    def shows_ranked(self) -> bool:
        return any(method.rank for method in self.shown)

    @property
    def plain(self) -> Scale:
        """The scores in each task's own units."""
        return replace(self.ranking.scale, score="return")

    @cached_property
    def curves(self) -> dict[str, tuple[str, dict[SeedGroup, Curve]]]:
        """For each task its axis, env steps if all its methods took any, and their curves."""
        found = {}
        for task in self.ranking.tasks:
            axis, curves = "env_steps", self._along(task, "env_steps")
            if len(curves) < sum(bool(method.counted[task]) for method in self.ranking.groups):
                axis, curves = "opt_steps", self._along(task, "opt_steps")
            found[task] = axis, curves
        return found

    def _along(self, task: str, axis: str) -> dict[SeedGroup, Curve]:
        each = {
            method: learning_curves(replace(method, counted={task: method.counted[task]}), self.plain, [axis])
            for method in self.ranking.groups
        }
        return {method: curves[axis] for method, curves in each.items() if curves}


def compare(report: Report, order: Sequence[str] = ()) -> list[Comparison]:
    """One for each kind of score among the runs, as a rule one in all."""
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
