"""Runs a study under a user's own `@hydra.main`, whose function is the trial.

Trials are drawn as in study.py. They go straight to Hydra's launcher and return their scores, with no
sweep.json, because the configs that the function trains are known only to the function.
"""

import math
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf
from optuna.trial import FrozenTrial

from border_hydra.config.compose.overrides import parse_override
from border_hydra.config.score import RETURN, sign_of
from border_hydra.config.yaml_file import dump_yaml
from border_hydra.console import configure_logging, log
from border_hydra.errors import InputError
from border_hydra.runs.atomic import write_atomic
from border_hydra.sweeps.folder import StudyRecord
from border_hydra.sweeps.launch.hydra_jobs import HydraJobs
from border_hydra.sweeps.study.best import describe_best
from border_hydra.sweeps.study.search import Search, study_settings

RESULTS = "optimization_results.yaml"  # as Hydra's own Optuna sweeper names it


def run_study(
    context: HydraContext,
    function: TaskFunction,
    master: DictConfig,
    settings: dict[str, Any],
    arguments: list[str],
) -> None:
    """Search for the highest value that the function returns, or the lowest if it is a held-out loss."""
    configure_logging()
    search = Search(StudyRecord(study_settings(settings), tuple(arguments)), context.config_loader)
    if search.settings.pruner != "none":
        raise InputError(
            f"hydra.sweeper.pruner={search.settings.pruner} needs the trials' evaluations, and your function "
            "returns only its last. Run the study with `border-hydra -m --config-dir DIR`, or leave it none."
        )
    sign = sign_of(str(OmegaConf.select(master, "evaluation.score", default=RETURN)))
    hydra = HydraJobs(context, master)
    for overrides in search.extreme_overrides():
        hydra.compose(overrides, 0)
    launcher = Plugins.instance().instantiate_launcher(context, function, master)
    folder = hydra.make_sweep_dir()
    search.announce()
    while trials := search.next_trials():
        returns = launcher.launch([search.overrides(trial.params) for trial in trials], trials[0].number)
        for trial, returned in zip(trials, returns, strict=True):
            search.tell(trial, _score(trial.number, returned), sign)
            if best := search.best_trial():
                _write_best(folder, best, sign)
    if not (best := search.best_trial()):
        raise RuntimeError("No trial has a score. The warnings above give each one's cause.")
    print(describe_best([best.number], sign * best.values[0], best.params))


def _write_best(folder: Path, trial: FrozenTrial, sign: int) -> None:
    params = {key: parse_override(f"key={value}").value() for key, value in trial.params.items()}
    score = sign * trial.values[0]
    best = {"name": "optuna", "best_trial": trial.number, "best_params": params, "best_value": score}
    write_atomic(folder / RESULTS, dump_yaml(best))


def _score(number: int, returned: JobReturn) -> float | None:
    """Return the number that the trial returned. If it has none, warn and return None."""
    try:
        value = returned.return_value
    except Exception as error:
        log.warning("Trial %d failed: %s: %s", number, type(error).__name__, error)
        return None
    if value is None:  # which is also the score of a run that failed inside `build`
        log.warning("Trial %d returned no score. Does your function end with `return result.score`?", number)
        return None
    if not hasattr(value, "__float__"):
        raise InputError(
            f"hydra/sweeper=optuna raises the number that your function returns, but trial {number} "
            f"returned {value!r}. End the function with `return result.score`."
        )
    if not math.isfinite(float(value)):
        log.warning("Trial %d has no score: it returned %s", number, value)
        return None
    return float(value)
