"""Traces a function of tensors into one graph, and compiles that."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from border_hydra.agents.base import Tensors


def trace(function: Callable[[Any], Tensors], operands: Any) -> tuple[fx.GraphModule, list[str]]:
    """A graph from the operands' tensors to the function's results, and those results' names.

    It is traced on tensors that hold no data, so nothing changes, and reading a value is an error.
    """
    leaves, structure = pytree.tree_flatten(operands)
    names: list[str] = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        results = function(pytree.tree_unflatten(tensors, structure))
        names.extend(results)
        return list(results.values())

    graph = make_fx(flat, tracing_mode="fake", _allow_non_fake_inputs=True)(*_blank(leaves))
    return graph, names


def lower(graph: fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
    """Compile with Inductor. Going round Dynamo saves checking its guards on every call."""
    from torch._inductor.compile_fx import compile_fx

    with torch.no_grad():
        return compile_fx(graph, _blank(examples))


def compile_call(function: Callable[[Any], Tensors], operands: Any) -> Callable[[], Tensors]:
    """`function(operands)`, compiled for these very tensors."""
    graph, names = trace(function, operands)
    leaves = pytree.tree_leaves(operands)
    compiled = lower(graph, leaves)
    return lambda: dict(zip(names, compiled(*leaves), strict=True))


def _blank(tensors: list[Tensor]) -> list[Tensor]:
    """Stand-ins with storage of their own, so that the compiler sees no aliases among them."""
    return [torch.empty_like(tensor) for tensor in tensors]
