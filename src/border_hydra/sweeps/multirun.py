"""Runs `border-hydra -m`: sets up Hydra, takes the jobs from the sweeper and hands them to a `Sweep`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from border_hydra.config.compose.composer import compose_config, hydra_app
from border_hydra.config.compose.folders import PRIMARY
from border_hydra.config.compose.hydra_private import Callbacks
from border_hydra.config.compose.raw import Raw, as_written, translated_errors
from border_hydra.console import configure_logging, log
from border_hydra.errors import InputError
from border_hydra.sweeps.composer import ComposedJob
from border_hydra.sweeps.grid import grid, parse_sweep
from border_hydra.sweeps.launch import launchers
from border_hydra.sweeps.summary import finish_sweep
from border_hydra.sweeps.sweep import Sweep

PROGRESS_SECONDS = 5


def run_sweep(
    overrides: list[str], config_dirs: list[Path], saved: Raw | None = None, trust: bool = False
) -> int:
    """Run every job of a Hydra multirun, over conf/ or a `saved` config, and return the exit status.

    With `trust`, a dataset may name an environment of its own.
    """
    with open_sweep(overrides, config_dirs, saved) as sweep:
        sweep.trust_datasets = trust
        cfg = sweep.cfg
        arguments = as_written(cfg.hydra.overrides.task)
        if str(cfg.hydra.sweeper._target_).endswith(".BasicSweeper"):
            # Hydra's own would write to the folder before the jobs are checked, and stop at a failed one.
            limit = cfg.hydra.sweeper.max_batch_size or 0
            jobs = sweep.add(_compose_grid(sweep, arguments))
            size = limit if limit > 0 else len(jobs)
            for start in range(0, len(jobs), size):
                # A job may already have run, in the pack of a job from an earlier batch.
                sweep.run([job for job in jobs[start : start + size] if not sweep.folder.has_outcome(job)])
        else:
            with translated_errors(overrides):
                sweeper = Plugins.instance().instantiate_sweeper(
                    hydra_context=sweep.context, task_function=_never_called, config=cfg
                )
            sweeper.launcher = SweepLauncher(sweep)
            if cfg.hydra.sweeper._target_.split(".")[1] != "border_hydra_sweeps":
                sweep.add([])  # other sweepers write into the folder before their first job
            with suppress(_Stopped):
                sweeper.sweep(arguments=arguments)
        return finish_sweep(sweep)


@contextmanager
def open_sweep(
    overrides: list[str], config_dirs: Sequence[Path], saved: Raw | None = None
) -> Iterator[Sweep]:
    """Set up Hydra for a multirun with these overrides, and yield a `Sweep` that has no jobs yet."""
    configure_logging()
    with hydra_app(config_dirs, saved) as hydra:
        with translated_errors(overrides):
            for text in overrides:
                if text.startswith("hydra/launcher="):
                    launchers.require_extra(text.partition("=")[2])
            cfg = compose_config(hydra, overrides, RunMode.MULTIRUN)
            cfg.hydra.mode = RunMode.MULTIRUN
            callbacks = Callbacks(cfg)
            context = HydraContext(config_loader=hydra.config_loader, callbacks=callbacks)
            sweep = Sweep(context, cfg, config_dirs, saved)
        with closing(sweep):
            callbacks.on_multirun_start(config=cfg, config_name=PRIMARY)
            yield sweep
            callbacks.on_multirun_end(config=cfg, config_name=PRIMARY)


def _compose_grid(sweep: Sweep, arguments: list[str]) -> list[ComposedJob]:
    with translated_errors(arguments):
        params = dict(sweep.cfg.hydra.sweeper.params or {})
    lines = grid(parse_sweep(params, arguments, sweep.context.config_loader))
    jobs, logged_at = [], time.monotonic()
    for number, overrides in enumerate(lines):
        jobs.append(sweep.compose(overrides, number))
        if time.monotonic() - logged_at > PROGRESS_SECONDS:
            log.info("Checked the configs of %d of %d jobs", number + 1, len(lines))
            logged_at = time.monotonic()
    return jobs


def _never_called(cfg: DictConfig) -> None:
    raise InputError("This sweeper runs jobs without its launcher. Use hydra/sweeper=basic or optuna.")


class _Stopped(BaseException):
    """Raised to leave a sweeper's loop after a signal."""


class SweepLauncher(Launcher):
    """Takes the place of a sweeper's launcher, so that the sweep records the sweeper's jobs and runs them."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    def setup(self, **_: Any) -> None:
        """Do nothing, since the sweep sets up the real launcher for each batch."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        sweep = self.sweep
        first = len(sweep.manifest.jobs)
        jobs = sweep.add([sweep.compose(job, n) for n, job in enumerate(job_overrides, first)])
        sweep.run(jobs)
        if sweep.stop.get() is not None:
            raise _Stopped
        returns = []
        for job in jobs:
            folder = str(sweep.folder.run_dir(job))
            returns.append(JobReturn(job.overrides, working_dir=folder, status=JobStatus.COMPLETED))
            returns[-1].return_value = sweep.folder.return_value(job)
        return returns
