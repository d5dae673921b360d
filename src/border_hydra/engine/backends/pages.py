"""Memory for the tensors that every update on a CPU goes through."""

import numpy as np
import torch
from torch import Tensor

LINE = 64  # bytes
_HUGE_PAGE = 2**21


class Pages:
    """Hands out zeroed memory from huge pages, where the system has them.

    An update sweeps through megabytes. In small pages they overrun the processor's table of addresses, and
    fall unevenly into its cache.
    """

    def __init__(self) -> None:
        self._free = np.zeros(0, np.uint8)

    def take(self, size: int) -> Tensor:
        """This many bytes, starting on a cache line."""
        lines = -(-max(size, 1) // LINE) * LINE
        if lines > len(self._free):
            whole = np.zeros(lines + 2 * _HUGE_PAGE, np.uint8)  # NumPy asks for huge pages from this size on
            self._free = whole[-whole.ctypes.data % _HUGE_PAGE :]
        taken, self._free = self._free[:lines], self._free[lines:]
        return torch.from_numpy(taken)[:size]
