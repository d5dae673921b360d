"""Holds every use of PyTorch's private interface. tests/test_internals.py fails when one of them moves."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import get_decompositions
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.distributions import Distribution
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_modes

__all__ = ["FakeTensor", "FakeTensorMode", "TorchDispatchMode", "outside_modes", "pytree"]

_LATE_STEP = torch.tensor(1e30)  # at which Adam's bias corrections are 1


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def registries(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    """Return the dictionaries in which a module keeps its own parameters, buffers and submodules."""
    return module._parameters, module._buffers, module._modules


outside_function_modes = torch._C.DisableTorchFunction  # a context that no TorchFunctionMode sees into
gradient_hooks = attrgetter("_backward_hooks")  # those of `Tensor.register_hook`, or None


def norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    return list(torch._foreach_norm(list(tensors)))


def scaled(tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    return list(torch._foreach_mul(list(tensors), factor))


def fused_adamw(
    params: list[Tensor],
    grads: Sequence[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    **settings: float,
) -> None:
    """Take an AdamW step without bias corrections, given `lr`, `beta1`, `beta2`, `weight_decay`, `eps`."""
    kernel: Callable[..., None] = torch._fused_adamw_
    steps = [_LATE_STEP] * len(params)
    kernel(params, grads, exp_avgs, exp_avg_sqs, [], steps, amsgrad=False, maximize=False, **settings)


def named_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return every argument of a call of one of `torch.ops` by name, defaults included."""
    given = iter(args)
    return {
        each.name: next(given, kwargs.get(each.name, each.default_value))
        for each in operator._schema.arguments
    }


def modified_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Return the tensors that a call of one of `torch.ops` writes to."""
    if not operator._schema.is_mutable:
        return ()
    given = named_arguments(operator, args, kwargs)
    written = [given[each.name] for each in operator._schema.arguments if each.alias_info and each.is_write]
    return tuple(each for each in pytree.tree_leaves(written) if each is not None)


def decompositions(names: Sequence[str]) -> dict[Any, Callable[..., Any]]:
    """Return PyTorch's own definitions of these operators in terms of others."""
    return get_decompositions([getattr(torch.ops.aten, name).default for name in names])


@functools.cache
def openmp_parallel() -> int | None:
    """Return the address of `GOMP_parallel` in the OpenMP runtime that PyTorch has loaded, if it has one."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def one_dnn(enabled: bool) -> AbstractContextManager[None]:
    """Switch oneDNN's kernels on or off within a context, and leave its other flags as they are."""
    return torch.backends.mkldnn.flags(enabled, deterministic=None, allow_tf32=None, fp32_precision=None)


@contextmanager
def unchecked_distributions() -> Iterator[None]:
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def trace_fake(function: Callable[..., Any], rewrites: Any = None) -> Callable[..., fx.GraphModule]:
    """Wrap `make_fx` to trace on tensors without data. Tensors that are closed over become constants."""
    return make_fx(function, rewrites, tracing_mode="fake", _allow_non_fake_inputs=True)


def merge_repeats(graph: fx.Graph) -> fx.Graph:
    from torch._functorch.compile_utils import fx_graph_cse

    return fx_graph_cse(graph)


def compile_fx(graph: fx.GraphModule, examples: list[Tensor], options: dict[str, Any]) -> Any:
    """Compile a graph with Inductor, without Dynamo. The import takes seconds, so eager runs skip it."""
    from torch._inductor import compile_fx as inductor

    return inductor.compile_fx(graph, examples, config_patches=options)
