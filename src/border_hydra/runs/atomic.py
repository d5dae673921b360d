"""Replacing files and folders so that a crash or a full disk leaves the last good one."""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _flush(path: Path) -> None:
    if sys.platform == "win32":  # it can flush neither a folder nor a file opened for reading
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _staging(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def set_aside(folder: Path) -> Path:
    """Where the old folder lies for a moment on systems that cannot swap two folders in one step."""
    return folder.with_name(f".{folder.name}.old")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    staging = _staging(path)
    try:
        with staging.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(staging, path)
    finally:
        staging.unlink(missing_ok=True)
    _flush(path.parent)


def write_atomic(path: Path, data: bytes | str) -> None:
    with replacing(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def _exchange(a: Path, b: Path) -> bool:
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 is None:
        return False
    return bool(renameat2(_AT_FDCWD, os.fsencode(a), _AT_FDCWD, os.fsencode(b), _RENAME_EXCHANGE) == 0)


def replace_folder(folder: Path, write: Callable[[Path], None]) -> None:
    """Fill a new folder with `write` and put it in place, so that its files come from one save."""
    staging, old = _staging(folder), set_aside(folder)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        write(staging)
        for file in [*staging.iterdir(), staging]:
            _flush(file)
        if not folder.exists():
            staging.rename(folder)
        elif not _exchange(staging, folder):
            shutil.rmtree(old, ignore_errors=True)
            folder.rename(old)
            staging.rename(folder)
        _flush(folder.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def remove_folder(folder: Path) -> None:
    """Take a folder away in one step, so that nobody finds a part of it."""
    staging = _staging(folder)
    shutil.rmtree(set_aside(folder), ignore_errors=True)
    shutil.rmtree(staging, ignore_errors=True)
    if folder.exists():
        folder.rename(staging)
        shutil.rmtree(staging)
