"""Outputs that appear whole or not at all, and replace nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from border_hydra.errors import InputError


def check_free(path: Path, *, folder: bool = False) -> None:
    """Refuse a path that holds something. An empty folder is free for a folder."""
    if folder and path.is_dir() and not any(path.iterdir()):
        return
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists. Remove it, or give --out a new path.")


@contextmanager
def new_files(*paths: Path) -> Iterator[Path]:
    """Yield a folder in which to write files of these names. The paths share their parent."""
    for path in paths:
        check_free(path)
    with _staging(paths[0].parent) as staging:
        yield staging
        for path in paths:
            check_free(path)
        for path in paths:
            (staging / path.name).rename(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `path`."""
    check_free(path, folder=True)
    # An empty folder is filled, not replaced: it may be a mount point or someone's working directory.
    existed = path.is_dir()
    with _staging(path if existed else path.parent) as staging:
        content = staging / "content"  # mkdtemp's own folder is private to its owner
        content.mkdir()
        yield content
        if existed:
            for entry in list(content.iterdir()):
                entry.rename(path / entry.name)
        else:
            check_free(path)
            content.rename(path)


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    staging = None
    try:
        parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=parent))
        yield staging
    except OSError as error:
        raise InputError(f"Cannot write in {parent}: {error.strerror}. Give --out another path.") from error
    finally:
        if staging is not None:
            shutil.rmtree(staging, ignore_errors=True)
