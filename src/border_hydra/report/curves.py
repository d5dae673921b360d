"""Computing a group's learning curve: the IQM over its runs, with a 95% interval at each point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from border_hydra.report.groups import Scale, SeedGroup
from border_hydra.report.runs import AXES, Run, number
from border_hydra.report.statistics import iqm, iqm_interval

MAX_POINTS = 60


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray


def learning_curves(group: SeedGroup, scale: Scale, axes: Sequence[str] = AXES) -> dict[str, Curve]:
    """Compute the group's curve along each of the axes on which its runs advanced."""
    by_task = []
    for task, runs in group.counted.items():
        tables = [run.evaluations() for run in runs]
        reach = np.fmax.reduce(np.concatenate(tables)[:, : len(AXES)], initial=0) if runs else None
        tables = [
            _extend_with_worst(t, run, reach) if run.diverged else t
            for t, run in zip(tables, runs, strict=True)
        ]
        by_task.append([(table, scale.apply(task, table[:, -2], table[:, -1])) for table in tables])
    curves = {}
    for axis in axes:
        tasks = [[_points(table[:, AXES.index(axis)], y) for table, y in runs] for runs in by_task]
        if curve := aggregate([[points for points in runs if points.size] for runs in tasks]):
            curves[axis] = curve
    return curves


def points_by_axis(runs: list[list[dict[str, Any]]], metric: str) -> dict[str, list[np.ndarray]]:
    """Return, for each axis, the metric's points in the records of each run that has some."""
    columns = (*AXES, metric)
    rows = ([[number(each.get(key)) for key in columns] for each in own if metric in each] for own in runs)
    tables = [np.array(own, float) for own in rows if own]
    return {
        axis: [points for table in tables if (points := _points(table[:, i], table[:, -1])).size]
        for i, axis in enumerate(AXES)
    }


def thinned(grid: np.ndarray) -> np.ndarray:
    """Return at most `MAX_POINTS` of the grid's points, with both of its ends."""
    return grid[np.linspace(0, len(grid) - 1, min(len(grid), MAX_POINTS)).round().astype(int)]


def _extend_with_worst(table: np.ndarray, run: Run, reach: Any) -> np.ndarray:
    """Extend a diverged run's evaluations with the worst score, up to `reach`, the furthest any run went."""
    worst = np.array([run.score, run.eval_normalized], float)
    fall = np.nextafter(table[-1, : len(AXES)], np.inf) if len(table) else np.zeros(len(AXES))
    return np.vstack([table, [*np.fmin(fall, reach), *worst], [*reach, *worst]])


def _points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the finite points, sorted by x, with shape (2, evaluations)."""
    points = np.stack([x, y])[:, np.isfinite(x) & np.isfinite(y)]
    return points[:, np.argsort(points[0], kind="stable")]


def aggregate(tasks: list[list[np.ndarray]]) -> Curve | None:
    """Interpolate every task's runs onto one grid, and return their IQM, or None if they share no range."""
    if not all(tasks):
        return None
    xs = [x for runs in tasks for x, _ in runs]
    # Only where every run has evaluations, so that each point stands for the same runs.
    start, end = max(x[0] for x in xs), min(x[-1] for x in xs)
    if end < start or end == 0:  # a run on a dataset takes no environment steps
        return None
    grid = np.unique(np.concatenate(xs))
    grid = thinned(grid[(start <= grid) & (grid <= end)])
    strata = [np.stack([np.interp(grid, x, y) for x, y in runs], axis=-1) for runs in tasks]  # (grid, runs)
    low, high = iqm_interval(strata)
    return Curve(grid, iqm(np.concatenate(strata, axis=-1)), low, high)
