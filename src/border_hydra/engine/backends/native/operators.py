"""Turns PyTorch's operators into steps. Any that is not here or in `decompositions.py` is a `TorchCall`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import torch

from border_hydra.engine.backends.native.steps import Buffer, Loop, Product, Step, TorchCall, View

C_TYPES = {
    torch.float32: "float",
    torch.int64: "long long",
    torch.int32: "int",
    torch.uint8: "unsigned char",
    torch.bool: "unsigned char",
}
SHORT_FOLD = 8  # terms; as when a softmax is over a few actions
LONGEST_SUM = 2**18  # a running total loses precision beyond, and PyTorch adds in pairs

# C++ for one element, in the names of the operator's arguments. The functions are in functions.h.
_ELEMENTWISE = {
    **dict.fromkeys(("clone", "_to_copy"), "{self}"),
    "copy": "{src}",
    "convert_element_type": "{a}",
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("full", "full_like", "new_full"), "{fill_value}"),
    "fill": "{value}",
    "scalar_tensor": "{s}",
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "{self} / {other}",
    "neg": "-{self}",
    "abs": "pick({self} <= 0, {zero} - {self}, {self})",
    **dict.fromkeys(("sign", "sgn"), "({self} > 0) - ({self} < 0)"),
    "reciprocal": "1 / {self}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "lerp": "between({self}, {end}, {weight})",
    "maximum": "greater({self}, {other})",
    "minimum": "lesser({self}, {other})",
    "clamp": "lesser(greater({self}, {min}), {max})",
    "clamp_min": "greater({self}, {min})",
    "clamp_max": "lesser({self}, {max})",
    "where": "pick({condition}, {self}, {other})",
    "masked_fill": "pick({mask}, {value}, {self})",
    "relu": "pick({self} < 0, {zero}, {self})",
    "threshold_backward": "pick({self} <= {threshold}, {zero}, {grad_output})",
    # As single loops, these slopes need no array beside the activation's own.
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "elu": "{scale} * pick({self} <= 0, {alpha} * expm1_of_negative({self} * {input_scale}), {self})",
    "elu_backward": "{grad_output} * pick({self_or_result} <= 0, "
    "{input_scale} * ({self_or_result} + {alpha} * {scale}), {scale})",
    "sqrt": "__builtin_sqrtf({self})",
    "rsqrt": "1 / __builtin_sqrtf({self})",
    **{name: f"{name}_({{self}})" for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf")},
    "atanh": "0.5f * (log1p_({self}) - log1p_(-{self}))",
    "sigmoid": "1 / (1 + exp_(-{self}))",
    "pow": "__builtin_powf({self}, {exponent})",
    **{
        name: f"{{self}} {sign} {{other}}"
        for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
    },
    "isnan": "{self} != {self}",
    "logical_not": "{self} == 0",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
}
_POWERS = {
    1: "{self}",
    2: "{self} * {self}",
    3: "{self} * {self} * {self}",
    0.5: _ELEMENTWISE["sqrt"],
    -0.5: _ELEMENTWISE["rsqrt"],
    -1: "1 / {self}",
    -2: "1 / ({self} * {self})",
}
_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "logical_not", "logical_and", "logical_or")
_FOLDS = {"sum": "add", "amax": "greater", "amin": "lesser"}


def lower(name: str, given: Mapping[str, Any], out: View) -> list[Step] | None:
    """Return the steps that fill `out`, or None to leave the operator to PyTorch.

    `given` holds every argument by name, with tensors as views.
    """
    views = [out, *(value for value in given.values() if isinstance(value, View))]
    if not all(view.buffer.dtype in C_TYPES and math.prod(view.shape) for view in views):
        return None
    if not _converts_as_pytorch(name, given, out):
        return None
    if name in ("mm", "bmm"):
        return _product(given["self"], given["mat2"], out)
    if math.prod(views[-1].shape) > LONGEST_SUM * math.prod(out.shape):
        return None
    if name in _FOLDS:
        return _fold(_FOLDS[name], "{0}", given, out)
    if name == "linalg_vector_norm" and given["ord"] == 2:
        squares = View(Buffer(out.buffer.dtype, out.buffer.size), out.offset, out.shape, out.strides)
        root = Loop(out, "__builtin_sqrtf({0})", (squares,))
        return [*_fold("add", "{0} * {0}", given, squares), root.simplified()]
    code = _expression(name, given, out.buffer.dtype)
    return None if code is None else [_elementwise(code, given, out)]


def _converts_as_pytorch(name: str, given: Mapping[str, Any], out: View) -> bool:
    """Tell whether C++ would convert the operator's types as PyTorch does."""
    gives_bool, first = out.buffer.dtype == torch.bool, given.get("self")
    kind = first.buffer.dtype if isinstance(first, View) else torch.float32
    if name in _FOLDS:
        return kind == torch.bool or not gives_bool
    if name in _PREDICATES and kind in (torch.uint8, torch.int32) and isinstance(given.get("other"), int):
        return gives_bool and torch.iinfo(kind).min <= given["other"] <= torch.iinfo(kind).max
    return gives_bool or name not in _PREDICATES


