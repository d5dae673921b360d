"""Runs a study whose trials are the jobs of a sweep.

The sweep folder is the study's storage: a trial is one job on each task. The study is rebuilt from the
jobs when it is continued.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from optuna import Trial

from border_hydra.config.compose.overrides import parse_override
from border_hydra.config.compose.raw import Raw, value_at
from border_hydra.config.parse import parse
from border_hydra.config.resolve import resolve
from border_hydra.config.resuming import changed_keys, with_stored
from border_hydra.config.run import RunConfig
from border_hydra.config.schema import with_defaults
from border_hydra.config.score import RETURN
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.runs import migrate
from border_hydra.sweeps.composer import ComposedJob
from border_hydra.sweeps.folder import JobRecord, StudyRecord, StudySettings
from border_hydra.sweeps.grid import MAX_JOBS
from border_hydra.sweeps.study.scores import Evaluations, mean_ranks
from border_hydra.sweeps.study.search import Search, study_settings, swept_tasks
from border_hydra.sweeps.sweep import Sweep


def start_study(sweep: Sweep, settings: dict[str, Any], arguments: list[str]) -> None:
    """Check the search space, then run a new study's trials as jobs of `sweep`."""
    parsed = study_settings(settings)
    tasks = swept_tasks(parsed, arguments, sweep.context.config_loader)
    study = _Study(sweep, StudyRecord(parsed, tuple(arguments), tasks))
    study.check_space()
    study.run()


def continue_study(sweep: Sweep, record: StudyRecord, overrides: Sequence[str]) -> None:
    """Finish a study's stopped trials and draw the rest. `overrides` can change the sweeper's settings."""
    changes = map(parse_override, overrides)
    settings = asdict(record.settings) | {o.key_or_group.rpartition(".")[2]: o.value() for o in changes}
    study = _Study(sweep, replace(record, settings=parse(StudySettings, settings, "hydra.sweeper")))
    sweep.folder.write_manifest(sweep.manifest)
    study.run()


def _changed_defaults(new: Raw, stored: Raw, again: Raw) -> list[str]:
    """Return the keys whose defaults or config files have changed since an earlier trial was composed.

    `stored` is that trial's config, and `again` is how it composes now. A key that depends on the drawn
    values is left out, since it differs between `again` and the `new` trial.
    """
    new, stored, again = map(with_defaults, (new, stored, again))
    return [key for key in changed_keys(stored, again) if value_at(new, key) == value_at(again, key)]


