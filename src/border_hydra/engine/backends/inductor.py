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
from border_hydra.torch_internals import compile_fx, merge_repeats, pytree, trace_fake

aten = torch.ops.aten


def compile_calls(function: Callable[[Any], Tensors], operand_sets: Sequence[Any]) -> list[Call]:
    """Compile `function` once, and return a call of it for each set of operands of the same shapes."""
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
    return [_cuda_graph(call, each) if each[0].is_cuda else partial(call, each) for each in sets]


def trace(function: Callable[..., list[Tensor]], examples: list[Tensor]) -> fx.GraphModule:
    """Trace the function on tensors that hold no data, so nothing changes and reading a value is an error."""
    graph = trace_fake(function)(*_zeros_like(examples))
    on_cpu = examples[0].is_cpu
    # With its writes moved to the end, work that two phases repeat can be merged.
    rewrites = _CPU_REWRITES if on_cpu else None
    graph = trace_fake(torch.func.functionalize(graph), rewrites)(*_zeros_like(examples))
    if on_cpu:
        _avoid_transposed_copies(graph.graph)
    return fx.GraphModule(graph, merge_repeats(graph.graph))


def _drop_unused_inputs(graph: fx.GraphModule) -> list[bool]:
    """Remove the inputs that the graph does not use, and return which are kept.

    Every argument costs time in every call. The first always stays, since it tells the device.
    """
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
        return compile_fx(graph, _zeros_like(examples), options)


def _zeros_like(tensors: list[Tensor]) -> list[Tensor]:
    """Make stand-ins with storage of their own, so that the compiler sees no aliases among them."""
    return [torch.zeros_like(tensor) for tensor in tensors]


def _cuda_graph(call: Callable[[list[Tensor]], Tensors], tensors: list[Tensor]) -> Call:
    """Record `call(tensors)` as a CUDA graph, and return a function that replays it in one launch.

    Each replay overwrites the results of the one before.
    """
    with torch.cuda.device(tensors[0].device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        # The first call loads kernels and workspaces, which cannot be recorded. It works on copies.
        copies = [tensor.clone() for tensor in tensors]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call(copies)
        stream.synchronize()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            results = call(tensors)

    def replay() -> Tensors:
        graph.replay()
        return results

    return replay


def _thin_product(a: Tensor, b: Tensor) -> Any:
    """Write a thin matrix product as a sum, which can be fused. BLAS spends its time packing these."""
    inner, width = b.shape[-2:]
    if inner == 1 or width == 1 or (inner <= 4 and b.stride(-1) == 1):
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
    return NotImplemented


def _affine(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """Add the bias after the product, in the activation's pass, which saves copying it to every row."""
    if (beta, alpha) != (1, 1):
        return NotImplemented
    return bias + (torch.mm if a.ndim == 2 else torch.bmm)(a, b)


def _avoid_transposed_copies(graph: fx.Graph) -> None:
    """Compute (AB)ᵀ as BᵀAᵀ where it would be copied, as a pack's gradient of every nn.Linear weight is."""
    for copy in graph.find_nodes(op="call_function", target=aten.clone.default):
        transpose = copy.args[0]
        if transpose.target is not aten.transpose.int or transpose.args[1:] != (1, 2):
            continue
        product = transpose.args[0]
        while product.target is aten.view.default and _shape(product) == _shape(product.args[0]):
            product = product.args[0]
        if product.target is aten.bmm.default and copy.meta["val"].is_contiguous():
            with graph.inserting_before(product):
                a, b = (graph.call_function(aten.transpose.int, (factor, 1, 2)) for factor in product.args)
                copy.replace_all_uses_with(graph.call_function(aten.bmm.default, (b, a)))


def _shape(node: fx.Node) -> Any:
    return node.meta["val"].shape


_CPU_REWRITES: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _thin_product,
    aten.bmm.default: _thin_product,
    aten.addmm.default: _affine,
    aten.baddbmm.default: _affine,
}
