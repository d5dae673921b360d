"""Registers `hydra/launcher=packed` with Hydra."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class PackedLauncher(Launcher):
    """Runs a sweep's packs, or the jobs of a user's own `@hydra.main`, in worker processes."""

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context = hydra_context
        self.task_function = task_function
        self.config = config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:

        from border_hydra.sweeps.launch.hydra_jobs import HydraJobs
        from border_hydra.sweeps.launch.packed import launch_jobs, launch_packs
        from border_hydra.sweeps.launch.packing import PackSettings
        from border_hydra.sweeps.launch.runner import JobRunner

        settings, hydra = PackSettings.of(self.settings), HydraJobs(self.hydra_context, self.config)
        if isinstance(self.task_function, JobRunner):
            launch_packs(hydra, self.task_function, settings)
            return []  # the sweep reads its jobs' outcomes from its folder
        jobs = dict(enumerate(job_overrides, initial_job_idx))
        return launch_jobs(hydra, self.task_function, settings, jobs)
