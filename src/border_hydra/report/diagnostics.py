"""Computing a group's curves of the metrics under `diagnostics/`."""

from typing import Any

import numpy as np

from border_hydra.report.curves import Curve, points_by_axis, thinned
from border_hydra.report.groups import SeedGroup
from border_hydra.report.labels import task_of
from border_hydra.report.runs import AXES
from border_hydra.report.statistics import iqm

PREFIX = "diagnostics/"
_AGGREGATES = ("min", "max", "mean", "median")  # a flush writes these four for each gathered metric


def diagnostic_curves(group: SeedGroup, task: str) -> dict[str, dict[str, Curve]]:
    """Return the group's curves by axis and metric. Runs that failed count too, as they have most to show."""
    runs = [run for run in group.runs if task_of(run.config) == task]
    records = [list(run.records(f'"{PREFIX}')) for run in runs]
    curves: dict[str, dict[str, Curve]] = {axis: {} for axis in AXES}
    for name, key in _metrics([record for own in records for record in own]).items():
        for axis, points in points_by_axis(records, key).items():
            if points and max(x[-1] for x, _ in points) > 0:  # a run on a dataset takes no environment steps
                curves[axis][name] = _spread(points)
    return curves


def _metrics(records: list[dict[str, Any]]) -> dict[str, str]:
    """Map each diagnostic's name to the key that holds it, which for a gathered one is its mean's."""
    keys = {key for key in set().union(*records) if key.startswith(PREFIX)}
    found = {}
    for key in sorted(keys):
        stem, _, how = key.rpartition("/")
        if how not in _AGGREGATES or any(f"{stem}/{other}" not in keys for other in _AGGREGATES):
            found[key.removeprefix(PREFIX)] = key
        elif how == "mean":
            found[stem.removeprefix(PREFIX)] = key
    return found


def _spread(runs: list[np.ndarray]) -> Curve:
    """Return the IQM, the least and the greatest value at each point, over the runs that reach it."""
    grid = thinned(np.unique(np.concatenate([x for x, _ in runs])))
    table = np.stack([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in runs], axis=-1)
    middle = np.array([iqm(row[~np.isnan(row)]) for row in table])
    return Curve(grid, middle, np.nanmin(table, axis=-1), np.nanmax(table, axis=-1))
