"""Composes and runs the jobs of a Hydra multirun, as each of Hydra's own launchers does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.utils import JobReturn, run_job
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

# The largest pack whose members are Hydra jobs. They are nested calls, and Python's stack is 1,000 deep.
MAX_NESTED = 100


@dataclass(frozen=True)
class HydraJobs:
    """Makes Hydra jobs from `master`, the multirun's config, and each job's overrides."""

    context: HydraContext
    master: DictConfig

    def make_sweep_dir(self) -> Path:
        folder = Path(self.master.hydra.sweep.dir).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def compose(self, overrides: Sequence[str], number: int) -> DictConfig:
        cfg = self.context.config_loader.load_sweep_config(self.master, list(overrides))
        cfg.hydra.job.num = cfg.hydra.job.id = number
        return cfg

    def run(self, overrides: Sequence[str], number: int, function: TaskFunction) -> JobReturn:
        cfg = self.compose(overrides, number)
        return run_job(function, cfg, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)
