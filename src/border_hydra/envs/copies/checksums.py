"""Checksums of episodes, by which a resume knows that a replayed episode went as the first one did."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

_MOST_STEPS, _MOST_BYTES = 64, 2**22  # that wait to be summed


class Checksums:
    """For each copy, the CRC-32 of every observation, reward and termination since its reset.

    Steps wait and are summed many at a time, as a call for each would cost as much as the rest of a step.
    """

    def __init__(self, n_copies: int) -> None:
        self._sums = [0] * n_copies
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._copies: Sequence[int] = ()  # whose rows the waiting steps have
        self._reset_at = [0] * n_copies  # how many of the waiting steps came before each one's reset

    def restart(self, copy: int, obs: np.ndarray) -> None:
        self._sums[copy], self._reset_at[copy] = crc32(obs.data), len(self._waiting)

    def add(self, copies: Sequence[int], obs: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        """The arrays are kept, and so must not be changed afterwards."""
        if copies != self._copies:
            self._sum_waiting()
            self._copies = copies
        self._waiting.append((obs, reward, terminated))
        if len(self._waiting) >= min(_MOST_STEPS, _MOST_BYTES // obs.nbytes):
            self._sum_waiting()

    def values(self) -> list[int]:
        self._sum_waiting()
        return list(self._sums)

    def _sum_waiting(self) -> None:
        if not self._waiting:
            return
        shape = len(self._waiting), len(self._copies), -1
        fields = (np.array(field).reshape(shape).view(np.uint8) for field in zip(*self._waiting, strict=True))
        by_copy = np.ascontiguousarray(np.concatenate(list(fields), axis=2).swapaxes(0, 1))
        for copy, steps in zip(self._copies, by_copy, strict=True):
            self._sums[copy] = crc32(steps[self._reset_at[copy] :].tobytes(), self._sums[copy])
        self._waiting, self._reset_at = [], [0] * len(self._sums)
