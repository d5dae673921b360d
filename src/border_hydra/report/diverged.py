"""Scoring diverged runs as the worst. Leaving them out would rank a setting on its lucky seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from border_hydra.config.score import sign_of
from border_hydra.report.labels import task_of
from border_hydra.report.runs import Measure, Run


def with_diverged_as_worst(runs: Sequence[Run]) -> list[Run]:
    """Give each diverged run the worst score that any evaluation of any run had on its task."""
    rivals: dict[tuple[str, Measure], list[Run]] = defaultdict(list)
    for run in runs:
        rivals[task_of(run.config), run.measure].append(run)
    scored: dict[Run, Run] = {}
    for own in rivals.values():
        if diverged := [run for run in own if run.diverged]:
            score, normalized = _worst(own)
            fields = {"eval_return": score, "other_score": score, "eval_normalized": normalized}
            scored |= {run: replace(run, **fields) for run in diverged}  # type: ignore[arg-type]
    return [scored.get(run, run) for run in runs]


def _worst(runs: list[Run]) -> list[float | None]:
    """Return the worst score of these runs, and the normalised score that went with it."""
    final = np.array([[run.score, run.eval_normalized] for run in runs], float)
    rows = np.concatenate([final, *(run.evaluations()[:, -2:] for run in runs)])
    rows = rows[~np.isnan(rows[:, 0])]
    if not len(rows):
        return [None, None]
    worst = rows[np.argmin(sign_of(runs[0].metric) * rows[:, 0])]
    return [None if np.isnan(value) else float(value) for value in worst]
