"""Writing a command's `--out`, so that it appears whole or not at all, and replaces nothing."""

import errno
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from border_hydra.errors import InputError
from border_hydra.runs.atomic import is_staged, publish, staged

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def check_free(path: Path, *, folder: bool = False) -> None:
    """Refuse a path that exists. With `folder`, an empty folder is accepted."""
    try:
        empty = folder and path.is_dir() and all(map(is_staged, path.iterdir()))
        taken = not empty and (path.exists() or path.is_symlink())
    except OSError as error:
        raise _cannot_write(path, error) from error
    if taken:
        raise InputError(f"{path} already exists. Remove it, or give --out a new path.")


@contextmanager
def new_files(*paths: Path) -> Iterator[Path]:
    """Yield a temporary folder in which to write files of these names, then move them to their one parent."""
    for path in paths:
        check_free(path)
    with _staged_in(paths[0].parent) as staging:
        yield staging
        for path in paths:
            check_free(path)
        for path in paths:
            publish(staging / path.name, path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `path`."""
    check_free(path, folder=True)
    # An empty folder is filled, not replaced: it may be a mount point or someone's working directory.
    existed = path.is_dir()
    with _staged_in(path if existed else path.parent) as staging:
        yield staging
        check_free(path, folder=True)
        if existed:
            for entry in list(staging.iterdir()):
                publish(entry, path / entry.name)
        else:
            publish(staging, path)


@contextmanager
def _staged_in(parent: Path) -> Iterator[Path]:
    """Yield a temporary folder in `parent`. Afterwards, remove any parents made for it that are empty."""
    created = [path for path in (parent, *parent.parents) if not path.exists()]
    name = uuid.uuid4().hex  # no lock keeps two commands apart here
    try:
        with staged(parent / name) as staging:
            staging.mkdir(parents=True)
            yield staging
    except OSError as error:
        # The caller may also step an environment, whose failures are not the output's.
        if error.errno in _DISK_ERRORS or name in str(error) or Path(str(error.filename)) in created:
            raise _cannot_write(parent, error) from error
        raise
    finally:
        with suppress(OSError):  # rmdir spares a folder that holds anything
            for path in created:
                path.rmdir()


def _cannot_write(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write in {folder}: {error.strerror}. Give --out another path.")
