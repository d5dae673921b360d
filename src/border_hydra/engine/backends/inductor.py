"""Traces a function of tensors into one graph, and compiles that with Inductor."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor, fx

from border_hydra.agents.core.base import Tensors
from border_hydra.engine.backends.compilers import Call
from border_hydra.engine.backends.cpu import REWRITES, turn_products
from border_hydra.engine.backends.cuda_graph import capture
from border_hydra.torch_internals import compile_fx, merge_repeats, pytree, trace_fake


def compile_calls(function: Callable[[Any], Tensors], operand_sets: Sequence[Any]) -> list[Call]:
    """`function(operands)` for each of several sets of like tensors, all served by one compiled graph."""
    leaves, structure = pytree.tree_flatten(operand_sets[0])
    names: list[str] = []

    def flat(*tensors: Tensor) -> list[Tensor]:
        results = function(pytree.tree_unflatten(tensors, structure))
        names.extend(results)
        return list(results.values())

    graph = trace(flat, leaves)
    used = _drop_unused_inputs(graph)
    compiled = lower(graph, list(compress(leaves, used)))

    def call(tensors: list[Tensor]) -> Tensors:
        return dict(zip(names, compiled(*tensors), strict=True))

    sets = [list(compress(pytree.tree_leaves(operands), used)) for operands in operand_sets]
    return [capture(call, tensors) if tensors[0].is_cuda else partial(call, tensors) for tensors in sets]


def trace(function: Callable[..., list[Tensor]], examples: list[Tensor]) -> fx.GraphModule:
    """Traced on tensors that hold no data, so nothing changes, and reading a value is an error."""
    graph = trace_fake(function)(*_blank(examples))
    # With its writes moved to the end, work that two phases repeat can be merged.
    on_cpu = examples[0].is_cpu
    graph = trace_fake(torch.func.functionalize(graph), REWRITES if on_cpu else None)(*_blank(examples))
    if on_cpu:
        turn_products(graph.graph)
    return fx.GraphModule(graph, merge_repeats(graph.graph))


def _drop_unused_inputs(graph: fx.GraphModule) -> list[bool]:
    """Every argument costs time in every call. Returns which are kept: always the first, for its device."""
    graph.graph.eliminate_dead_code()
    _, *others = graph.graph.find_nodes(op="placeholder")
    used = [True, *(bool(node.users) for node in others)]
    for node in others:
        if not node.users:
            graph.graph.erase_node(node)
    graph.recompile()
    return used


def lower(graph: fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
    """Compile with Inductor. Going round Dynamo saves checking its guards on every call."""
    options: dict[str, Any] = {"size_asserts": False, "compile_threads": 1}
    if examples[0].is_cpu:
        # Inductor's patterns would put the biases back into the products.
        options |= {"cpp_wrapper": True, "pattern_matcher": False, "cpp.threads": torch.get_num_threads()}
    else:
        options |= {"deterministic": True}  # or it picks reductions, and so their rounding, by timing them
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"torch\.(_inductor|jit)")  # advice to PyTorch's own callers
        return compile_fx(graph, _blank(examples), options)


def _blank(tensors: list[Tensor]) -> list[Tensor]:
    """Stand-ins with storage of their own, so that the compiler sees no aliases among them."""
    return [torch.zeros_like(tensor) for tensor in tensors]