def _expression(name: str, given: Mapping[str, Any], dtype: torch.dtype) -> str | None:
    if name == "clamp" and (given["min"] is None or given["max"] is None):
        name = "clamp_max" if given["min"] is None else "clamp_min"
    if name == "bitwise_not" and dtype == torch.bool:
        name = "logical_not"
    if given.get("rounding_mode") or (name == "pow" and dtype != torch.float32):
        return None
    if name in ("elu", "elu_backward") and not (given["input_scale"] > 0 and given.get("is_result", True)):
        return None
    if name == "pow" and given["exponent"] in _POWERS:
        return _POWERS[given["exponent"]]
    return _ELEMENTWISE.get(name)


def _elementwise(code: str, given: Mapping[str, Any], out: View) -> Loop:
    """Build a loop that, like PyTorch, does arithmetic in the result's type and compares in the inputs'."""
    dtype = out.buffer.dtype
    inputs: list[View] = []
    terms = {}
    for name, value in {**given, "zero": 0}.items():
        if f"{{{name}}}" not in code:
            continue
        if isinstance(value, View):
            term = f"{{{len(inputs)}}}"
            inputs.append(value.expand(out.shape))
        else:
            term = _literal(value)
        plain = dtype == torch.bool or name in ("condition", "mask")
        terms[name] = term if plain else f"({C_TYPES[dtype]}){term}"
    code = code.format(**terms)
    return Loop(out, f"({code}) != 0" if dtype == torch.bool else code, tuple(inputs)).simplified()


def _literal(value: float) -> str:
    if isinstance(value, int):
        return f"({int(value)}LL)"
    with np.errstate(over="ignore"):
        value = float(np.float32(value))
    if math.isfinite(value):
        return f"({value.hex()}f)"
    return '__builtin_nanf("")' if math.isnan(value) else f"({'-' * (value < 0)}__builtin_inff())"


def _fold(fold: str, code: str, given: Mapping[str, Any], out: View) -> list[Step]:
    source = given["self"]
    rank = len(source.shape)
    folded = {axis % max(rank, 1) for axis in given.get("dim") or range(rank)}
    kept = iter(s for i, s in enumerate(out.strides) if len(out.shape) < rank or i not in folded)
    strides = tuple(0 if axis in folded else next(kept) for axis in range(rank))
    loop = Loop(View(out.buffer, out.offset, source.shape, strides), code, (source,), fold)
    length = math.prod(n for axis, n in enumerate(source.shape) if axis in folded)
    return [(_written_out(loop) if length <= SHORT_FOLD else loop).simplified()]


def _written_out(loop: Loop) -> Loop:
    """Turn a fold into one expression of all its terms, which can then join other loops."""
    (source,), out = loop.inputs, loop.out
    kept = [axis for axis, stride in enumerate(out.strides) if stride]
    moves = [
        [i * s for i in range(n)]
        for n, s, own in zip(source.shape, source.strides, out.strides, strict=True)
        if not own
    ]
    inputs = [replace(source.axes(kept), offset=source.offset + sum(each)) for each in product(*moves)]
    terms = [loop.code.format(f"({C_TYPES[out.buffer.dtype]}){{{i}}}") for i in range(len(inputs))]
    pair = (
        f"{loop.fold}({{}}, {{}})"
        if loop.fold != "add"
        else "{} | {}"
        if out.buffer.dtype == torch.bool
        else "{} + {}"
    )
    return Loop(out.axes(kept), reduce(pair.format, terms), tuple(inputs))


def _product(a: View, b: View, out: View) -> list[Step] | None:
    if len(out.shape) == 2:
        a, b, out = (view.expand((1, *view.shape)) for view in (a, b, out))
    return [Product(out, a, b)] if out.buffer.dtype == torch.float32 else None


def large_product_by_blas(step: Step) -> Step:
    """Leave a product to PyTorch if it is large, and return any other step as it is."""
    if isinstance(step, Product) and step.is_large:
        return TorchCall("aten.bmm.default", (step.a, step.b), (), (step.out,), ())
    return step
