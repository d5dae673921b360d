"""Storing a dataset's observations once, with images as bytes, and on disk if they are too many."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from border_hydra import machine
from border_hydra.console import log
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

_SHARE_OF_MEMORY = 0.25  # that a dataset's images may take


class ObservationStore:
    """Holds encoded observations, in rows that take no memory until they are written."""

    def __init__(self, spaces: Spaces, rows: int, spare: int = 0, expected: int = 0) -> None:
        """`rows` are written by their number. Up to `spare` more are appended, `expected` of them surely."""
        self.shape, self.dtype, self.size = tuple(spaces.obs_shape), np.dtype(spaces.obs_dtype), rows
        self._width = math.prod(self.shape)
        self._images = [image.columns or slice(0, self._width) for image in spaces.images if image.of_bytes]
        in_images = np.zeros(self._width, bool)
        for columns in self._images:
            in_images[columns] = True
        self._others = np.flatnonzero(~in_images)
        self._numbers = np.empty((rows + spare, len(self._others)), np.float32)
        needed = (rows + expected) * int(in_images.sum())
        self.on_disk = needed > _SHARE_OF_MEMORY * machine.available_bytes()
        if self.on_disk:
            _check_disk(needed)
        allocate = _mapped if self.on_disk else np.empty
        self._bytes = [allocate((rows + spare, each.stop - each.start), np.uint8) for each in self._images]

    @property
    def nbytes(self) -> int:
        return sum(array[: self.size].nbytes for array in (self._numbers, *self._bytes))

    def write(self, rows: slice | np.ndarray, encoded: np.ndarray) -> None:
        flat = encoded.reshape(len(encoded), self._width)
        self._numbers[rows] = flat[:, self._others] if self._images else flat
        for columns, pixels in zip(self._images, self._bytes, strict=True):
            pixels[rows] = flat[:, columns]

    def append(self, encoded: np.ndarray) -> np.ndarray:
        """Add observations after the others, and return their rows."""
        start, self.size = self.size, self.size + len(encoded)
        self.write(slice(start, self.size), encoded)
        return np.arange(start, self.size)

    def read(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return these rows, in `out` if that is given, which must be contiguous."""
        if not self._images:
            return self._numbers.take(rows, 0, out, "clip")
        out = np.empty((*rows.shape, *self.shape), self.dtype) if out is None else out
        flat = out.reshape(*rows.shape, self._width)
        flat[..., self._others] = self._numbers[rows]
        for columns, pixels in zip(self._images, self._bytes, strict=True):
            flat[..., columns] = pixels[rows]
        return out


@dataclass(frozen=True, eq=False)
class Observations:
    """Some rows of a store, which read like an array. A dataset's `obs` and `next_obs` share their store."""

    store: ObservationStore
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.store.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray | Sequence[int]) -> np.ndarray:
        return self.store.read(self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def select(self, rows: slice | np.ndarray) -> "Observations":
        return Observations(self.store, self.rows[rows])


def _check_disk(needed: int) -> None:
    folder = machine.cache_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    except OSError:
        free = 0
    if needed > free:
        raise InputError(
            f"The dataset's images take {needed / 1e9:,.1f} GB, which is too much for the memory, and for "
            f"the {free / 1e9:,.1f} GB that are free in {folder}. Name another folder in "
            "BORDER_HYDRA_CACHE_DIR, or leave cameras out with dataset.columns.observations."
        )
    log.info(f"The dataset's images take {needed / 1e9:,.1f} GB, so they stay in {folder} during the run.")


def _mapped(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """Return an array in a file that has no name, and so is gone however the process ends."""
    with tempfile.TemporaryFile(dir=machine.cache_folder()) as file:  # the temporary folder may be in memory
        return np.memmap(file, dtype, "w+", shape=shape)
