"""Cutting and joining arrays that are still in their file, such as images, without reading them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np


class JoinedRows:
    """Arrays end to end, or the `rows` of that. Like an HDF5 dataset, it is read a slice at a time."""

    def __init__(self, arrays: Sequence[Any], rows: slice = slice(None)) -> None:
        self._arrays = arrays
        self._starts = [0, *accumulate(map(len, arrays))]
        self._rows = range(self._starts[-1])[rows]
        self.shape, self.dtype = (len(self._rows), *arrays[0].shape[1:]), arrays[0].dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, block: slice) -> np.ndarray:
        rows = self._rows[block]
        first, stop = bisect_right(self._starts, rows.start) - 1, bisect_left(self._starts, rows.stop)
        pieces = zip(self._arrays[first:stop], self._starts[first:stop], strict=True)
        return np.concatenate([array[max(rows.start - at, 0) : rows.stop - at] for array, at in pieces])
