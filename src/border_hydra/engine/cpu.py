"""What makes small networks fast on a CPU."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from border_hydra.agents.base import Agent

# Batch size × trained parameters × members. Beyond this, stacking outgrows the cache and saves no overhead.
STACKED_WORK = 32_000_000


def chunk_size(agents: Sequence[Agent], compiled: bool) -> int:
    """How many members to stack in one call."""
    work = agents[0].config.batch_size * sum(p.numel() for p in agents[0].parameters() if p.requires_grad)
    most = max(1, min(len(agents), STACKED_WORK // max(work, 1)))
    # One graph has to fit every chunk.
    return max(n for n in range(1, most + 1) if len(agents) % n == 0) if compiled else most


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Count numbers below 1e-38 as zero.

    A dead unit's moments decay to that range and stay there, where Intel's arithmetic is many times slower.
    """
    # The setting is the thread's own, and worker threads would inherit it or not by when they started.
    change = torch.get_num_threads() == 1 and sys.float_info.min / 2 > 0
    if change:
        torch.set_flush_denormal(True)
    try:
        yield
    finally:
        if change:
            torch.set_flush_denormal(False)


def _product(a: Tensor, b: Tensor) -> Any:
    """A thin product as a sum, which fuses with its neighbours. BLAS spends its time packing these."""
    inner, width = b.shape[-2:]
    if inner == 1 or width == 1 or (inner <= 4 and b.stride(-1) == 1):
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
    return NotImplemented


def _affine(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """The bias is added in the activation's pass, which saves copying it to every row first."""
    if (beta, alpha) != (1, 1):
        return NotImplemented
    return bias + (torch.mm if a.ndim == 2 else torch.bmm)(a, b)


REWRITES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _product,
    torch.ops.aten.bmm.default: _product,
    torch.ops.aten.addmm.default: _affine,
    torch.ops.aten.baddbmm.default: _affine,
}
