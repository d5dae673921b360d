"""Sampling for all the members of a pack at once."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from border_hydra.buffers.replay import Replay
from border_hydra.buffers.spec import Arrays
from border_hydra.buffers.stores import VectorStore
from border_hydra.buffers.tables import JoinedRings, RingTable, RowStore, gather


class PackSampler:
    """Gives each member the batch that its own buffer would, with one read of each column for all."""

    def __init__(self, replays: Sequence[Replay], batches: Arrays) -> None:
        """`batches` lead with (members, batch size)."""
        first, shape = replays[0], batches["reward"].shape
        tables = [replay.tables[0] for replay in replays]
        rings = [table for table in tables if isinstance(table, RingTable)]
        self._table: RowStore = JoinedRings(rings) if rings else tables[0]  # a dataset is shared as it is
        self._replays, self._linked, self._summed = replays, first.linked, first.spec.info
        self._out = {name: array.reshape(-1, *array.shape[2:]) for name, array in batches.items()}
        self._shares, self._sizes = np.zeros(shape), np.zeros((len(replays), 1))
        self._draws: list[Callable[..., Any]] = [replay.rng.random for replay in replays]
        self._own_shares = list(self._shares)
        self._firsts = first.capacity * np.arange(len(replays))[:, None]
        self.read_discounts()

    def read_discounts(self) -> None:
        """Take the members' discounts as they are now."""
        discounts = np.array([replay.discounts for replay in self._replays])
        self._discounts = discounts.T.repeat(len(self._shares[0]), axis=1)

    def __call__(self, members: Collection[int]) -> None:
        """Fill these members' batches. The others draw nothing, and their batches are of no use."""
        for member in members:
            self._draws[member](None, np.float64, self._own_shares[member])
            self._sizes[member] = len(self._replays[member])
        rows = (self._shares * self._sizes).astype(np.intp) + self._firsts
        gather(self._table, rows.ravel(), self._discounts, self._linked, self._out, self._summed)


def pack_sampler(buffers: Sequence[object], batches: Arrays) -> PackSampler | None:
    """Return a `PackSampler` if all members draw single steps uniformly from alike tables without images."""
    replays = [buffer for buffer in buffers if isinstance(buffer, Replay) and not buffer.prioritized]
    if not 1 < len(replays) == len(buffers) or any(len(replay.tables) > 1 for replay in replays):
        return None
    if replays[0].spec.sequence > 1:
        return None
    (table,) = replays[0].tables
    if isinstance(table, RingTable) and not isinstance(table.store, VectorStore):
        return None
    returns = replays[0].returns
    if returns and (isinstance(table, RingTable) or any(replay.returns != returns for replay in replays)):
        return None
    alike = len({(replay.capacity, len(replay.discounts)) for replay in replays}) == 1
    return PackSampler(replays, batches) if alike else None
