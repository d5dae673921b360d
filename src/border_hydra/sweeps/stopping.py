"""Stops a sweep's jobs after a signal.

The sweep's process turns a signal into a file in the sweep folder, and every job watches for that
file. It is the one channel that reaches the jobs of every launcher, on whatever machine they run.
"""

import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from border_hydra.training.signals import (
    STOP_SIGNALS,
    graceful_stop,
    handling,
    means_exit_now,
    request_stop,
    say,
)

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class StopFile:
    """A file whose presence asks a sweep's jobs to stop. Its suffix is the number of the signal."""

    path: Path

    def set(self, signum: int) -> None:
        # An empty file whose name holds the signal appears whole, and needs no room on a full disk.
        self._named(signum).touch()

    def get(self) -> int | None:
        """Return the signal that stopped the sweep, or None while it goes on."""
        return next((int(signum) for signum in STOP_SIGNALS if self._named(signum).exists()), None)

    def clear(self) -> int | None:
        """Remove the file, and return the signal that it held."""
        found = self.get()
        for signum in STOP_SIGNALS:
            self._named(signum).unlink(missing_ok=True)
        return found

    def _named(self, signum: int) -> Path:
        return self.path.with_suffix(f".{int(signum)}")


@contextmanager
def stop_on_signal(folder: Path, resume_command: Callable[[], str]) -> Iterator[StopFile]:
    """Yield a stop file in `folder` that the first signal to this process sets. A second signal exits."""
    # Each launch has a new name, so that jobs still queued from a stopped launch stay stopped.
    stop = StopFile(folder / f".stop-{secrets.token_hex(4)}")

    def on_signal(signum: int, frame: FrameType | None) -> None:
        if (first := stop.get()) is None:
            say("Stopping the sweep: running jobs save first. A second signal exits at once.")
        elif means_exit_now(first, signum):
            say(f"Continue with: {resume_command()}")
            os._exit(128 + signum)
        stop.set(signum)

    with handling(STOP_SIGNALS, on_signal):
        yield stop


@contextmanager
def recording_signals(noted: list[int]) -> Iterator[None]:
    """Add the stop signals that arrive to `noted`, whoever handles them.

    A run that is signalled during its last evaluation still ends as finished, so its result cannot tell.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            with suppress(BlockingIOError):
                noted += [signum for signum in reader.recv(2**16) if signum in STOP_SIGNALS]


@contextmanager
def stop_run_when(wanted: Callable[[], int | None]) -> Iterator[None]:
    """Ask the run in this process to save and stop as soon as `wanted` returns a signal."""
    done = threading.Event()

    def watch() -> None:
        signum = None
        while not done.wait(POLL_SECONDS):
            # Ask one poll late. Ctrl-C reaches this process too, and would count as a second signal if it
            # came after the request.
            if signum is not None:
                request_stop(signum)
            signum = wanted()

    watcher = threading.Thread(target=watch, name="sweep-stop", daemon=True)
    with graceful_stop():  # its end withdraws a request that came too late for the run
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
