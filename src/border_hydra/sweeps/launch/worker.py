"""Sets up a worker process that a launcher has started."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, TextIO, cast

from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.console import configure_logging, log
from border_hydra.runs.gpu_assignment import GpuSharing
from border_hydra.training.signals import HANGUP, signals_to_handle


class _NotATerminal:
    """Hides that a stream is a terminal, so that parallel jobs print lines instead of overlapping bars."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def isatty(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def as_worker(cwd: Path, import_dirs: tuple[str, ...], label: str, gpu_sharing: GpuSharing) -> Iterator[None]:
    """Give this process the sweep's directory and imports and a GPU slot, and label its log lines."""
    if cwd.is_dir():
        os.chdir(cwd)
    add_config_dirs(folder for folder in import_dirs if Path(folder).is_dir())
    if threading.current_thread() is threading.main_thread():
        # Ctrl-C reaches idle workers too. If one died of it, joblib would kill those that are still saving.
        for signum in signals_to_handle((signal.SIGINT, HANGUP) if HANGUP else (signal.SIGINT,)):
            signal.signal(signum, lambda signum, frame: None)
    configure_logging()
    with labelled(label), gpu_sharing.take_slot(), redirect_stderr(cast(TextIO, _NotATerminal(sys.stderr))):
        yield


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Put `[label]` before this thread's log lines. The sweep's progress lines come from another thread."""
    thread = threading.get_ident()

    def add_label(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            record.msg = f"[{label}] {record.msg}"
        return True

    log.addFilter(add_label)
    try:
        yield
    finally:
        log.removeFilter(add_label)
