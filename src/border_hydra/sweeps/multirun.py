"""`border-hydra -m`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from border_hydra.config.compose import hydra_app, normalize_overrides, translated_errors
from border_hydra.errors import InputError
from border_hydra.runs.console import configure_logging
from border_hydra.sweeps import launchers
from border_hydra.sweeps.closing import close
from border_hydra.sweeps.sweep import Sweep


def run_sweep(overrides: list[str], config_dirs: list[Path]) -> int:
    """Run every job of a Hydra multirun and return the exit status."""
    with open_sweep(overrides, config_dirs) as sweep:
        cfg = sweep.cfg
        arguments = list(cfg.hydra.overrides.task)
        if str(cfg.hydra.sweeper._target_).endswith(".BasicSweeper"):
            # Hydra's own would write to the folder before the jobs are checked, and stop at a failed one.
            sweep.run(sweep.add([sweep.compose(job, n) for n, job in enumerate(_grid(sweep, arguments))]))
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
        return close(sweep)


@contextmanager
def open_sweep(overrides: list[str], config_dirs: Sequence[Path]) -> Iterator[Sweep]:
    """Hydra, set up for a multirun with these overrides."""
    configure_logging()
    with hydra_app(config_dirs) as hydra:
        with translated_errors(overrides):
            overrides = normalize_overrides(overrides)
            for text in overrides:
                if text.startswith("hydra/launcher="):
                    launchers.require_extra(text.partition("=")[2])
            cfg = hydra.compose_config("config", overrides, RunMode.MULTIRUN)
            cfg.hydra.mode = RunMode.MULTIRUN
            callbacks = Callbacks(cfg)
            context = HydraContext(config_loader=hydra.config_loader, callbacks=callbacks)
            sweep = Sweep(context, cfg, config_dirs)
        with sweep:
            callbacks.on_multirun_start(config=cfg, config_name="config")
            yield sweep
            callbacks.on_multirun_end(config=cfg, config_name="config")


def _grid(sweep: Sweep, arguments: list[str]) -> list[list[str]]:
    texts = [f"{key}={value}" for key, value in (sweep.cfg.hydra.sweeper.params or {}).items()] + arguments
    with translated_errors(texts):
        parsed = OverridesParser.create(config_loader=sweep.context.config_loader).parse_overrides(texts)
    for override in parsed:
        if override.is_interval_sweep():
            raise InputError(
                f"{override.input_line} is an interval, and a grid needs single values. "
                "List them, or search it with hydra/sweeper=optuna."
            )
        if override.is_sweep_override() and not any(True for _ in override.sweep_string_iterator()):
            raise InputError(f"{override.input_line} has no values, so the sweep has no jobs. Give it some.")
    return BasicSweeper.split_arguments(parsed, None)[0]


def _never_called(cfg: DictConfig) -> None:
    raise InputError("This sweeper runs jobs without its launcher. Use hydra/sweeper=basic or optuna.")


class _Stopped(BaseException):
    """Leaves a sweeper's loop after a signal."""


class SweepLauncher(Launcher):
    """What a sweeper sees in the launcher's place, so that its jobs are recorded like any others."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    def setup(self, **_: Any) -> None:
        """The sweep sets up the real launcher for each batch."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        sweep = self.sweep
        first = len(sweep.manifest.jobs)
        jobs = sweep.add([sweep.compose(job, n) for n, job in enumerate(job_overrides, first)])
        sweep.run(jobs)
        if sweep.stop.get() is not None:
            raise _Stopped
        returns = []
        for job in jobs:
            score = sweep.folder.outcome(job).score
            folder = str(sweep.folder.run_dir(job))
            returns.append(JobReturn(job.overrides, working_dir=folder, status=JobStatus.COMPLETED))
            returns[-1].return_value = math.nan if score is None else score
        return returns
