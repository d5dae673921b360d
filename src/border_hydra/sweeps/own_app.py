"""Our launcher and sweeper under the user's own `@hydra.main`, whose function is the job."""

import math
import secrets
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from border_hydra.config.compose.overrides import parse_override
from border_hydra.config.score import RETURN, sign_of
from border_hydra.config.yaml_file import dump_yaml
from border_hydra.errors import InputError
from border_hydra.readable import show_number
from border_hydra.runs.atomic import write_atomic
from border_hydra.runs.console import configure_logging, log, shell_path
from border_hydra.runs.gpu_assignment import Seating, local_seating
from border_hydra.sweeps.launch.hydra_jobs import HydraJobs
from border_hydra.sweeps.launch.packing import WORKER_BYTES, PackSettings
from border_hydra.sweeps.launch.pool import Death, in_workers
from border_hydra.sweeps.launch.worker import as_worker
from border_hydra.sweeps.stopping import StopFile, stop_on_signal, stop_run_when
from border_hydra.sweeps.study.search import Search, study_settings

RESULTS = "optimization_results.yaml"  # as Hydra's own Optuna sweeper names it


def launch_jobs(
    hydra: HydraJobs, function: TaskFunction, settings: PackSettings, jobs: Mapping[int, Sequence[str]]
) -> list[JobReturn]:
    """Call the function for each job, by number, in worker processes."""
    configure_logging()
    folder = _sweep_dir(hydra.master)
    configs = [hydra.compose(overrides, number) for number, overrides in jobs.items()]
    workers = settings.workers(max(int(OmegaConf.select(cfg, "threads", default=1)) for cfg in configs))
    if next(iter(jobs)) == 0:
        log.info("Each job calls your function, so jobs are not stacked: they run %d at a time.", workers)
    stop = StopFile(folder / f".stop-{secrets.token_hex(4)}")
    items = [(number, list(overrides)) for number, overrides in jobs.items()]
    returns = {}
    devices = (str(OmegaConf.select(cfg, "device", throw_on_resolution_failure=False)) for cfg in configs)
    with (
        stop_on_signal(stop, lambda: f"border-hydra resume {shell_path(folder)}/JOB, for each job"),
        local_seating(min(workers, len(jobs)), devices) as seating,
    ):
        work = partial(_run_job, hydra, function, stop, seating)
        answers = in_workers(work, items, lambda _: WORKER_BYTES, workers, settings.memory(), stop)
        for (number, overrides), answer in answers:
            if isinstance(answer, Death):
                cause, answer = answer.cause, JobReturn(overrides, status=JobStatus.FAILED)
                answer.return_value = RuntimeError(f"Job {number} failed: {cause}")
            returns[number] = answer
    signum = stop.get()
    stop.remove()
    if signum is not None:
        raise SystemExit(128 + signum)
    return [returns[number] for number in jobs]


def _run_job(
    hydra: HydraJobs, function: TaskFunction, stop: StopFile, seating: Seating, job: tuple[int, list[str]]
) -> JobReturn:
    number, overrides = job

    def guarded(cfg: DictConfig) -> Any:
        try:
            return function(cfg)
        except KeyboardInterrupt:  # how `train` ends once it has saved
            raise RuntimeError(f"Job {number} was stopped.") from None
        except (Exception, SystemExit) as error:
            # The traceback does not survive pickling, and an exception of the user's own may not either.
            traceback.print_exc()
            raise RuntimeError(f"Job {number} failed: {type(error).__name__}: {error}") from None

    with as_worker(Path.cwd(), (), f"job {number}", seating), stop_run_when(stop.get):
        return hydra.run(overrides, number, guarded)


def run_study(
    context: HydraContext,
    function: TaskFunction,
    master: DictConfig,
    settings: dict[str, Any],
    arguments: list[str],
) -> None:
    """Search for the highest value that the function returns, or the lowest if it is a held-out loss."""
    configure_logging()
    search = Search(study_settings(settings), arguments, context.config_loader)
    if search.settings.pruner != "none":
        raise InputError(
            f"hydra.sweeper.pruner={search.settings.pruner} needs the trials' evaluations, and your function "
            "returns only its last. Run the study with `border-hydra -m --config-dir DIR`, or leave it none."
        )
    sign = sign_of(str(OmegaConf.select(master, "evaluation.score", default=RETURN)))
    for overrides in search.corners():
        HydraJobs(context, master).compose(overrides, 0)
    launcher = Plugins.instance().instantiate_launcher(context, function, master)
    folder = _sweep_dir(master)
    log.info("Searching %s in %d trials", ", ".join(search.space), search.settings.n_trials)
    scored = []
    while trials := search.next_trials():
        returns = launcher.launch([search.overrides(trial.params) for trial in trials], trials[0].number)
        for trial, returned in zip(trials, returns, strict=True):
            score = _score(trial.number, returned)
            search.tell(trial, score, sign)
            if score is not None:
                scored.append((score, trial))
                _write_best(folder, *max(scored, key=lambda pair: sign * pair[0]))
    if not scored:
        raise RuntimeError("No trial has a score. The warnings above give each one's cause.")
    score, best = max(scored, key=lambda pair: sign * pair[0])
    values = " ".join(f"{key}={value}" for key, value in best.params.items())
    print(f"Best: job {best.number}, score {show_number(score, 6)}, with {values}")


def _write_best(folder: Path, score: float, trial: Any) -> None:
    params = {key: parse_override(f"key={value}").value() for key, value in trial.params.items()}
    best = {"name": "optuna", "best_trial": trial.number, "best_params": params, "best_value": score}
    write_atomic(folder / RESULTS, dump_yaml(best))


def _score(number: int, returned: JobReturn) -> float | None:
    try:
        value = returned.return_value
    except Exception as error:
        log.warning("Trial %d failed: %s: %s", number, type(error).__name__, error)
        return None
    if value is None:  # as the score of a run that failed inside `build`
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


def _sweep_dir(master: DictConfig) -> Path:
    folder = Path(master.hydra.sweep.dir).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
