"""Sets up logging to stderr, protects training from broken output, and formats text for a terminal."""

import ctypes
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

log = logging.getLogger("border_hydra")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        consoles = (each for each in logging.root.handlers if type(each) is logging.StreamHandler)
        if log.propagate and any(each.level <= record.levelno for each in consoles):
            return  # the user's own logging, or their Hydra app's, prints it
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        with suppress(OSError):  # tqdm puts it above the progress bar, if there is one
            tqdm.write(prefix + self.format(record), file=sys.stderr)


class _IgnoringWriteErrors:
    """Wraps a stream and drops what cannot be written to it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def ignoring_output_errors() -> Iterator[None]:
    """Ignore errors in writing to stdout and stderr, so that a closed pipe or full disk stops no training."""
    with open(os.devnull, "w") as nowhere:
        out, err = (_IgnoringWriteErrors(stream or nowhere) for stream in (sys.stdout, sys.stderr))
        with redirect_stdout(out), redirect_stderr(err):
            yield


@contextmanager
def ignoring_output_errors_until_exit() -> Iterator[None]:
    """Ignore errors in writing to stdout and stderr for a whole process, including its flush at exit."""
    # Fill any closed standard descriptor, or the next file to be opened would become stdout or stderr.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    try:
        with ignoring_output_errors():
            yield
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and then exit with 120
                os.dup2(spare, stream.fileno())
        os.close(spare)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what an environment prints, from Python or from C, out of a command's own output."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if sys.platform != "win32":
            ctypes.CDLL(None).fflush(None)
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def configure_logging() -> None:
    if not any(isinstance(handler, _StderrHandler) for handler in log.handlers):
        log.addHandler(_StderrHandler())
        log.setLevel(logging.INFO)


def printable(text: str) -> str:
    """Escape control characters, so that they neither drive a terminal nor break a page."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Format the rows as a table with left-aligned columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def shell_path(path: Path) -> str:
    """Quote the path for a shell, making it relative if it lies below the user's working directory."""
    path = Path(os.path.abspath(path))
    hydra = sys.modules.get("hydra.core.hydra_config")  # a Hydra job may have changed the working directory
    start = (
        Path(hydra.HydraConfig.get().runtime.cwd) if hydra and hydra.HydraConfig.initialized() else Path.cwd()
    )
    text = str(path.relative_to(start) if path.is_relative_to(start) else path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)
