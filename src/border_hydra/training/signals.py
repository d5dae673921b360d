"""SIGINT and SIGTERM: the first asks the run to save and stop, the second exits at once."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_requested: int | None = None


def request_stop(signum: int) -> None:
    global _requested
    _requested = int(signum)


def requested() -> int | None:
    return _requested


def _on_signal(signum: int, _: FrameType | None) -> None:
    if _requested is not None:
        os._exit(128 + signum)
    request_stop(signum)
    os.write(2, b"\nStopping after this update and saving. A second signal exits at once.\n")


@contextmanager
def graceful_stop() -> Iterator[None]:
    global _requested
    in_main_thread = threading.current_thread() is threading.main_thread()
    handled = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {signum: signal.signal(signum, _on_signal) for signum in handled}
    try:
        yield
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler if handler is not None else signal.SIG_DFL)
        _requested = None