class _Study:
    """Draws trials from a `Search`, runs them in a `Sweep` and reports their scores back."""

    def __init__(self, sweep: Sweep, record: StudyRecord) -> None:
        self.sweep, self.settings, self.tasks = sweep, record.settings, record.tasks
        if (count := self.settings.n_trials * len(self.tasks)) > MAX_JOBS:
            raise InputError(
                f"{self.settings.n_trials:,} trials on {len(self.tasks)} tasks are {count:,} jobs, and a "
                f"sweep has at most {MAX_JOBS:,}. Lower hydra.sweeper.n_trials."
            )
        self.search = Search(record, sweep.context.config_loader)
        sweep.manifest.study = record
        self._earlier = self._recompose_earlier_trials()
        self._logged_keys: set[str] = set()

    def check_space(self) -> None:
        first, *others = self.search.extreme_overrides()
        configs = [resolve(self.sweep.compose([*first, *task], 0).raw or {}) for task in self.tasks]
        for overrides in others:
            self.sweep.compose([*overrides, *self.tasks[0]], 0)
        if any(each.evaluation.episodes == 0 and each.evaluation.score == RETURN for each in configs):
            raise InputError("evaluation.episodes=0 leaves the study no score to raise. Set it to 1 or more.")
        if len({each.evaluation.score for each in configs}) > 1:
            raise InputError("This study's tasks differ in evaluation.score. Give it one value.")
        self._check_pruner(configs[0])

    def _check_pruner(self, config: RunConfig) -> None:
        settings, trainer = self.settings, config.trainer
        if settings.pruner == "none":
            if settings.prune_after != StudySettings.prune_after:
                raise InputError("hydra.sweeper.prune_after has no effect without hydra.sweeper.pruner.")
            return
        opts_apart = trainer.eval_env_interval and trainer.eval_env_interval / trainer.opt_interval
        apart = min(filter(None, (trainer.eval_interval, opts_apart)), default=math.inf)
        if settings.prune_after * apart >= config.planned_opts:
            log.warning(
                f"A trial can be pruned from its evaluation {settings.prune_after} on, but has ended by "
                "then. Lower trainer.eval_interval or hydra.sweeper.prune_after."
            )
        if settings.pruner == "median" and settings.n_trials <= max(settings.n_jobs, 5):
            log.warning(
                "hydra.sweeper.pruner=median waits for five trials to finish, and these may all have begun "
                "by then. Use asha, or a lower hydra.sweeper.n_jobs."
            )

    def run(self) -> None:
        sweep, manifest, tasks = self.sweep, self.sweep.manifest, range(len(self.tasks))
        self.search.announce()
        if len(tasks) > 1:
            log.info("Each trial trains on %d tasks, and counts by its mean rank.", len(tasks))
        if not self._run_trials(manifest.jobs, [self.search.ask(jobs[0].params) for jobs in manifest.trials]):
            return
        while trials := self.search.next_trials():
            batch = sweep.add([self._compose_job(trial, task) for trial in trials for task in tasks])
            if not self._run_trials(batch, trials) or any(map(self._all_refused_alike, tasks)):
                return

    def _compose_job(self, trial: Trial, task: int) -> ComposedJob:
        number = trial.number * len(self.tasks) + task
        overrides = [*self.search.overrides(trial.params), *self.tasks[task]]
        try:
            composed = self.sweep.compose(overrides, number)
        except InputError as error:
            composed = ComposedJob(JobRecord(number, str(number), tuple(overrides)), None, refusal=str(error))
        job = replace(composed.job, params=trial.params)
        if composed.raw and self._earlier:
            composed = replace(composed, raw=self._with_study_defaults(composed.raw, self._options(job)))
        return replace(composed, job=job)

    def _options(self, job: JobRecord) -> str:
        """Return the job's task and the config groups' options that it drew, as a dictionary's key."""
        drawn = sorted((key, value) for key, value in job.params.items() if "." not in key)
        return repr((job.number % len(self.tasks), drawn))

    def _recompose_earlier_trials(self) -> dict[str, tuple[Raw, Raw]]:
        """For each choice of options, return an earlier trial's config as stored and as it composes now."""
        found = {}
        for job in self.sweep.manifest.jobs:
            if (options := self._options(job)) not in found:
                with suppress(InputError):  # a trial that was refused
                    stored = self.sweep.folder.read_config(job)
                    found[options] = stored, self.sweep.compose(job.overrides, job.number).raw or {}
        return found

    def _with_study_defaults(self, raw: Raw, options: str) -> Raw:
        """Put the study's original values into a new trial's config wherever a default has changed since."""
        stored, again = self._earlier.get(options, next(iter(self._earlier.values())))
        keys = _changed_defaults(raw, stored, again)
        if options not in self._earlier:
            # A trial with other options shows only which defaults a release of border-hydra has changed.
            keys = [key for key in keys if key in migrate.RETUNED]
        if not self._logged_keys.issuperset(keys):
            self._logged_keys.update(keys)
            log.info("New trials keep the study's %s, which would now compose otherwise.", ", ".join(keys))
        return with_stored(raw, stored, keys)

    def _run_trials(self, jobs: Sequence[JobRecord], trials: Sequence[Trial]) -> bool:
        """Run the trials that have not ended, and report all to Optuna. Return False after a stop."""
        if not jobs:
            return True
        folder = self.sweep.folder

        def unfinished() -> list[JobRecord]:
            return [job for job in jobs if folder.outcome(job).status in ("interrupted", "not started")]

        self.sweep.run(unfinished())
        if self.sweep.stop.get() is not None or unfinished():  # the latter after `scancel`
            return False
        if len(self.tasks) > 1:
            self._tell_ranks()
        else:
            self._tell_scores(jobs, trials)
        return True

    def _tell_ranks(self) -> None:
        """Report every trial again, since new ones change the ranks of the others."""
        manifest = self.sweep.manifest
        scores = {number: -rank for number, rank in mean_ranks(self.sweep.folder, manifest).items()}
        self.search.restart((jobs[0].params, scores.get(n)) for n, jobs in enumerate(manifest.trials))

    def _tell_scores(self, jobs: Sequence[JobRecord], trials: Sequence[Trial]) -> None:
        folder = self.sweep.folder
        for job, trial in zip(jobs, trials, strict=True):
            outcome = folder.outcome(job)
            if outcome.status == "pruned":
                self.search.tell_pruned(trial, Evaluations.read(folder, job).scores)
            elif outcome.diverged:  # the sampler ignores a failed trial, and would draw such values again
                self.search.tell(trial, -math.inf, 1)
            else:
                self.search.tell(trial, outcome.score, 1 if outcome.score is None else folder.score_sign(job))

    def _all_refused_alike(self, task: int) -> bool:
        """Return whether a task refused all trials, three or more, for one reason that no draw will mend."""
        outcomes = [self.sweep.folder.outcome(jobs[task]) for jobs in self.sweep.manifest.trials]
        return len(outcomes) >= 3 and len(set(outcomes)) == 1 and outcomes[0].status == "refused"
