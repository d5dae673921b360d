"""Watches a sweep's jobs in Slurm's queue, in place of submitit's own watcher.

submitit asks `sacct`, which a cluster without accounting cannot answer, and stops waiting for all jobs at the
first that is lost. A sweep must outlast every job that could still write to its folder.
"""

import getpass
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from submitit import SlurmJob
from submitit.slurm.slurm import SlurmInfoWatcher

from border_hydra.console import log
from border_hydra.sweeps.stopping import StopFile

LONGEST_PAUSE = 30.0  # seconds between two questions to Slurm


def _slurm(*words: str) -> list[str] | None:
    """Run a Slurm command and return the words that it prints, or None if it fails."""
    try:
        return subprocess.run(words, capture_output=True, text=True, check=True, timeout=20).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return None


def _squeue(*options: str) -> list[str] | None:
    return _slurm("squeue", "--noheader", "--all", *options)


def is_ending_this_job() -> bool:
    """Return whether Slurm is about to kill the job that this process is in."""
    job = os.environ.get("SLURM_JOB_ID")
    return job is not None and _squeue(f"--jobs={job}", "--format=%T") == ["COMPLETING"]


class QueueWatcher(SlurmInfoWatcher):
    """Polls `squeue`, and tells submitit that a job with no result is done only once all jobs have left."""

    def __init__(self, stop: StopFile) -> None:
        super().__init__(delay_s=600)
        self._stop, self._cancelled_pending = stop, False
        self._ids: dict[str, None] = {}  # in the order of their submission
        self._seen = self._empty = False
        self._began = self._next_poll = time.monotonic()

    def register_job(self, job_id: str) -> None:
        super().register_job(job_id)
        self._ids[job_id] = None

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        if mode != "cache":
            self._poll()
        # Jobs that were sent to another cluster never show in this one's queue.
        return self._empty if self._seen else super().is_done(job_id, mode)

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return "left the queue" if self._seen and self._empty else super().get_state(job_id, mode)

    def wait(self) -> None:
        while self._seen and not self._empty:
            time.sleep(1)
            self._poll()

    def never_ran(self, logs: str) -> list[int]:
        """Return the array indices of the jobs that left no log, having been cancelled as they waited."""
        jobs = [job for job in self._ids if "_" in job] or list(self._ids)  # submitit adds the array's own id
        return [index for index, job in enumerate(jobs) if SlurmJob(logs, job).stdout() is None]

    def _poll(self) -> None:
        arrays, now = {job.partition("_")[0] for job in self._ids}, time.monotonic()
        if self._seen and not self._cancelled_pending and self._stop.get() is not None:
            _slurm("scancel", "--state=PENDING", *arrays)
            self._cancelled_pending, self._began, self._next_poll = True, now, now
        if now >= self._next_poll:
            self._next_poll = now + min(LONGEST_PAUSE, (now - self._began) / 4)
            if (listed := _squeue(f"--user={getpass.getuser()}", "--format=%F")) is not None:
                self._empty = arrays.isdisjoint(listed)
                self._seen |= not self._empty


@contextmanager
def watching_queue(stop: StopFile, logs: str, on_cancelled: Callable[[int], None]) -> Iterator[None]:
    """Have submitit use a `QueueWatcher` within the block.

    If submitit gives up, wait for the remaining jobs, and call `on_cancelled` with the array index of each
    job that never ran.
    """
    queue = QueueWatcher(stop)
    before, SlurmJob.watcher = SlurmJob.watcher, queue
    try:
        yield
    except Exception:
        queue.wait()
        for index in (cancelled := queue.never_ran(logs)):
            on_cancelled(index)
        if cancelled and stop.get() is None:
            log.warning(
                "Some jobs left Slurm's queue without a log. They were cancelled, or their node "
                "could not start them or cannot see the sweep's folder."
            )
        raise
    finally:
        SlurmJob.watcher = before
