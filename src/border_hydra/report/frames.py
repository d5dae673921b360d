"""Loading runs and their evaluations as pandas DataFrames, for `border_hydra.load_results`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from border_hydra.report.diagnostics import PREFIX
from border_hydra.report.diverged import with_diverged_as_worst
from border_hydra.report.groups import group_runs
from border_hydra.report.labels import task_of
from border_hydra.report.runs import AXES, read_runs

_WHOSE = ["run", "name", "task", "seed"]


@dataclass(frozen=True)
class Results:
    """Runs, their evaluations and their diagnostics. Each begins with `run`, `name`, `task` and `seed`."""

    runs: pd.DataFrame
    """A row for each run: `status`, whether `report` has it `counted`, `score`, `metric`, `error`,
    `diverged`, any `eval/NAME/return`, and each key of its config."""
    curves: pd.DataFrame
    """A row for each evaluation, with its record's keys."""
    diagnostics: pd.DataFrame
    """A row for each record that has a key under `diagnostics/`, such as `diagnostics/dormant`."""


def load(folders: Sequence[Path]) -> Results:
    runs, unreadable = read_runs(folders)
    for reason in unreadable:
        warnings.warn(f"Left out: {reason}", stacklevel=3)
    groups = group_runs(with_diverged_as_worst(runs))
    names = {run: group.name for group in groups for run in group.runs}
    counted = {run for group in groups for own in group.counted.values() for run in own}
    rows, points, measured = [], [], []
    for run in sorted(names, key=lambda run: run.path):
        whose = (str(run.path), names[run], task_of(run.config), run.config.get("seed"))
        own = dict(zip(_WHOSE, whose, strict=True))
        outcome = {"status": run.status, "counted": run in counted, "score": run.score}
        outcome |= {"metric": run.metric, "error": run.error, "diverged": run.diverged}
        outcome |= {f"eval/{name}/return": value for name, value in run.variants.items()}
        # pandas groups by tuples, and not by lists.
        config = {k: tuple(v) if isinstance(v, list) else v for k, v in run.config.items() if k not in own}
        rows.append(own | outcome | config)
        points += [own | record for record in run.evaluation_records()]
        measured += [own | record for record in run.records(f'"{PREFIX}')]
    return Results(pd.DataFrame(rows).astype({"score": float}), _frame(points), _frame(measured))


def _frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(records) if records else pd.DataFrame(columns=[*_WHOSE, *AXES])
