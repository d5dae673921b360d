"""The in-memory form of a dataset: transitions as one array per field."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from border_hydra.datasets.observations import Observations, ObservationStore
from border_hydra.envs.spaces import Spaces

# Large arrays are worked through in blocks of this size, so that temporaries stay small and in cache.
BLOCK_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class Transitions:
    """Transitions in the order they happened, with observations and actions as `Spaces` encodes them."""

    obs: Observations | np.ndarray  # (N, *obs_shape)
    action: np.ndarray  # (N,) int64 or (N, action_dim) float32
    reward: np.ndarray  # (N,) float32
    next_obs: Observations | np.ndarray  # (N, *obs_shape)
    terminated: np.ndarray  # (N,) bool
    truncated: np.ndarray  # (N,) bool; also set wherever the next row is not this row's successor
    mask: np.ndarray | None = None  # (N, action_dim) bool, if the run uses action masks
    next_mask: np.ndarray | None = None
    first: np.ndarray | None = None  # (N,) bool: it begins an episode, which one after a gap does not
    propensity: np.ndarray | None = None  # (N,) the probability with which the action was taken

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def starts(self) -> np.ndarray:
        """The rows that begin episodes."""
        after_ends = np.append(True, (self.terminated | self.truncated)[:-1])
        return np.flatnonzero(after_ends if self.first is None else self.first)

    def select(self, rows: np.ndarray | slice) -> "Transitions":
        """Return these rows, which share the observations' store."""
        given = {name: values for name, values in vars(self).items() if values is not None}
        taken: dict[str, Any] = {
            name: v.select(rows) if isinstance(v, Observations) else v[rows] for name, v in given.items()
        }
        return Transitions(**taken)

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


def row_slices(array: Observations | np.ndarray, multiple_of: int = 1) -> Iterator[slice]:
    """Yield slices that cover the rows of an array, each of about `BLOCK_BYTES`."""
    row_bytes = max(1, array[:1].nbytes)
    size = max(1, BLOCK_BYTES // row_bytes // multiple_of) * multiple_of
    for start in range(0, len(array), size):
        yield slice(start, min(start + size, len(array)))


def concatenate(parts: list[Transitions], spaces: Spaces) -> Transitions:
    """Join parts end to end. The list is emptied on the way, so that no store is held twice for long."""
    if len(parts) == 1:
        return parts.pop()
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("action", "reward", "terminated", "truncated", "mask", "next_mask", "propensity")
        if all(getattr(part, name) is not None for part in parts)
    }
    columns["first"] = np.concatenate([np.isin(np.arange(len(part)), part.starts) for part in parts])
    total = sum(map(len, parts))
    store, next_rows, start = ObservationStore(spaces, total, spare=total), np.arange(1, total + 1), 0
    while parts:
        part = parts.pop(0)
        for block in row_slices(part.obs):
            store.write(slice(start + block.start, start + block.stop), part.obs[block])
            ends = block.start + np.flatnonzero(part.truncated[block])
            next_rows[start + ends] = store.append(part.next_obs[ends])
        start += len(part)
    return Transitions(
        Observations(store, np.arange(total)), next_obs=Observations(store, next_rows), **columns
    )
