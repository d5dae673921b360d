"""Runs a study whose trials are the jobs of a sweep.

The sweep folder is the study's storage: trial N is job N. The study is rebuilt from the jobs when it
is continued.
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
from border_hydra.sweeps.study.pruning import TrialScores
from border_hydra.sweeps.study.search import Search, study_settings
from border_hydra.sweeps.sweep import Sweep


def start_study(sweep: Sweep, settings: dict[str, Any], arguments: list[str]) -> None:
    """Check the search space, then run a new study's trials as jobs of `sweep`."""
    study = _Study(sweep, study_settings(settings), arguments)
    study.check_space()
    study.run()


def continue_study(sweep: Sweep, record: StudyRecord, overrides: Sequence[str]) -> None:
    """Finish a study's stopped trials and draw the rest. `overrides` can change the sweeper's settings."""
    changes = map(parse_override, overrides)
    settings = asdict(record.settings) | {o.key_or_group.rpartition(".")[2]: o.value() for o in changes}
    study = _Study(sweep, parse(StudySettings, settings, "hydra.sweeper"), list(record.overrides))
    sweep.folder.write_manifest(sweep.manifest)
    study.run()


def _drawn_options(params: dict[str, Any]) -> str:
    """Return the config groups' options that a trial drew, as text that can be a dictionary's key."""
    return repr(sorted((key, value) for key, value in params.items() if "." not in key))


def _changed_defaults(new: Raw, stored: Raw, again: Raw) -> list[str]:
    """Return the keys whose defaults or config files have changed since an earlier trial was composed.

    `stored` is that trial's config, and `again` is how it composes now. A key that depends on the drawn
    values is left out, since it differs between `again` and the `new` trial.
    """
    new, stored, again = map(with_defaults, (new, stored, again))
    return [key for key in changed_keys(stored, again) if value_at(new, key) == value_at(again, key)]


class _Study:
    """Draws trials from a `Search`, runs them in a `Sweep` and reports their scores back."""

    def __init__(self, sweep: Sweep, settings: StudySettings, arguments: list[str]) -> None:
        self.sweep, self.settings = sweep, settings
        self.search = Search(settings, arguments, sweep.context.config_loader)
        sweep.manifest.study = StudyRecord(settings, tuple(arguments))
        self._earlier = self._recompose_earlier_trials()
        self._logged_keys: set[str] = set()

    def check_space(self) -> None:
        raw, *_ = [self.sweep.compose(overrides, 0).raw for overrides in self.search.extreme_overrides()]
        config = resolve(raw or {})
        if config.evaluation.episodes == 0 and config.evaluation.score == RETURN:
            raise InputError("evaluation.episodes=0 leaves the study no score to raise. Set it to 1 or more.")
        self._check_pruner(config)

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
        sweep, jobs = self.sweep, self.sweep.manifest.jobs
        self.search.announce()
        if not self._run_trials(jobs, [self.search.ask(job.params) for job in jobs]):
            return
        while trials := self.search.next_trials():
            batch = sweep.add([self._compose_trial(trial) for trial in trials])
            if not self._run_trials(batch, trials) or self._all_refused_alike():
                return

    def _compose_trial(self, trial: Trial) -> ComposedJob:
        overrides = self.search.overrides(trial.params)
        try:
            composed = self.sweep.compose(overrides, trial.number)
        except InputError as error:
            job = JobRecord(trial.number, str(trial.number), tuple(overrides))
            composed = ComposedJob(job, None, refusal=str(error))
        if composed.raw and self._earlier:
            composed = replace(
                composed, raw=self._with_study_defaults(composed.raw, _drawn_options(trial.params))
            )
        return replace(composed, job=replace(composed.job, params=trial.params))

    def _recompose_earlier_trials(self) -> dict[str, tuple[Raw, Raw]]:
        """For each choice of options, return an earlier trial's config as stored and as it composes now."""
        found = {}
        for job in self.sweep.manifest.jobs:
            if (options := _drawn_options(job.params)) not in found:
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
        for job, trial in zip(jobs, trials, strict=True):
            outcome = folder.outcome(job)
            if outcome.status == "pruned":
                self.search.tell_pruned(trial, TrialScores.read(folder, job).scores)
            elif outcome.diverged:  # the sampler ignores a failed trial, and would draw such values again
                self.search.tell(trial, -math.inf, 1)
            else:
                self.search.tell(trial, outcome.score, 1 if outcome.score is None else folder.score_sign(job))
        return True

    def _all_refused_alike(self) -> bool:
        """Return whether all trials, three or more, were refused for one reason, which no draw will mend."""
        outcomes = [self.sweep.folder.outcome(job) for job in self.sweep.manifest.jobs]
        return len(outcomes) >= 3 and len(set(outcomes)) == 1 and outcomes[0].status == "refused"
