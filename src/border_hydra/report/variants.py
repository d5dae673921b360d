"""Computing each group's final returns and learning curves on the variants of its environment."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from border_hydra.config.score import RETURN
from border_hydra.console import printable
from border_hydra.readable import show_numbers
from border_hydra.report.curves import Curve, aggregate, points_by_axis
from border_hydra.report.groups import Ranking, SeedGroup
from border_hydra.report.runs import AXES, Run
from border_hydra.report.statistics import iqm, iqm_interval

UNCHANGED = "(no variant)"
VARIANTS_NOTE = (
    "The IQM of the returns on each variant, with its 95% interval, over runs that did not diverge."
)


class VariantScore(NamedTuple):
    """The IQM of a group's final returns on one variant of one task."""

    n: int
    iqm: float
    ci_low: float | None
    ci_high: float | None

    def __str__(self) -> str:
        middle, *ends = show_numbers([v for v in self[1:] if v is not None], digits=4, decimals=0)
        return f"{middle} [{', '.join(ends)}]" if ends else middle


def variant_scores(group: SeedGroup, task: str) -> dict[str, VariantScore]:
    """Return the score on each variant that the group's runs were evaluated on."""
    runs = _survivors(group, task)
    names = sorted({name for run in runs for name in run.variants})
    return {name: _score([run.variants[name] for run in runs if name in run.variants]) for name in names}


def variant_table(ranking: Ranking) -> list[list[str]]:
    """Return a header and a row for each group and task, or nothing if no run has a variant."""
    scored = list(_scored(ranking))
    names = [UNCHANGED, *sorted({name for *_, scores in scored for name in scores} - {UNCHANGED})]
    rows = [["#", "group", "seeds", *map(printable, names)]]
    for group, task, scores in scored:
        n = len(_survivors(group, task))
        label = group.name + (f" on {ranking.titles[task]}" if len(ranking.tasks) > 1 else "")
        cells = [
            f"{own}{f' ({own.n} of {n})' if own.n < n else ''}" if (own := scores.get(name)) else "-"
            for name in names
        ]
        rows.append([str(group.rank), label, str(n), *cells])
    return rows if scored else []


def variant_curves(group: SeedGroup, task: str) -> dict[str, dict[str, Curve]]:
    """Return the group's curves by axis and variant, beginning with that of the unchanged environment."""
    runs = _survivors(group, task)
    metrics = {name: f"eval/{name}/return" for name in sorted({n for run in runs for n in run.variants})}
    curves: dict[str, dict[str, Curve]] = {axis: {} for axis in AXES}
    records = [list(run.records('"eval/')) for run in runs if metrics]
    for name, metric in ({UNCHANGED: RETURN} | metrics).items():
        for axis, points in points_by_axis(records, metric).items():
            if curve := aggregate([points]):
                curves[axis][name] = curve
    return curves


def _scored(ranking: Ranking) -> Iterator[tuple[SeedGroup, str, dict[str, VariantScore]]]:
    for group in ranking.ranked:
        for task in ranking.tasks:
            if scores := variant_scores(group, task):
                plain = [run.eval_return for run in _survivors(group, task) if run.eval_return is not None]
                yield group, task, scores | ({UNCHANGED: _score(plain)} if plain else {})


def _survivors(group: SeedGroup, task: str) -> list[Run]:
    return [run for run in group.counted[task] if not run.diverged]


def _score(returns: list[float]) -> VariantScore:
    values = np.array(returns)
    low, high = iqm_interval([values]).tolist() if len(values) > 1 else (None, None)
    return VariantScore(len(values), float(iqm(values)), low, high)
