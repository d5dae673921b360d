"""Handing a sweep's jobs to its launcher."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from border_hydra.runs.console import log
from border_hydra.sweeps import launchers
from border_hydra.sweeps.folder import Outcome
from border_hydra.sweeps.ray_instance import start_ray, stop_ray
from border_hydra.sweeps.task import Task, Unit


def path_override(key: str, path: object) -> str:
    """An override that sets `key` to this path, whatever characters it holds."""
    return f"{key}=" + QuotedString(str(path).replace("${", "\\${"), Quote.single).with_quotes()


class Dispatcher:
    def __init__(self, context: HydraContext, cfg: DictConfig, task: Task, fresh: bool) -> None:
        """`fresh` says that the jobs' overrides still compose, which a resume cannot count on."""
        self.name = launchers.name_of(cfg)
        self.context = context
        self.cfg = launchers.fitted(cfg, task.threads)
        # Launchers compose each job again where it runs, which only Hydra's own hooks have any use for.
        self.recompose = fresh and bool(cfg.hydra.callbacks or cfg.hydra.job.env_set)
        if not self.recompose:
            # These have done their work, and fit only a sweeper or launcher that `search=` or a preset chose.
            spent = ("hydra.sweeper.", "hydra.launcher.")
            given = self.cfg.hydra.overrides
            given.hydra = [text for text in given.hydra if not text.lstrip("+~").startswith(spent)]
        # With one job at a time, joblib starts no worker.
        in_process = self.name == "basic" or (self.name == "joblib" and self.cfg.hydra.launcher.n_jobs == 1)
        self.task = replace(task, in_process=in_process, requeues=self.name.startswith("submitit"))

    def run(self, units: Sequence[Unit]) -> None:
        # submitit's local executor starts all that it is given at once.
        size = launchers.slots(self.task.threads) if self.name == "submitit_local" else max(1, len(units))
        for start in range(0, len(units), size):
            self._run_batch(units[start : start + size])

    def _run_batch(self, units: Sequence[Unit]) -> None:
        """A process that dies ends joblib's and Ray's whole batch; find out whose it was and go on."""
        folder = self.task.folder
        while units and (error := self._launch(units)) and self.task.stop.get() is None:
            lost = [unit for unit in units if not all(map(folder.reported, unit))]
            suspects = [unit for unit in lost if folder.has_begun(unit[0])]
            if self.name not in ("joblib", "ray") or len(units) == 1 or not suspects:
                log.error("The %s launcher lost jobs: %s", self.name, error)
                for job in (job for unit in lost for job in unit if not folder.reported(job)):
                    folder.write_outcome(job, Outcome("failed", cause=f"{self.name} launcher: {error}"))
                return
            log.warning("A worker died (%s). The jobs that were running go on one at a time.", error)
            for unit in suspects:
                self._run_batch([unit])
            units = [unit for unit in lost if unit not in suspects]

    def _launch(self, units: Sequence[Unit]) -> str | None:
        """Run the units and wait for them. Returns what went wrong in the launcher itself."""
        if self.task.stop.get() is not None:
            return None
        first = units[0][0].number
        task = replace(self.task, units=dict(enumerate(units, first)))
        overrides = [
            [*(job.overrides if self.recompose else ()), path_override("hydra.sweep.subdir", job.subdir)]
            for job, *_ in units
        ]
        try:
            if self.name == "ray":
                settings: Any = OmegaConf.to_container(self.cfg.hydra.launcher.ray.init, resolve=True)
                start_ray(settings, task.threads)
            launcher = Plugins.instance().instantiate_launcher(self.context, task, self.cfg)
            launcher.launch(overrides, initial_job_idx=first)
        except Exception as error:
            log.debug("The launcher raised", exc_info=True)
            if self.name == "ray":
                stop_ray()  # ends its other jobs, which hold their folders' locks
            return f"{type(error).__name__}: {str(error).strip()}"
        return None
