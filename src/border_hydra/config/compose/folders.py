"""Finds the folders that hold config files."""

import sys
from collections.abc import Iterable
from pathlib import Path

from border_hydra.errors import InputError

# A wheel holds the files here. In a checkout, this is a link to the top-level conf/.
CONF_DIR = (Path(__file__).resolve().parents[2] / "conf").resolve()

PRIMARY = "config"
# The hydra.run.dir and hydra.sweep.dir of conf/, which stand for a new folder.
NEW_FOLDER = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}"

ADDED_DIRS: list[str] = []  # every --config-dir; a run records them, so that `--trust` finds its code again


def add_config_dirs(config_dirs: Iterable[Path | str]) -> list[Path]:
    """Check the user's config folders, and make the Python files in them importable."""
    folders = [Path(folder).expanduser().resolve() for folder in config_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"--config-dir {folder} is not a folder. Give the one that holds your groups.")
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        if str(folder) not in ADDED_DIRS:
            ADDED_DIRS.append(str(folder))
    return folders


def group_options(config_dirs: Iterable[Path] = ()) -> dict[str, list[str]]:
    """List the options of every config group, from the file names alone."""
    groups: dict[str, set[str]] = {}
    for folder in (CONF_DIR, *config_dirs):
        for path in [*folder.glob("*/*.yaml"), *folder.glob("hydra/*/*.yaml")]:
            groups.setdefault(path.parent.relative_to(folder).as_posix(), set()).add(path.stem)
    return {group: sorted(groups[group]) for group in sorted(groups)}
