"""`hydra/launcher=packed` for the sweeps of `border-hydra -m`."""

from functools import partial

from hydra.core.utils import JobReturn, JobStatus

from border_hydra.sweeps.folder import PackRecords
from border_hydra.sweeps.launch.hydra_jobs import HydraJobs
from border_hydra.sweeps.launch.packing import WORKER_BYTES, PackSettings, job_bytes
from border_hydra.sweeps.launch.pool import Death, in_workers
from border_hydra.sweeps.launch.runner import JobRunner


def launch_packs(hydra: HydraJobs, runner: JobRunner, settings: PackSettings) -> list[JobReturn]:
    """Run the runner's packs, largest first."""
    folder = runner.folder
    packs = sorted(runner.packs.values(), key=len, reverse=True)

    def bytes_of(pack: PackRecords) -> int:
        return WORKER_BYTES + len(pack) * job_bytes(folder.read_config(pack[0]))

    work = partial(_as_hydra_jobs, hydra, runner) if runner.recompose else runner.run
    limits = settings.workers(runner.threads), settings.memory()
    for pack, answer in in_workers(work, packs, bytes_of, *limits, runner.stop):
        if isinstance(answer, Death) and runner.stop.get() is None:
            for job in (job for job in pack if not folder.reported(job)):
                folder.write_outcome(job, folder.failure(job, answer.cause))
    returns = []
    for job, *_ in runner.packs.values():
        returns.append(JobReturn(job.overrides, status=JobStatus.COMPLETED))
        returns[-1].return_value = runner.score(job)
    return returns


def _as_hydra_jobs(hydra: HydraJobs, runner: JobRunner, pack: PackRecords, index: int = 0) -> None:
    """Open each member's Hydra job inside the one before, so that all start before training and end after."""
    job = pack[index]

    def function(_: object) -> float:
        if index + 1 < len(pack):
            _as_hydra_jobs(hydra, runner, pack, index + 1)
        else:
            runner.run(pack)
        return runner.score(job)

    returned = hydra.run(runner.overrides(job), job.number, function)
    _ = returned.return_value  # raises what the job raised
