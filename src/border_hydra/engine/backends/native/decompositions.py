"""Rewrites operators as simpler ones that can be fused. A rule returns NotImplemented to leave one whole."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from border_hydra.torch_internals import decompositions, one_dnn

aten = torch.ops.aten

LONGEST_SEARCH = 64  # an index is compared with every place along its axis, which pays only on a short one
MOST_SCATTERED = 16  # indices along that axis; each repeats the search

_DECOMPOSED_BY_PYTORCH = """
    _log_softmax _log_softmax_backward_data _softmax _softmax_backward_data gelu gelu_backward hardtanh
    hardtanh_backward huber_loss huber_loss_backward leaky_relu leaky_relu_backward mse_loss mse_loss_backward
    native_layer_norm_backward nll_loss_backward nll_loss_forward silu silu_backward smooth_l1_loss
    smooth_l1_loss_backward softplus softplus_backward
"""


def _affine(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    if (beta, alpha) != (1, 1):
        return NotImplemented
    return (torch.mm if a.ndim == 2 else torch.bmm)(a, b).add_(bias)


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // max(total.numel(), 1))


def _variance(
    x: Tensor, dim: list[int] | None = None, correction: Any = None, keepdim: bool = False
) -> Tensor:
    total = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    return total / max(x.numel() // max(total.numel(), 1) - (1 if correction is None else correction), 0)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = list(range(-len(shape), 0))
    mean = x.mean(axes, keepdim=True)
    centred = x - mean
    scale = (centred.square().mean(axes, keepdim=True) + eps).rsqrt()
    y = centred * scale if weight is None else centred * scale * weight
    return (y if bias is None else y + bias).contiguous(), mean, scale


def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    top = x.amax(dim, keepdim=True)
    top = top.masked_fill(top.abs() == math.inf, 0)
    total = (x - top).exp().sum(dim, keepdim).log()
    return total + top.view(total.shape)


def _elu_backward(grad: Tensor, alpha: float, scale: float, inner: float, is_result: bool, x: Tensor) -> Any:
    """Take ELU's slope from its result, which the forward pass has computed and kept already."""
    if is_result or min(alpha, scale) <= 0 or inner <= 0:
        return NotImplemented
    return aten.elu_backward(grad, alpha, scale, inner, True, aten.elu(x, alpha, scale, inner))


def _positions(x: Tensor, dim: int) -> Tensor:
    """Return 0, 1, … along that axis, shaped to broadcast against x."""
    return torch.tensor(range(x.shape[dim])).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _extreme(fold: Callable[..., Tensor], x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the maximum or minimum along an axis, and its first position. NaN wins."""
    if dim is None or x.ndim == 0:
        return NotImplemented
    value = fold(x, dim, keepdim=True)
    place = torch.where((x == value) | x.isnan(), _positions(x, dim), x.shape[dim]).amin(dim, keepdim=True)
    return (value, place) if keepdim else (value.squeeze(dim), place.squeeze(dim))


def _arg_extreme(*args: Any, **kwargs: Any) -> Any:
    both = _extreme(*args, **kwargs)
    return both if both is NotImplemented else both[1]


def _matches(x: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """Return a one-hot mask of the index, with x's axis at `dim` and the index's axis after it."""
    others = [(*t.shape[:dim], *t.shape[dim + 1 :]) for t in (x, index)]
    if x.ndim == 0 or x.shape[dim] > LONGEST_SEARCH or others[0] != others[1] or not index.numel():
        return None
    aten._assert_async(((index >= 0) & (index < x.shape[dim])).amin())
    return _positions(x, dim).unsqueeze(1) == index.unsqueeze(dim)


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Any:
    dim %= max(x.ndim, 1)
    if (matches := _matches(x, dim, index)) is None:
        return NotImplemented
    return x.unsqueeze(dim + 1).masked_fill(~matches, 0).sum(dim, dtype=x.dtype)


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    dim %= max(x.ndim, 1)
    if source.shape != index.shape or math.prod(index.shape[dim : dim + 1]) > MOST_SCATTERED:
        return NotImplemented
    if (matches := _matches(x, dim, index)) is None:
        return NotImplemented
    return x + torch.where(matches, source.unsqueeze(dim), x.new_zeros(())).sum(dim + 1, dtype=x.dtype)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor | float) -> Any:
    dim %= max(x.ndim, 1)
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    single = source.shape == index.shape and index.shape[dim : dim + 1] == (1,)
    if not single or (matches := _matches(x, dim, index)) is None:
        return NotImplemented
    return torch.where(matches.squeeze(dim + 1), source, x)


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    first = tensors[0]
    if any((t.ndim, t.dtype) != (first.ndim, first.dtype) for t in tensors):
        return NotImplemented
    shape, lengths = list(first.shape), [t.shape[dim] for t in tensors]
    shape[dim] = sum(lengths)
    out = first.new_empty(shape)
    for part, tensor in zip(out.split(lengths, dim), tensors, strict=True):
        part.copy_(tensor)
    return out


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _part_backward(take: Callable[..., Tensor], grad: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    """Compute the gradient of a slice or a selection: `grad` in that part, and zeros elsewhere."""
    out = grad.new_empty(shape) if grad.numel() == math.prod(shape) else grad.new_zeros(shape)
    take(out, *where).copy_(grad)
    return out


def _channels_last(operator: Any, count: int, *args: Any) -> Any:
    """Run a convolution in the quicker channels-last layout, which later layers then keep by themselves."""
    images, rest = args[:count], args[count:]
    if all(each.ndim != 4 or each.is_contiguous(memory_format=torch.channels_last) for each in images):
        return NotImplemented
    with one_dnn(True):  # as it will run, which decides the result's layout
        return operator(*(each.contiguous(memory_format=torch.channels_last) for each in images), *rest)


_RULES: dict[Any, Callable[..., Any]] = {
    **decompositions(_DECOMPOSED_BY_PYTORCH.split()),
    aten.addmm.default: _affine,
    aten.baddbmm.default: _affine,
    aten.convolution.default: partial(_channels_last, aten.convolution.default, 2),
    aten.convolution_backward.default: partial(_channels_last, aten.convolution_backward.default, 3),
    aten.elu_backward.default: _elu_backward,
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.logsumexp.default: _logsumexp,
    aten.var.correction: _variance,
    aten.std.correction: lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
    aten.native_layer_norm.default: _layer_norm,
    aten.max.default: torch.amax,
    aten.min.default: torch.amin,
    aten.max.dim: partial(_extreme, torch.amax),
    aten.min.dim: partial(_extreme, torch.amin),
    aten.argmax.default: partial(_arg_extreme, torch.amax),
    aten.argmin.default: partial(_arg_extreme, torch.amin),
    aten.gather.default: _gather,
    aten.scatter_add.default: _scatter_add,
    aten.scatter.src: _scatter,
    aten.scatter.value: _scatter,
    aten.cat.default: _cat,
    aten.stack.default: _stack,
    aten.select_backward.default: partial(_part_backward, torch.select),
    aten.slice_backward.default: partial(_part_backward, aten.slice),
}
_IN_PLACE = {
    str(op).replace(str(op.overloadpacket), f"{op.overloadpacket}_"): rule for op, rule in _RULES.items()
}


def decomposed(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Run an operator as simpler ones, or return NotImplemented if no rule applies."""
    if operator in _RULES:
        return _RULES[operator](*args, **kwargs)
    if str(operator) in _IN_PLACE:  # such as aten.silu_.default
        result = _IN_PLACE[str(operator)](*args, **kwargs)
        return result if result is NotImplemented else args[0].copy_(result)
    return operator.decompose(*args, **kwargs)
