"""Keeps updates fast on a CPU, by limiting how many members are stacked and by flushing denormals."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from border_hydra.agents.core.base import Agent

# Batch size × trained parameters × members. Beyond this, stacking outgrows the cache and saves no overhead.
STACKED_WORK = 32_000_000
# Eagerly, vmap has a cost of its own, which fewer members do not win back.
FEWEST_STACKED_EAGERLY = 6
_SMALLEST = sys.float_info.min


def chunk_size(agents: Sequence[Agent], compiled: bool) -> int:
    """Return how many members to stack in one call."""
    work = agents[0].config.batch_size * sum(p.numel() for p in agents[0].parameters() if p.requires_grad)
    most = max(1, min(len(agents), STACKED_WORK // max(work, 1)))
    if compiled:  # one graph has to fit every chunk
        return max(n for n in range(1, most + 1) if len(agents) % n == 0)
    return most if most >= FEWEST_STACKED_EAGERLY else 1


@contextmanager
def one_thread(wanted: bool) -> Iterator[None]:
    """Run PyTorch's kernels on one thread within this context, if that is `wanted`."""
    before = torch.get_num_threads()
    if changed := wanted and before > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if changed:
            torch.set_num_threads(before)


class DenormalsFlushed:
    """Makes numbers below 1e-38 count as zero, as a context manager.

    A dead unit's moments decay to that range and stay there, where Intel's arithmetic is many times slower.
    """

    def __enter__(self) -> None:
        # The setting is per thread, and worker threads would inherit it or not by when they started.
        # `_SMALLEST / 2` is 0 if flushing is on already, and then it is left on.
        self._changed = torch.get_num_threads() == 1 and _SMALLEST / 2 > 0 and torch.set_flush_denormal(True)

    def __exit__(self, *exception: object) -> None:
        if self._changed:
            torch.set_flush_denormal(False)
