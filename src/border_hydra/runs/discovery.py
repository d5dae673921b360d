"""Finds the run and sweep folders in or below some folders."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from border_hydra.errors import InputError
from border_hydra.runs.folder import MANIFEST

# A run's own folders hold no other run, though W&B's has files named config.yaml.
_OWN_FOLDERS = {"best", "last", "checkpoints", "videos", "wandb", "tensorboard", "mlflow"}


class FolderScan:
    """Searches the folders when it is made, and lists the runs, sweeps and unreadable folders in them."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.runs: list[Path] = []  # of a job with `n_seeds`, each seed's
        self.sweeps: list[Path] = []
        self.unreadable: list[str] = []  # why a folder could not be listed
        self._seen: set[tuple[int, int]] = set()
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder. Give run folders, or folders that hold them.")
            self.runs += self._below(folder.absolute())

    def _below(self, folder: Path) -> Iterator[Path]:
        try:
            status = folder.stat()
            entries = sorted(os.scandir(folder), key=lambda entry: (len(entry.name), entry.name))
        except OSError as error:
            self.unreadable.append(str(error))
            return
        if (status.st_dev, status.st_ino) in self._seen:  # named twice, or reached through a link
            return
        self._seen.add((status.st_dev, status.st_ino))
        names = {entry.name for entry in entries}
        if MANIFEST in names:
            self.sweeps.append(folder)
        holds_seeds = any(name.startswith("seed-") and (folder / name).is_dir() for name in names)
        if "config.yaml" in names and not holds_seeds:
            yield folder
            names -= _OWN_FOLDERS
        for entry in entries:
            if entry.name in names and not entry.name.startswith(".") and entry.is_dir():
                yield from self._below(folder / entry.name)
