"""Reads what a study's jobs scored, and ranks the trials that ran on several tasks."""

import json
import math
import statistics
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import Any

from border_hydra.errors import InputError
from border_hydra.sweeps.folder import JobRecord, Manifest, SweepFolder


@dataclass
class Evaluations:
    """The content of jobs/N.scores.json: a job's evaluations so far, and whether it was pruned."""

    positions: list[list[int]] = field(default_factory=list)  # each evaluation's updates and env steps
    scores: list[float] = field(default_factory=list)  # signed so that higher is better
    pruned: bool = False  # whether it was pruned at the last evaluation
    notes: dict[str, Any] = field(default_factory=dict)  # Optuna's `system_attrs`, where a pruner keeps state

    @classmethod
    def read(cls, folder: SweepFolder, job: JobRecord) -> "Evaluations":
        file = folder.scores_file(job)
        try:
            return cls(**json.loads(file.read_bytes()))
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is damaged ({error}). Delete it, and the study goes on.") from error


def mean_ranks(folder: SweepFolder, manifest: Manifest) -> dict[int, float]:
    """Return each trial's mean rank over the tasks, by its number. The best on a task has rank 1.

    Ranks have no units, so no task outweighs another. A trial that lacks a result on a task is left out.
    """
    scored = next((job for job in manifest.jobs if folder.outcome(job).score is not None), None)
    sign, results = folder.score_sign(scored) if scored else 1, {}
    for number, jobs in enumerate(manifest.trials):
        if len(own := [result for job in jobs if (result := _result(folder, job, sign))]) == len(jobs):
            results[number] = own
    by_task = [sorted(task) for task in zip(*results.values(), strict=True)]
    return {number: statistics.fmean(map(_rank, own, by_task)) for number, own in results.items()}


def contenders(folder: SweepFolder, manifest: Manifest) -> dict[int, float]:
    """Return the mean ranks of the trials that can win: they finished on some task, and diverged on none."""
    ends = [{folder.outcome(job).status for job in jobs} for jobs in manifest.trials]
    ranks = mean_ranks(folder, manifest).items()
    return {trial: rank for trial, rank in ranks if "finished" in ends[trial] and "failed" not in ends[trial]}


def _result(folder: SweepFolder, job: JobRecord, sign: int) -> tuple[float, float] | None:
    """Return what orders a task's jobs, the best first: how far this one got, and then its score."""
    outcome = folder.outcome(job)
    if outcome.status == "pruned" and (scores := Evaluations.read(folder, job).scores):
        return -len(scores), math.inf if math.isnan(scores[-1]) else -scores[-1]
    if outcome.diverged:
        return 0, 0
    return None if outcome.score is None else (-math.inf, -sign * outcome.score)


def _rank(result: tuple[float, float], ordered: list[tuple[float, float]]) -> float:
    """Equal results share the mean of their places."""
    return (bisect_left(ordered, result) + 1 + bisect_right(ordered, result)) / 2
