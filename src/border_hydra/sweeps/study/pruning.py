"""Asks Optuna's pruners about running trials, which may be in any process on any machine.

Each job keeps its scores in `jobs/N.scores.json`, and a study is built from those files for each decision.
On several tasks, each task has a study of its own.
"""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path

import optuna
from optuna.trial import TrialState

from border_hydra.runs.atomic import write_atomic
from border_hydra.runs.checkpoints import Position
from border_hydra.sweeps.folder import PackRecords, StudySettings, SweepFolder
from border_hydra.sweeps.study.scores import Evaluations


class TrialPruner:
    """Decides at each evaluation which trials of one pack to prune.

    Decisions are stored, so a trial that resumes from an earlier checkpoint is pruned at the same point.
    """

    def __init__(self, folder: SweepFolder, settings: StudySettings, pack: PackRecords) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._folder, self._settings = folder, settings
        manifest = folder.read_manifest()
        self._jobs, self._n_tasks = manifest.jobs, manifest.jobs_per_trial
        self._by_path = {folder.run_dir(job).resolve(): job.number for job in pack}
        self._histories = {job.number: Evaluations.read(folder, job) for job in pack}
        self._finished: set[int] = set()
        self._other_running = [job for job in self._jobs if job.number not in self._histories]

    def __call__(self, position: Position, scores: Mapping[Path, float], final: bool) -> list[Path]:
        """Record the runs' scores and return the runs to prune. A trial's seeds count by their mean."""
        runs = defaultdict(list)
        for path in scores:
            real = path.resolve()
            job_dir = real if real in self._by_path else real.parent  # with n_seeds, the run is in seed-N/
            runs[self._by_path[job_dir]].append(path)
        here, histories = list(position), self._histories
        new = [number for number in runs if histories[number].positions[-1:] < [here]]
        new = [number for number in new if not histories[number].pruned]
        for number in new:
            histories[number].positions.append(here)
            histories[number].scores.append(statistics.fmean(scores[path] for path in runs[number]))
        if new and not final:
            self._read_other_trials()
            self._decide(new)
        for number in new:
            write_atomic(self._folder.scores_file(self._jobs[number]), json.dumps(asdict(histories[number])))
        pruned = (n for n in runs if histories[n].pruned and histories[n].positions[-1] <= here)
        return [path for number in pruned for path in runs[number]]

    def _read_other_trials(self) -> None:
        running = []
        for job in self._other_running:
            # Read the outcome first, so that a trial which counts as finished has all of its scores.
            finished = self._folder.outcome(job).status == "finished"
            self._histories[job.number] = Evaluations.read(self._folder, job)
            if finished:
                self._finished.add(job.number)
            elif not self._histories[job.number].pruned:
                running.append(job)
        self._other_running = running

    def _decide(self, numbers: list[int]) -> None:
        """Decide whether to prune each of these trials.

        Successive halving knows only the trials that it was asked about before, so it would favour a pack's
        first members. It is therefore asked about all of them, and then again about each.
        """
        histories = self._histories
        before = {number: histories[number].notes for number in numbers}
        self._ask(numbers)
        after = {number: histories[number].notes for number in numbers}
        for number in numbers:
            if len(numbers) > 1 and after[number] != before[number]:
                histories[number].notes = before[number]
                self._ask([number])

    def _ask(self, numbers: Iterable[int]) -> None:
        study_of = cache(self._study_of)
        for number in numbers:
            trial, task = divmod(number, self._n_tasks)
            study, history = study_of(task), self._histories[number]
            history.pruned = bool(study.pruner.prune(study, study.get_trials(deepcopy=False)[trial]))
            history.notes = dict(study.get_trials(deepcopy=False)[trial].system_attrs)

    def _study_of(self, task: int) -> optuna.Study:
        study = optuna.create_study(direction="maximize", pruner=self._pruner())
        study.add_trials(map(self._trial, range(task, len(self._jobs), self._n_tasks)))
        return study

    def _pruner(self) -> optuna.pruners.BasePruner:
        first = self._settings.prune_after
        if self._settings.pruner == "median":
            return optuna.pruners.MedianPruner(n_warmup_steps=first)
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=first, reduction_factor=2)

    def _trial(self, number: int) -> optuna.trial.FrozenTrial:
        history = self._histories[number]
        complete = number in self._finished and bool(history.scores)
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if complete else TrialState.RUNNING,
            value=0.0 if complete else None,  # which no pruner reads
            intermediate_values=dict(enumerate(history.scores, 1)),
            system_attrs=history.notes,
        )
