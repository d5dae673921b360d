"""Runs the packed launcher's worker processes. They are reused, since importing torch is slow.

Unlike with `ProcessPoolExecutor`, a worker that dies loses only its own item.
"""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
from hydra.core.singleton import Singleton

from border_hydra.sweeps.stopping import StopFile


@dataclass(frozen=True)
class WorkerCrash:
    """Takes the place of the result when a worker dies."""

    cause: str


class _Worker:
    def __init__(self, setup: bytes) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would inherit threads and CUDA's state
        self.pipe, child_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(child_end,))
        self.process.start()
        child_end.close()
        self.item: Any = None
        self.bytes = 0
        with suppress(ConnectionError):  # its death is noticed when it is waited for
            self.pipe.send_bytes(setup)

    def begin(self, item: Any, size: int) -> None:
        self.item, self.bytes = item, size
        with suppress(ConnectionError):
            self.pipe.send(item)

    def result(self) -> Any:
        with suppress(EOFError, ConnectionError):
            if self.pipe.poll():
                return self.pipe.recv()
        self.pipe.close()
        self.process.join()
        code = self.process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        return WorkerCrash(f"its process {how}")


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, ConnectionError):  # the sweep has no more work, or is gone
        work, hydra_state = pipe.recv()
        Singleton.set_state(hydra_state)  # the app's resolvers and structured configs
        while True:
            pipe.send_bytes(cloudpickle.dumps(work(pipe.recv())))


def run_in_workers(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    bytes_of: Callable[[Any], int],
    workers: int,
    memory: int,
    stop: StopFile,
) -> Iterator[tuple[Any, Any]]:
    """Call `work` on each item in worker processes, and yield each item with its result or a `WorkerCrash`.

    Items begin in order, as many at once as `workers` and `memory` allow. None begins after a stop.
    """
    # Plain pickling cannot carry a function that `hydra.main` has replaced in its module, or a resolver.
    setup = cloudpickle.dumps((work, Singleton.get_state()))
    waiting = list(range(len(items)))
    size = cache(lambda index: bytes_of(items[index]))  # only when its turn comes, as there may be thousands
    idle: list[_Worker] = []
    busy: list[_Worker] = []
    try:
        while busy or (waiting and stop.get() is None):
            while len(busy) < workers and stop.get() is None:
                free = memory - sum(worker.bytes for worker in busy)
                ready = next((index for index in waiting if size(index) <= free or not busy), None)
                if ready is None:
                    break
                waiting.remove(ready)
                busy.append(idle.pop() if idle else _Worker(setup))
                busy[-1].begin(items[ready], size(ready))
            # A dead worker's pipe can be held open by its own children, so the process is polled as well.
            readable = wait([worker.pipe for worker in busy], timeout=1)
            for worker in [w for w in busy if w.pipe in readable or not w.process.is_alive()]:
                busy.remove(worker)
                result = worker.result()
                if not isinstance(result, WorkerCrash):
                    idle.append(worker)
                yield worker.item, result
    finally:
        for worker in idle + busy:
            worker.pipe.close()
        for worker in idle + busy:
            worker.process.join()
