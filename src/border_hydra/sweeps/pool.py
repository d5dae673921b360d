"""The packed launcher's processes. Each takes one pack after another, since importing torch is slow."""

import multiprocessing
import signal
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from border_hydra.sweeps.folder import Outcome
from border_hydra.sweeps.packing import WORKER_BYTES, PackSettings, job_bytes
from border_hydra.sweeps.task import Task, Unit


class _Worker:
    def __init__(self, task: Task) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would inherit threads and CUDA's state
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(task, theirs))
        self.process.start()
        theirs.close()
        self.unit: Unit = ()
        self.bytes = 0

    def close(self) -> None:
        self.pipe.close()
        self.process.join()


def _serve(task: Task, pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError):  # the sweep has no more work, or is gone
        while True:
            pipe.send(task.run(pipe.recv()))


def _bytes(task: Task, unit: Unit) -> int:
    return WORKER_BYTES + len(unit) * job_bytes(task.folder.read_config(unit[0]))


def run_units(task: Task, settings: PackSettings) -> None:
    """Run the task's units, largest first, as many at once as cores and memory allow."""
    workers, memory = settings.workers(task.threads), settings.memory()
    waiting = sorted(((unit, _bytes(task, unit)) for unit in task.units.values()), key=lambda w: -len(w[0]))
    idle: list[_Worker] = []
    busy: list[_Worker] = []
    try:
        while busy or (waiting and task.stop.get() is None):
            while len(busy) < workers and task.stop.get() is None:
                free = memory - sum(worker.bytes for worker in busy)
                ready = next((entry for entry in waiting if entry[1] <= free or not busy), None)
                if ready is None:
                    break
                waiting.remove(ready)
                worker = idle.pop() if idle else _Worker(task)
                worker.unit, worker.bytes = ready
                busy.append(worker)
                with suppress(ConnectionError):  # its death is noticed below
                    worker.pipe.send(worker.unit)
            # A dead worker's pipe can be held open by its own children, so the process is polled as well.
            answered = wait([worker.pipe for worker in busy], timeout=1)
            for worker in [w for w in busy if w.pipe in answered or not w.process.is_alive()]:
                busy.remove(worker)
                if worker.pipe in answered and _has_answered(worker):
                    idle.append(worker)
                else:
                    _bury(task, worker)
    finally:
        for worker in idle + busy:
            worker.pipe.close()
        for worker in idle + busy:
            worker.close()


def _has_answered(worker: _Worker) -> bool:
    try:
        worker.pipe.recv()
    except (EOFError, ConnectionError):
        return False
    return True


def _bury(task: Task, worker: _Worker) -> None:
    worker.close()
    if task.stop.get() is not None:
        return
    code = worker.process.exitcode or 0
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    for job in worker.unit:
        if not task.folder.reported(job):
            task.folder.write_outcome(job, Outcome("failed", cause=f"its process {how}"))
