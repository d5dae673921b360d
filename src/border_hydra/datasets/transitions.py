"""The in-memory form of a dataset: transitions as one array per field."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

# Large arrays are worked through in blocks of this size, so that temporaries stay small and in cache.
BLOCK_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class Transitions:
    """Transitions in the order they happened, with observations and actions as `Spaces` encodes them."""

    obs: np.ndarray  # (N, *obs_shape)
    action: np.ndarray  # (N,) int64 or (N, action_dim) float32
    reward: np.ndarray  # (N,) float32
    next_obs: np.ndarray  # (N, *obs_shape)
    terminated: np.ndarray  # (N,) bool
    truncated: np.ndarray  # (N,) bool; also set wherever the next row is not this row's successor
    mask: np.ndarray | None = None  # (N, action_dim) bool, if the run uses action masks
    next_mask: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.reward)

    def arrays(self) -> list[np.ndarray]:
        return [array for field in fields(self) if (array := getattr(self, field.name)) is not None]

    def select(self, rows: np.ndarray | slice) -> "Transitions":
        return Transitions(*(array[rows] for array in self.arrays()))

    def returns_to_go(self, gamma: float, tail: float = 0.0) -> np.ndarray:
        """Compute the discounted return from each row on. `tail` is the value that follows a timeout."""
        ends = self.terminated | self.truncated
        ends[-1] = True
        returns, carry = self.reward.astype(np.float64), gamma * ~ends
        returns[ends & ~self.terminated] += gamma * tail
        reach = 1
        while carry.any():  # each pass doubles the steps that a row's sum holds
            returns[:-reach] += carry[:-reach] * returns[reach:]
            carry[:-reach] = carry[:-reach] * carry[reach:]
            reach *= 2
        return returns

    def compact(self, keep: np.ndarray) -> "Transitions":
        """Keep the rows where `keep` is true, without a copy. This overwrites the original's arrays."""
        for array in self.arrays():
            filled = 0
            for block in row_slices(array):
                kept = array[block][keep[block]]
                array[filled : filled + len(kept)] = kept
                filled += len(kept)
        return self.select(slice(np.count_nonzero(keep)))


def row_slices(array: np.ndarray, multiple_of: int = 1) -> Iterator[slice]:
    """Yield slices that cover the rows of an array, each of about `BLOCK_BYTES`."""
    row_bytes = max(1, array[:1].nbytes)
    size = max(1, BLOCK_BYTES // row_bytes // multiple_of) * multiple_of
    for start in range(0, len(array), size):
        yield slice(start, min(start + size, len(array)))


def concatenate(parts: list[Transitions]) -> Transitions:
    """Join parts end to end. The list is emptied on the way, so that no row is held twice for long."""
    if len(parts) == 1:
        return parts.pop()
    end = sum(len(part) for part in parts)
    whole = Transitions(*(np.empty((end, *array.shape[1:]), array.dtype) for array in parts[0].arrays()))
    while parts:
        part = parts.pop()
        for target, array in zip(whole.arrays(), part.arrays(), strict=True):
            target[end - len(part) : end] = array
        end -= len(part)
    return whole
