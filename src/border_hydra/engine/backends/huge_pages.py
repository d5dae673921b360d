"""Allocates memory for the tensors that every update on a CPU goes through."""

import math

import numpy as np
import torch
from torch import Tensor

LINE = 64  # bytes
_HUGE_PAGE = 2**21


class HugePages:
    """Hands out zeroed memory from huge pages, where the system has them.

    An update sweeps through megabytes. In small pages they overflow the processor's TLB, and fall unevenly
    into its cache.
    """

    def __init__(self) -> None:
        self._free = np.zeros(0, np.uint8)

    def take(self, size: int) -> Tensor:
        """Return this many bytes, starting on a cache line."""
        padded = math.ceil(max(size, 1) / LINE) * LINE
        if padded > len(self._free):
            whole = np.zeros(padded + 2 * _HUGE_PAGE, np.uint8)  # large enough for NumPy to ask for them
            self._free = whole[-whole.ctypes.data % _HUGE_PAGE :]
        taken, self._free = self._free[:padded], self._free[padded:]
        return torch.from_numpy(taken)[:size]
