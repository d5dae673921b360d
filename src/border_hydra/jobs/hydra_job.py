"""Runs a single run as a Hydra job, with its callbacks, working directory, variables and logging."""

import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.utils import configure_log, run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from border_hydra.config import unused_keys
from border_hydra.config.compose.composer import (
    compose_config,
    hydra_app,
    is_chosen,
    output_dir,
    raw_for_folder,
    set_by_user,
)
from border_hydra.config.compose.folders import PRIMARY
from border_hydra.config.compose.hydra_private import Callbacks
from border_hydra.config.compose.raw import Raw, escaped, resolving, to_raw, translated_errors
from border_hydra.config.paths import pin_paths
from border_hydra.config.resolve import resolve
from border_hydra.config.secrets import with_variables
from border_hydra.errors import InputError
from border_hydra.jobs.job import Job
from border_hydra.jobs.result import RunResult
from border_hydra.runs.folder import RunFolder, new_output_dir


def run_as_job(
    overrides: Sequence[str],
    config_dirs: Iterable[Path | str],
    task: Callable[[Job], RunResult],
    saved: Raw | None = None,
) -> RunResult:
    """Compose the overrides, over conf/ or a `saved` config, and call `task(job)` inside a Hydra job.

    The job's return value is the result's score. A refusal leaves no folder behind.
    """
    with hydra_app(config_dirs, saved) as hydra:
        cfg = compose_config(hydra, overrides)
        if cfg.hydra.mode == RunMode.MULTIRUN:
            raise InputError(
                "hydra.mode=MULTIRUN in a config file starts no sweep. Add -m, or hydra.mode=RUN."
            )
        cfg.hydra.mode = RunMode.RUN
        folder = output_dir(cfg, "run")
        raw = pin_paths(raw_for_folder(cfg, folder))
        config = resolve(raw)
        unused_keys.check(raw, config, set_by_user(hydra.config_loader))
        with resolving(cfg):
            context = HydraContext(hydra.config_loader, Callbacks(cfg))
        if is_chosen(cfg, "run"):
            made = _make(folder)
        else:
            folder = new_output_dir(config.label)
            made = [folder]
        try:
            return _run(cfg, context, Job(raw, folder, resolved=config), task)
        except (InputError, KeyboardInterrupt):
            _remove_unused(made)
            raise


def _run(cfg: DictConfig, context: HydraContext, checked: Job, task: Callable[[Job], RunResult]) -> RunResult:
    """Call `task` between Hydra's callbacks. `checked` is the job as it was composed before they ran."""
    start, folder = Path.cwd(), checked.run_dir
    results: list[RunResult] = []
    errors: list[Exception] = []

    def task_function(task_cfg: DictConfig) -> float:
        try:
            raw = with_variables(pin_paths(to_raw(task_cfg), start), cfg.hydra.job.env_set)
            # Inside the job, callbacks, `env_set` and the final folder may have changed the config's values.
            unchanged = raw == checked.raw and not checked.config.variables
            run_dir = folder if Path.cwd() == start else start / folder
            results.append(task(Job(raw, run_dir, resolved=checked.config if unchanged else None)))
        except Exception as error:
            errors.append(error)
            raise
        (result,) = results
        if result.status == "failed":
            raise RuntimeError(result.error)  # for Hydra's callbacks; the caller gets the result
        return math.nan if result.score is None else result.score

    cfg.hydra.run.dir = escaped(str(folder))
    cfg.hydra.runtime.output_dir = escaped(str(start / folder))
    with translated_errors(()):
        with resolving(cfg):
            configure_log(cfg.hydra.hydra_logging, cfg.hydra.verbose)
            context.callbacks.on_run_start(config=cfg, config_name=PRIMARY)
        returned = run_job(task_function, cfg, "hydra.run.dir", None, context)
        with resolving(cfg):
            context.callbacks.on_run_end(config=cfg, config_name=PRIMARY, job_return=returned)
    if errors:
        raise errors[0]
    return results[0]


def _make(folder: Path) -> list[Path]:
    """Make the chosen folder. Returns those that were not there, the innermost first."""
    try:
        RunFolder(folder).check_unused()  # before Hydra writes its log or .hydra/ into it
        real = folder.resolve()  # as written, new/../old does not exist yet, though old does
        missing = [path for path in (real, *real.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another hydra.run.dir."
        ) from error
    return missing


def _remove_unused(made: list[Path]) -> None:
    """Remove the folders that were made, unless a run has begun there. A run locks before it writes."""
    if made and not any(made[0].rglob(".lock")) and not RunFolder(made[0]).holds_run():
        shutil.rmtree(made[0], ignore_errors=True)
        with suppress(OSError):
            for parent in made[1:]:
                parent.rmdir()
