"""Hands a sweep's jobs to its launcher, and recovers when the launcher loses some."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from border_hydra.config.compose.overrides import path_override
from border_hydra.config.compose.raw import as_written, escaped
from border_hydra.console import log
from border_hydra.runs.gpu_assignment import GpuSharing, sharing_local_gpus
from border_hydra.sweeps.folder import PackRecords
from border_hydra.sweeps.launch import launchers
from border_hydra.sweeps.launch.packing import PackSettings
from border_hydra.sweeps.launch.ray_instance import is_private, ray_cpus, start_ray, stop_ray
from border_hydra.sweeps.launch.runner import JobRunner
from border_hydra.sweeps.stopping import StopFile


def pin_folder(cfg: DictConfig, path: Path) -> None:
    """Set `hydra.sweep.dir`, also for the jobs that are composed from this config."""
    cfg.hydra.overrides.hydra.append(path_override("hydra.sweep.dir", path))
    cfg.hydra.sweep.dir = escaped(str(path))


class _OverridesUntilStop(list[list[str]]):
    """A list of the jobs' overrides whose iteration ends when the sweep is stopped.

    Otherwise a launcher would go on to compose every remaining job and make a folder for it.
    """

    def __init__(self, overrides: Iterable[list[str]], stop: StopFile) -> None:
        super().__init__(overrides)
        self._stop = stop

    def __iter__(self) -> Iterator[list[str]]:
        return takewhile(lambda _: self._stop.get() is None, super().__iter__())


class Dispatcher:
    """Runs packs of jobs on the launcher that the config names, with `runner` as Hydra's task function."""

    def __init__(self, context: HydraContext, cfg: DictConfig, runner: JobRunner, devices: set[str]) -> None:
        """`devices` are the jobs' values of `device`."""
        self.devices = devices
        self.name = launchers.name_of(cfg)
        self.context = context
        self.cfg = launchers.with_training_defaults(cfg, runner.threads)
        # Launchers compose each job again where it runs.
        pin_folder(self.cfg, runner.folder.path)
        if not runner.recompose:
            # Without the job's own overrides, `search=` or a preset no longer chooses the sweeper and the
            # launcher, so their settings would not compose. They have already been applied.
            applied = ("hydra.sweeper.", "hydra.launcher.")
            given = self.cfg.hydra.overrides
            given.hydra = [
                text for text in as_written(given.hydra) if not text.lstrip("+~").startswith(applied)
            ]
        # With one job at a time, joblib starts no worker.
        in_process = self.name == "basic" or (self.name == "joblib" and self.cfg.hydra.launcher.n_jobs == 1)
        self.runner = replace(runner, in_process=in_process, requeues=self.name.startswith("submitit"))
        self._cancelled: list[PackRecords] = []  # in Slurm's queue, before they ran

    def run(self, packs: Sequence[PackRecords]) -> None:
        # submitit's local executor starts all that it is given at once.
        size = (
            launchers.parallel_jobs(self.runner.threads)
            if self.name == "submitit_local"
            else max(1, len(packs))
        )
        for start in range(0, len(packs), size):
            self._run_batch(packs[start : start + size])

    def _run_batch(self, packs: Sequence[PackRecords]) -> None:
        """Launch the packs, and record a failure for each job that the launcher loses.

        Under joblib and Ray, one process that dies ends the whole batch. The packs that were running are then
        retried one at a time, so that only the one that dies again fails.
        """
        folder = self.runner.folder
        while packs and (error := self._launch(packs)) and self.runner.stop.get() is None:
            lost = [
                pack
                for pack in packs
                if not all(map(folder.has_outcome, pack)) and pack not in self._cancelled
            ]
            suspects = [pack for pack in lost if folder.has_begun(pack[0])]
            if self.name not in ("joblib", "ray") or len(packs) == 1 or not suspects:
                if lost:
                    log.error("The %s launcher lost jobs: %s", self.name, error)
                for pack in lost:
                    folder.record_lost(pack, f"{self.name} launcher: {error}")
                return
            log.warning("A worker died (%s). The jobs that were running go on one at a time.", error)
            for pack in suspects:
                self._run_batch([pack])
            packs = [pack for pack in lost if pack not in suspects]

    def _launch(self, packs: Sequence[PackRecords]) -> str | None:
        """Run the packs and wait for them. Return the launcher's own error, if it raised one."""
        if self.runner.stop.get() is not None:
            return None
        first = packs[0][0].number
        overrides = _OverridesUntilStop((self.runner.overrides(pack[0]) for pack in packs), self.runner.stop)
        try:
            if self.name == "ray":
                start_ray(self._ray_settings("init"), self.runner.threads)
            with self._gpu_sharing(len(packs)) as gpu_sharing, self._watching_slurm(packs):
                runner = replace(self.runner, packs=dict(enumerate(packs, first)), gpu_sharing=gpu_sharing)
                launcher = Plugins.instance().instantiate_launcher(self.context, runner, self.cfg)
                launcher.launch(overrides, initial_job_idx=first)
        except Exception as error:
            log.debug("The launcher raised", exc_info=True)
            if self.name == "ray":
                stop_ray()  # ends its other jobs, which hold their folders' locks
            return f"{type(error).__name__}: {str(error).strip()}"
        return None

    def _watching_slurm(self, packs: Sequence[PackRecords]) -> AbstractContextManager[None]:
        if self.name != "submitit_slurm":
            return nullcontext()
        from border_hydra.sweeps.launch.slurm_queue import watching_queue

        logs = self.cfg.hydra.launcher.submitit_folder
        return watching_queue(self.runner.stop, logs, lambda index: self._cancelled.append(packs[index]))

    def _gpu_sharing(self, count: int) -> AbstractContextManager[GpuSharing]:
        """Work out how many workers run `count` packs at once, and so how they share the GPUs."""
        launcher = self.cfg.hydra.launcher
        if self.name == "packed":
            workers = PackSettings.of(launcher).workers(self.runner.threads)
        elif self.name == "joblib":
            from joblib import effective_n_jobs

            workers = effective_n_jobs(launcher.n_jobs)
        elif self.name == "submitit_local":
            workers = count
        elif self.name == "ray" and (gpus := self._ray_settings("remote").get("num_gpus")):
            return nullcontext(GpuSharing(min(count, max(1, int(1 / gpus)))))  # Ray shows each job its GPU
        elif self.name == "ray" and is_private(self._ray_settings("init")):
            cpus = self._ray_settings("remote")["num_cpus"]
            workers = max(1, int(ray_cpus() / cpus)) if cpus else count
        else:
            return nullcontext(GpuSharing())
        return sharing_local_gpus(min(workers, count), self.devices)

    def _ray_settings(self, section: str) -> Any:
        return OmegaConf.to_container(self.cfg.hydra.launcher.ray[section], resolve=True)
