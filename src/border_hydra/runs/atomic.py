"""Writes files and folders so that a crash or a full disk leaves the last good one, or none."""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _flush(path: Path) -> None:
    windows = sys.platform == "win32"  # it can flush neither a folder nor a file opened for reading
    if windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_tree(path: Path) -> None:
    for entry in [*path.rglob("*"), path]:
        _flush(entry)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _staging(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path` to write a file or a folder at, and remove what is left there."""
    staging = _staging(path)
    shutil.rmtree(staging, ignore_errors=True)  # left by a killed process; a file is overwritten
    try:
        yield staging
    finally:
        _remove(staging)


def is_staged(path: Path) -> bool:
    """Return whether the path is an unfinished write, such as a killed process leaves."""
    return path.name.startswith(".") and ".partial" in path.name


def publish(staging: Path, path: Path) -> None:
    """Move a file or a folder to `path` in one step, once all of it is on disk."""
    _flush_tree(staging)
    os.replace(staging, path)
    _flush(path.parent)


def backup_path(folder: Path) -> Path:
    """Return where the old folder lies for a moment on systems that cannot swap two folders in one step."""
    return folder.with_name(f".{folder.name}.old")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield an open file that takes the place of `path` once it is complete and on disk."""
    with staged(path) as staging:
        with staging.open("wb") as file:
            yield file
        publish(staging, path)


def write_atomic(path: Path, data: bytes | str) -> None:
    with replacing(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two paths in one step. Return False if the system cannot."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 is None:
        return False
    return bool(renameat2(_AT_FDCWD, os.fsencode(a), _AT_FDCWD, os.fsencode(b), _RENAME_EXCHANGE) == 0)


def replace_folder(folder: Path, write: Callable[[Path], None], own: Collection[str]) -> None:
    """Fill a new folder with `write` and put it in place, so that its files come from one save.

    `own` are the names that a save can write. Anything else in the folder stays there.
    """
    old = backup_path(folder)
    _restore_other_files(folder, own)
    with staged(folder) as staging:
        staging.mkdir(parents=True)
        write(staging)
        _flush_tree(staging)
        if not folder.exists():
            staging.rename(folder)
        elif not _exchange(staging, folder):
            _remove(old)
            folder.rename(old)
            staging.rename(folder)
        _restore_other_files(folder, own)
        _flush(folder.parent)
        _remove(old)


def remove_folder(folder: Path, own: Collection[str]) -> None:
    """Remove the files named in `own`. If the folder has no others, remove all of it in one step."""
    if backup_path(folder).is_dir() and not folder.exists():
        backup_path(folder).rename(folder)
    _restore_other_files(folder, own)
    _remove(backup_path(folder))
    if folder.is_dir() and any(entry.name not in own for entry in folder.iterdir()):
        for name in own:
            (folder / name).unlink(missing_ok=True)
        return
    with staged(folder) as staging:
        if folder.exists():
            folder.rename(staging)


def _restore_other_files(folder: Path, own: Collection[str]) -> None:
    """Move files that no save wrote from the replaced folder into `folder`, even after a killed save."""
    for earlier in (_staging(folder), backup_path(folder)) if folder.is_dir() else ():
        for entry in list(earlier.iterdir()) if earlier.is_dir() else ():
            if entry.name not in own and not (folder / entry.name).exists():
                entry.rename(folder / entry.name)
