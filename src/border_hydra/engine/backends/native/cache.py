"""Keeps built programs in the user's cache folder, one checksummed file each."""

import functools
import hashlib
import logging
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from border_hydra.engine.backends.native.program import BuiltProgram
from border_hydra.machine import cache_folder
from border_hydra.runs.atomic import write_atomic

log = logging.getLogger("border_hydra")

LIMIT_BYTES = 2**28
_warn_once = functools.cache(log.warning)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return cache_folder() / "programs"


def fetch(key: str, build: Callable[[], BuiltProgram]) -> BuiltProgram:
    """Load the program with this key, or build it. Of several processes, one builds while the rest wait."""
    path = folder() / f"{key}.program"
    if built := _read(path):
        return built
    with ExitStack() as stack:
        with suppress(OSError):  # writing will fail too, and says why
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Lock files cannot safely be removed, so programs share a fixed number of them.
            stack.enter_context(FileLock(path.with_name(f".{key[:2]}.lock")))
        if built := _read(path):
            return built
        built = build()
        data = pickle.dumps(built)
        try:
            write_atomic(path, _checksum(path, data) + data)
        except OSError as error:
            _warn_once(
                f"The compiled program cannot be kept in {path.parent} ({error.strerror}), so the next run "
                "builds it again. Set BORDER_HYDRA_CACHE_DIR to another folder."
            )
        _trim(path.parent)
    return built


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _read(path: Path) -> BuiltProgram | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, data):
        return None
    with suppress(OSError):
        os.utime(path)
    return pickle.loads(data)


def _trim(programs: Path) -> None:
    """Remove the least recently used programs until the rest fit within the limit."""
    with suppress(OSError):  # another process is at it
        entries = [(path.stat(), path) for path in programs.glob("*.program")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > LIMIT_BYTES:
                path.unlink()
