"""Tuning with Optuna's ask and tell.

The sweep folder is the study's storage: trial N is job N. The study is rebuilt from the jobs when it
is continued, and each trial has a sampler seed of its own, so a stop changes nothing that is drawn.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from border_hydra.config.compose import translated_errors
from border_hydra.config.parse import parse
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError, require
from border_hydra.runs.console import log
from border_hydra.sweeps.folder import StudyRecord, StudySettings, SweepJob
from border_hydra.sweeps.sweep import Candidate, Sweep

if TYPE_CHECKING:
    from optuna import Trial


def start_study(sweep: Sweep, settings: dict[str, Any], arguments: list[str]) -> None:
    given = {key: value for key, value in settings.items() if value is not None}
    study = _Study(sweep, parse(StudySettings, given, "hydra.sweeper"), arguments)
    study.check_space()
    study.run()


def continue_study(sweep: Sweep, record: StudyRecord, overrides: Sequence[str]) -> None:
    with translated_errors(list(overrides)):
        changes = OverridesParser.create().parse_overrides(list(overrides))
    settings = asdict(record.settings) | {o.key_or_group.rpartition(".")[2]: o.value() for o in changes}
    study = _Study(sweep, parse(StudySettings, settings, "hydra.sweeper"), list(record.overrides))
    sweep.folder.write_manifest(sweep.manifest)
    study.run()


class _Study:
    def __init__(self, sweep: Sweep, settings: StudySettings, arguments: list[str]) -> None:
        self.optuna = require("optuna", "optuna", "hydra/sweeper=optuna")
        from border_hydra.sweeps import space

        self.sweep, self.settings = sweep, settings
        sweep.manifest.study = StudyRecord(settings, tuple(arguments))
        texts = [f"{key}={value}" for key, value in settings.params.items() if value is not None] + arguments
        with translated_errors(texts):
            parsed = OverridesParser.create(config_loader=sweep.context.config_loader).parse_overrides(texts)
        # The command line comes last, so it can fix a searched key or search it differently.
        by_key = {override.get_key_element(): override for override in parsed}
        self.fixed = [str(o.input_line) for o in by_key.values() if not o.is_sweep_override()]
        self.space = {key: space.distribution(o) for key, o in by_key.items() if o.is_sweep_override()}
        if not self.space:
            raise InputError(
                "hydra/sweeper=optuna has nothing to search. Add an agent's space, such as +search=sac, "
                "or a key of your own: 'optimizer.lr=tag(log,interval(1e-5,1e-2))'"
            )
        if stray := sorted(settings.start.keys() - self.space.keys()):
            raise InputError(
                f"hydra.sweeper.start has {stray[0]}, but only {', '.join(self.space)} are searched."
            )
        self.start = {key: space.member(self.space[key], key, value) for key, value in settings.start.items()}
        self.extremes = {key: space.extremes(distribution) for key, distribution in self.space.items()}
        self.optuna.logging.set_verbosity(self.optuna.logging.WARNING)
        self.study = self.optuna.create_study(direction="maximize")

    def check_space(self) -> None:
        """Compose every choice and both ends of every range, each beside the other keys' first values."""
        first = {key: values[0] for key, values in self.extremes.items()}
        raw = self.sweep.compose(self._overrides(first), 0).raw
        assert raw is not None
        if resolve(raw).evaluation.episodes == 0:
            raise InputError("evaluation.episodes=0 leaves the study no score to raise. Set it to 1 or more.")
        for key, values in self.extremes.items():
            for value in values[1:]:
                self.sweep.compose(self._overrides(first | {key: value}), 0)

    def run(self) -> None:
        sweep, jobs = self.sweep, self.sweep.manifest.jobs
        log.info("Searching %s in %d trials", ", ".join(self.space), self.settings.n_trials)
        trials = [self._ask(job.params) for job in jobs]
        if not self._finish(jobs, trials):
            return
        while (first := len(sweep.manifest.jobs)) < self.settings.n_trials:
            count = min(self.settings.n_jobs, self.settings.n_trials - first)
            trials = [self._ask(self.start if first + i == 0 else {}) for i in range(count)]
            batch = sweep.add([self._candidate(trial) for trial in trials])
            if not self._finish(batch, trials) or self._nothing_starts():
                return

    def _ask(self, known: dict[str, Any]) -> "Trial":
        seed = (self.settings.seed * 1_000_003 + len(self.study.get_trials(deepcopy=False))) % 2**32
        if self.settings.sampler == "random":
            self.study.sampler = self.optuna.samplers.RandomSampler(seed)
        else:
            self.study.sampler = self.optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=self.settings.n_startup_trials, constant_liar=True
            )
        if known:
            self.study.enqueue_trial(known)
        trial: Trial = self.study.ask(self.space)
        return trial

    def _candidate(self, trial: "Trial") -> Candidate:
        overrides = self._overrides(trial.params)
        try:
            candidate = self.sweep.compose(overrides, trial.number)
        except InputError as error:
            job = SweepJob(trial.number, str(trial.number), tuple(overrides))
            candidate = Candidate(job, None, str(error))
        return replace(candidate, job=replace(candidate.job, params=trial.params))

    def _finish(self, jobs: Sequence[SweepJob], trials: Sequence["Trial"]) -> bool:
        """Run the trials that have not ended and tell the study of all. False when the sweep was stopped."""
        if not jobs:
            return True
        folder = self.sweep.folder
        self.sweep.run([job for job in jobs if folder.outcome(job).status in ("interrupted", "not started")])
        if self.sweep.stop.get() is not None:
            return False
        for job, trial in zip(jobs, trials, strict=True):
            score = folder.outcome(job).score
            if score is None:
                self.study.tell(trial, state=self.optuna.trial.TrialState.FAIL)
            else:
                self.study.tell(trial, score)
        return True

    def _nothing_starts(self) -> bool:
        """Three trials refused for one reason, and none run, mean a mistake outside the search space."""
        outcomes = [self.sweep.folder.outcome(job) for job in self.sweep.manifest.jobs]
        return len(outcomes) >= 3 and len(set(outcomes)) == 1 and outcomes[0].status == "refused"

    def _overrides(self, params: dict[str, Any]) -> list[str]:
        return self.fixed + [f"{key}={value}" for key, value in params.items()]
