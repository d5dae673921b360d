"""Handling SIGINT, SIGTERM and SIGHUP. The first asks the run to save and stop; a second exits at once."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none
STOP_SIGNALS = tuple(filter(None, (signal.SIGINT, signal.SIGTERM, HANGUP)))

_requested: int | None = None


def request_stop(signum: int) -> None:
    global _requested
    _requested = int(signum)


def requested() -> int | None:
    """Return the number of the signal that asked the run to stop, if one has."""
    return _requested


def _on_signal(signum: int, _: FrameType | None) -> None:
    if _requested is None:
        request_stop(signum)
        say("Stopping after this update and saving. A second signal exits at once.")
    elif means_exit_now(_requested, signum):
        os._exit(128 + signum)
    elif signum != HANGUP:
        request_stop(signum)


def means_exit_now(first: int, second: int) -> bool:
    """Return whether a second signal means "exit now". A SIGHUP does not, as it often comes doubled."""
    return HANGUP not in (first, second)


def say(text: str) -> None:
    """Write to stderr from a signal handler, where `sys.stderr` is unsafe and the pipe may be closed."""
    with suppress(OSError):
        os.write(2, os.fsencode(f"\n{text}\n"))


def signals_to_handle(signums: tuple[int, ...]) -> list[int]:
    """Return the signals to handle, which leave out SIGHUP under `nohup`."""
    return [each for each in signums if each != HANGUP or signal.getsignal(each) != signal.SIG_IGN]


@contextmanager
def handling(signums: tuple[int, ...], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Handle signals for a while. Off the main thread, where Python has no signals, it does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {signum: signal.signal(signum, handler) for signum in signals_to_handle(signums)}
    try:
        yield
    finally:
        for signum, previous in before.items():
            signal.signal(signum, signal.SIG_DFL if previous is None else previous)


def claim() -> None:
    """Within `graceful_stop`, take the signals back from a library that has put in handlers of its own."""
    if threading.current_thread() is threading.main_thread():
        for signum in signals_to_handle(STOP_SIGNALS):
            signal.signal(signum, _on_signal)


@contextmanager
def graceful_stop() -> Iterator[None]:
    """Make a context in which a stop signal sets `requested` and does not end the process."""
    global _requested
    try:
        with handling(STOP_SIGNALS, _on_signal):
            yield
    finally:
        _requested = None
