"""What makes small networks fast on a CPU."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from border_hydra.agents.core.base import Agent

aten = torch.ops.aten

# Batch size × trained parameters × members. Beyond this, stacking outgrows the cache and saves no overhead.
STACKED_WORK = 32_000_000
# Eagerly, vmap has a cost of its own, which fewer members do not win back.
FEWEST_STACKED_EAGERLY = 6
_SMALLEST = sys.float_info.min


def chunk_size(agents: Sequence[Agent], compiled: bool) -> int:
    """How many members to stack in one call."""
    work = agents[0].config.batch_size * sum(p.numel() for p in agents[0].parameters() if p.requires_grad)
    most = max(1, min(len(agents), STACKED_WORK // max(work, 1)))
    if compiled:  # one graph has to fit every chunk
        return max(n for n in range(1, most + 1) if len(agents) % n == 0)
    return most if most >= FEWEST_STACKED_EAGERLY else 1


class DenormalsFlushed:
    """Within it, numbers below 1e-38 count as zero.

    A dead unit's moments decay to that range and stay there, where Intel's arithmetic is many times slower.
    """

    def __enter__(self) -> None:
        # The setting is the thread's own, and worker threads would inherit it or not by when they started.
        self._changed = torch.get_num_threads() == 1 and _SMALLEST / 2 > 0 and torch.set_flush_denormal(True)

    def __exit__(self, *exception: object) -> None:
        if self._changed:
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


def turn_products(graph: fx.Graph) -> None:
    """Compute (AB)ᵀ as BᵀAᵀ where it would be copied, as a pack's gradient of every nn.Linear weight is."""
    for copy in graph.find_nodes(op="call_function", target=aten.clone.default):
        turn = copy.args[0]
        if turn.target is not aten.transpose.int or turn.args[1:] != (1, 2):
            continue
        product = turn.args[0]
        while product.target is aten.view.default and _shape(product) == _shape(product.args[0]):
            product = product.args[0]
        if product.target is aten.bmm.default and copy.meta["val"].is_contiguous():
            with graph.inserting_before(product):
                a, b = (graph.call_function(aten.transpose.int, (factor, 1, 2)) for factor in product.args)
                copy.replace_all_uses_with(graph.call_function(aten.bmm.default, (b, a)))


def _shape(node: fx.Node) -> Any:
    return node.meta["val"].shape


REWRITES: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _affine,
    aten.baddbmm.default: _affine,
}
