"""Implements `hydra/launcher=packed`.

`border-hydra -m` hands it packs of jobs to train. A user's own `@hydra.main` app hands it a function, which
is called once for each job. Both use the worker processes of pool.py.
"""

import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.types import TaskFunction
from omegaconf import DictConfig, OmegaConf

from border_hydra.console import configure_logging, log, shell_path
from border_hydra.runs.gpu_assignment import GpuSharing, sharing_local_gpus
from border_hydra.sweeps.folder import PackRecords
from border_hydra.sweeps.launch.hydra_jobs import HydraJobs
from border_hydra.sweeps.launch.packing import WORKER_BYTES, PackSettings, job_bytes
from border_hydra.sweeps.launch.pool import WorkerCrash, run_in_workers
from border_hydra.sweeps.launch.runner import JobRunner
from border_hydra.sweeps.launch.worker import as_worker
from border_hydra.sweeps.stopping import StopFile, stop_on_signal, stop_run_when


def launch_packs(hydra: HydraJobs, runner: JobRunner, settings: PackSettings) -> None:
    """Run the runner's packs in worker processes, largest first."""
    folder = runner.folder
    packs = sorted(runner.packs.values(), key=len, reverse=True)

    def bytes_of(pack: PackRecords) -> int:
        return WORKER_BYTES + len(pack) * job_bytes(folder.read_config(pack[0]))

    work = partial(_as_hydra_jobs, hydra, runner) if runner.recompose else runner.run
    workers = settings.workers(runner.threads)
    for pack, result in run_in_workers(work, packs, bytes_of, workers, settings.memory(), runner.stop):
        if isinstance(result, WorkerCrash) and runner.stop.get() is None:
            folder.record_lost(pack, result.cause)


def _as_hydra_jobs(hydra: HydraJobs, runner: JobRunner, pack: PackRecords, index: int = 0) -> None:
    """Open each member's Hydra job inside the one before, so that all start before training and end after."""
    job = pack[index]

    def function(_: object) -> float:
        if index + 1 < len(pack):
            _as_hydra_jobs(hydra, runner, pack, index + 1)
        else:
            runner.run(pack)
        return runner.folder.return_value(job)

    returned = hydra.run(runner.overrides(job), job.number, function)
    _ = returned.return_value  # raises what the job raised


def launch_jobs(
    hydra: HydraJobs, function: TaskFunction, settings: PackSettings, jobs: Mapping[int, Sequence[str]]
) -> list[JobReturn]:
    """Call the function of a user's own app once for each job, given by its number, in worker processes."""
    configure_logging()
    folder = hydra.make_sweep_dir()
    configs = [hydra.compose(overrides, number) for number, overrides in jobs.items()]
    workers = settings.workers(max(int(OmegaConf.select(cfg, "threads", default=1)) for cfg in configs))
    if 0 in jobs:
        log.info("Each job calls your function, so jobs are not stacked: they run %d at a time.", workers)
    items = [(number, list(overrides)) for number, overrides in jobs.items()]
    devices = (str(OmegaConf.select(cfg, "device", throw_on_resolution_failure=False)) for cfg in configs)
    returns = {}
    with (
        stop_on_signal(folder, lambda: f"border-hydra resume {shell_path(folder)}/JOB, for each job") as stop,
        sharing_local_gpus(min(workers, len(jobs)), devices) as gpu_sharing,
    ):
        work = partial(_call_function, hydra, function, stop, gpu_sharing)
        results = run_in_workers(work, items, lambda _: WORKER_BYTES, workers, settings.memory(), stop)
        for (number, overrides), result in results:
            if isinstance(result, WorkerCrash):
                returns[number] = JobReturn(overrides, status=JobStatus.FAILED)
                returns[number].return_value = RuntimeError(f"Job {number} failed: {result.cause}")
            else:
                returns[number] = result
    if (signum := stop.clear()) is not None:
        raise SystemExit(128 + signum)
    return [returns[number] for number in jobs]


def _call_function(
    hydra: HydraJobs,
    function: TaskFunction,
    stop: StopFile,
    gpu_sharing: GpuSharing,
    job: tuple[int, list[str]],
) -> JobReturn:
    """Run one job of a user's own app. This is called in the worker process."""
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

    with as_worker(Path.cwd(), (), f"job {number}", gpu_sharing), stop_run_when(stop.get):
        return hydra.run(overrides, number, guarded)
