"""Assigns a sweep's workers on one machine to its GPUs.

Each worker holds a numbered slot while it runs a job. The number decides its GPU and its share of the memory.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WorkerSlot:
    """A worker's numbered slot among those that run at once."""

    number: int = 0
    workers: int = 1  # how many run at once
    spread: bool = True  # False where a job names its GPU, since all may then be on one

    def gpu(self, gpus: int) -> int:
        return self.number % gpus

    def sharers(self, gpus: int) -> int:
        """Return how many workers use this slot's GPU, including its own."""
        workers = max(self.workers, self.number + 1)
        return len(range(self.gpu(gpus), workers, gpus)) if self.spread else workers


_current = WorkerSlot()
_latest = 0  # the number of the slot that this process held last


def current() -> WorkerSlot:
    """Return the slot that this process holds. Outside a sweep, that is the only slot of one."""
    return _current


@dataclass(frozen=True)
class GpuSharing:
    """Hands out slots to the workers of one launch.

    Launchers do not number their workers, so each locks a numbered file. A dead worker's slot is free again.
    """

    workers: int = 1
    spread: bool = True
    folder: Path | None = None  # holds the lock files; None where a scheduler hands out the GPUs

    @contextmanager
    def take_slot(self) -> Iterator[None]:
        """Hold a free slot within the block, and make it the `current` one."""
        global _current, _latest
        before = _current
        with self._free_number() as number:
            _current, _latest = WorkerSlot(number, self.workers, self.spread), number
            try:
                yield
            finally:
                _current = before

    @contextmanager
    def _free_number(self) -> Iterator[int]:
        if self.folder is None:
            yield 0
            return
        import filelock

        # A process keeps its memory on a GPU between jobs, so it goes back to that one.
        for number in itertools.chain([_latest] if _latest < self.workers else [], itertools.count()):
            lock = filelock.FileLock(self.folder / str(number))
            with suppress(filelock.Timeout):
                lock.acquire(timeout=0)
                break
        try:
            yield number
        finally:
            lock.release()


@contextmanager
def sharing_local_gpus(workers: int, devices: Iterable[str]) -> Iterator[GpuSharing]:
    """Yield slots for workers that all see this machine's GPUs. `devices` are their jobs' `device` values."""
    with tempfile.TemporaryDirectory(prefix="border-hydra-slots-", ignore_cleanup_errors=True) as folder:
        yield GpuSharing(workers, not any(":" in device for device in devices), Path(folder))
