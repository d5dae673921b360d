"""Draws trials with Optuna's ask and tell. Each has its own sampler seed, so a resume changes no draw."""

from collections.abc import Iterable, Iterator
from typing import Any

import optuna
from hydra.core.config_loader import ConfigLoader
from optuna.trial import FrozenTrial, Trial, TrialState, create_trial

from border_hydra.config.parse import parse
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.sweeps.folder import StudyRecord, StudySettings
from border_hydra.sweeps.grid import grid, parse_sweep
from border_hydra.sweeps.study import space

TASK_KEYS = ("env", "env.id", "env._target_", "dataset", "dataset.source")


def study_settings(given: dict[str, Any]) -> StudySettings:
    """Parse the sweeper's settings, where null means the default."""
    return parse(
        StudySettings, {key: value for key, value in given.items() if value is not None}, "hydra.sweeper"
    )


def swept_tasks(
    settings: StudySettings, arguments: list[str], loader: ConfigLoader
) -> tuple[tuple[str, ...], ...]:
    """Return each task's overrides. Were a task drawn like a setting, the study would find the easiest."""
    parsed = parse_sweep(settings.params, arguments, loader)
    return tuple(
        map(tuple, grid([o for o in parsed if o.is_sweep_override() and o.key_or_group in TASK_KEYS]))
    )


class Search:
    """An in-memory Optuna study over the keys that the overrides and `hydra.sweeper.params` sweep."""

    def __init__(self, record: StudyRecord, loader: ConfigLoader) -> None:
        self.settings = settings = record.settings
        of_tasks = {text.partition("=")[0] for text in record.tasks[0]}
        parsed = parse_sweep(settings.params, record.overrides, loader)
        parsed = [o for o in parsed if o.get_key_element() not in of_tasks]
        self.fixed = [str(o.input_line) for o in parsed if not o.is_sweep_override()]
        self.space = {o.get_key_element(): space.distribution(o) for o in parsed if o.is_sweep_override()}
        if not self.space:
            raise InputError(
                "hydra/sweeper=optuna has nothing to search. Add an agent's space, such as +search=sac, "
                "or a key of your own: 'optimizer.lr=tag(log,interval(1e-5,1e-2))'"
            )
        if unsearched := sorted(settings.start.keys() - self.space.keys()):
            raise InputError(
                f"hydra.sweeper.start has {unsearched[0]}, but only {', '.join(self.space)} are searched."
            )
        self.start = {
            key: space.start_value(self.space[key], key, value) for key, value in settings.start.items()
        }
        self.extremes = {key: space.extremes(distribution) for key, distribution in self.space.items()}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(direction="maximize")
        if "evaluation.score" in self.space:
            raise InputError("Trials with different evaluation.score cannot be compared. Give it one value.")

    def announce(self) -> None:
        log.info("Searching %s in %d trials", ", ".join(self.space), self.settings.n_trials)

    def extreme_overrides(self) -> Iterator[list[str]]:
        """Yield overrides that try every choice and both ends of every range, one key at a time."""
        first = {key: values[0] for key, values in self.extremes.items()}
        yield self.overrides(first)
        for key, values in self.extremes.items():
            yield from (self.overrides(first | {key: value}) for value in values[1:])

    def next_trials(self) -> list[Trial]:
        """Draw the next batch of trials, which is empty once the study has had them all."""
        first = len(self.study.get_trials(deepcopy=False))
        count = min(self.settings.n_jobs, self.settings.n_trials - first)
        return [self.ask(self.start if first + i == 0 else {}) for i in range(count)]

    def ask(self, known: dict[str, Any]) -> Trial:
        """Draw one trial, which takes the `known` values as they are."""
        seed = (self.settings.seed * 1_000_003 + len(self.study.get_trials(deepcopy=False))) % 2**32
        if self.settings.sampler == "random":
            self.study.sampler = optuna.samplers.RandomSampler(seed)
        else:
            self.study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=self.settings.n_startup_trials, constant_liar=True
            )
        if known:
            self.study.enqueue_trial(known)
        trial: Trial = self.study.ask(self.space)
        return trial

    def tell(self, trial: Trial, score: float | None, sign: int) -> None:
        """Report a trial's score, or None if it failed. `sign` is −1 where the lowest score wins."""
        if score is None:
            self.study.tell(trial, state=TrialState.FAIL)
        else:
            self.study.tell(trial, sign * score)

    def tell_pruned(self, trial: Trial, scores: list[float]) -> None:
        """Report a pruned trial's scores, higher being better. The sampler ranks it by how far it got."""
        for step, score in enumerate(scores, 1):
            trial.report(score, step)
        self.study.tell(trial, state=TrialState.PRUNED)

    def restart(self, trials: Iterable[tuple[dict[str, Any], float | None]]) -> None:
        """Replace all that was told with these values of trials, each with its score or None."""
        self.study = optuna.create_study(direction="maximize")
        for params, score in trials:
            state = TrialState.FAIL if score is None else TrialState.COMPLETE
            self.study.add_trial(
                create_trial(state=state, value=score, params=params, distributions=self.space)
            )

    def best_trial(self) -> FrozenTrial | None:
        scored = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return self.study.best_trial if scored else None

    def overrides(self, params: dict[str, Any]) -> list[str]:
        return self.fixed + [f"{key}={value}" for key, value in params.items()]
