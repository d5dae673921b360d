"""The mean, variance and extremes of each column of an array, computed in float64."""

import functools
from typing import NamedTuple

import numpy as np

from border_hydra.datasets.observations import Observations
from border_hydra.datasets.transitions import row_slices


class Moments(NamedTuple):
    size: float
    mean: np.ndarray
    var: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: Observations | np.ndarray) -> "Moments":
        """Compute the moments. A constant float32 column gets a variance of exactly 0: its sum is exact."""
        return functools.reduce(cls.merged, (cls._of_block(values[rows]) for rows in row_slices(values)))

    @classmethod
    def _of_block(cls, values: np.ndarray) -> "Moments":
        values, size = values.astype(np.float64, order="F"), len(values)  # narrow rows reduce slowly
        mean = values.sum(0) / size
        return cls(size, mean, np.square(values - mean).sum(0) / size, values.min(0), values.max(0))

    def merged(self, other: "Moments") -> "Moments":
        """Combine the moments of two samples, by the formula of Chan et al. (1979)."""
        if not self.size:
            return other
        share, gap = other.size / (self.size + other.size), other.mean - self.mean
        return Moments(
            self.size + other.size,
            self.mean + share * gap,
            self.var + share * (other.var - self.var + (1 - share) * gap**2),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )
