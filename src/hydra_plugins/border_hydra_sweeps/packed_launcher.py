"""`hydra/launcher=packed`."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class PackedLauncher(Launcher):
    """Runs the packs that the sweep planned from these settings, in processes spread over the cores."""

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.task = task_function

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from border_hydra.sweeps.packing import PackSettings
        from border_hydra.sweeps.pool import run_units
        from border_hydra.sweeps.task import Task

        task = self.task
        if not isinstance(task, Task):
            raise TypeError("hydra/launcher=packed runs only the sweeps of `border-hydra -m`.")
        run_units(task, PackSettings.of(self.settings))
        return [
            JobReturn(overrides, status=JobStatus.COMPLETED, _return_value=task.score(unit))
            for overrides, unit in zip(job_overrides, task.units.values(), strict=True)
        ]
