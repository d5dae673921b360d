"""A policy exported by border-hydra. It needs NumPy and the .npz file of the same name, nothing else.

    policy = Policy()
    action = policy(obs)  # one observation as the environment gives it, or a batch of them
    action = policy(obs, mask)  # if it was trained with action masks that are no part of the observation
    policy.reset()  # before each episode, if the policy has a memory; rows= for a part of a batch
    policy.columns, policy.action_columns  # their names and order, if it was trained on a table

The .npz file holds the weights and, as JSON, a list of steps. Each step names one of `OPERATIONS`, which
take the arguments of PyTorch's operators of those names.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray


class Policy:
    """Maps an observation, or a batch of them, to actions."""

    def __init__(self, path: str | Path | None = None, seed: int | None = None) -> None:
        """`seed` fixes the draws of a policy that samples its actions."""
        with np.load(path or Path(__file__).with_suffix(".npz"), allow_pickle=False) as file:
            self.arrays = {name: file[name] for name in file.files}
        self.program = json.loads(self.arrays.pop("program").item())
        self.state: dict[str, ndarray] = {}
        self.rng = np.random.default_rng(seed)
        self.columns: list[str] = self.program.get("columns", [])
        self.action_columns: list[str] = self.program.get("action_columns", [])

    def reset(self, *, rows: Any = None) -> None:
        self.state = {} if rows is None else {name: array.copy() for name, array in self.state.items()}
        for array in self.state.values():
            array[rows] = 0

    def __call__(self, obs: Any, mask: Any = None, noise: list[ndarray] | None = None) -> Any:
        values, single, rows = dict(self.arrays), False, 0
        labels = self.program.get("labels", {})
        if hasattr(obs, "keys") and any(key in obs for key in self.program.get("whole_keys", ())):
            obs = obs[self.program["policy_key"]]
        if self.columns:
            obs = from_columns(obs, self.columns, self.program["inputs"][0])
        for part in self.program["inputs"]:
            entry: Any = {"obs": obs, "mask": mask}
            for key in part["path"]:
                entry = entry[key]
            if part["name"] == "mask" and mask is None:
                raise ValueError("This policy was trained with action masks. Call policy(obs, mask).")
            if part["name"] == "mask" and single and isinstance(mask, tuple):  # an array for each part
                entry = np.concatenate([np.ravel(flags) for flags in mask])
            if part["name"] in labels:
                entry = label_indices(entry, labels[part["name"]], part["name"])
            with np.errstate(all="ignore"):
                array, shape = np.asarray(entry).astype(part["dtype"]), tuple(part["shape"])
            single = array.shape == shape
            if not single and array.shape[1:] != shape:
                raise ValueError(f"{part['name']} has shape {array.shape}, not {shape} or a batch of that.")
            check_input(part, np.asarray(entry), array)
            values[part["value"]] = array[None] if single else array
            rows = 1 if single else len(array)
        memory = self.program["state"]
        for part in memory:
            blank = np.zeros((rows, *part["shape"]), part["dtype"])
            values[part["value"]] = self.state.get(part["value"], blank)
        for number, part in enumerate(self.program["noise"]):
            draw = self.rng.standard_normal if part["kind"] == "normal" else self.rng.random
            values[part["value"]] = noise[number] if noise else draw((rows, *part["shape"]), np.float32)

        def look_up(argument: Any) -> Any:
            if isinstance(argument, list):
                return [look_up(item) for item in argument]
            return values[argument["value"]] if isinstance(argument, dict) else argument

        for step in self.program["steps"]:
            keywords = {name: look_up(argument) for name, argument in step["kwargs"].items()}
            result = OPERATIONS[step["op"]](*look_up(step["args"]), **keywords)
            # NumPy promotes mixed types further than PyTorch does.
            values[step["value"]] = np.asarray(result, step["dtype"]) if step["dtype"] else result
        self.state = {part["value"]: values[part["next"]] for part in memory}

        def result_of(name: str) -> Any:
            actions = np.array(labels[name])[values[name]] if name in labels else values[name]
            return actions[0] if single else actions

        return nested(self.program["output"], result_of)


def nested(outline: Any, value: Callable[[str], Any]) -> Any:
    """Return the action, whose `outline` is the name of its array, or a dictionary or tuple of outlines."""
    if isinstance(outline, str):
        return value(outline)
    if "tuple" in outline:
        return tuple(nested(part, value) for part in outline["tuple"])
    return {key: nested(part, value) for key, part in outline["dict"]}


def check_input(part: dict[str, Any], given: ndarray, array: ndarray) -> None:
    """Refuse an input for which there is no action. `array` is what was `given`, in the policy's type."""
    rows = array.reshape(-1, math.prod(part["shape"]))
    if part["name"] == "mask" and not rows.any(axis=1).all():
        raise ValueError("The mask allows no action.")
    if not np.isfinite(array).all() or (given.dtype.kind == "f" and not np.isfinite(given).all()):
        raise ValueError(f"{part['name']} has a NaN or an infinity.")
    if part["categories"]:
        start, stop = part["categories"]
        if (rows < start).any() or (rows >= stop).any() or (array != given).any():
            raise ValueError(
                f"{part['name']} is {given}, but its values are whole, from {start} and below {stop}."
            )


def from_columns(obs: Any, columns: list[str], first: dict[str, Any]) -> Any:
    """Rearrange an observation of table columns, given by name or in order, to fit the policy's inputs."""
    by_name = hasattr(obs, "keys")
    if len(first["path"]) > 1:  # an input for each column
        return obs if by_name else dict(zip(columns, np.array(obs, object).T, strict=True))
    if not by_name:
        return obs
    if len(columns) == 1 and first["shape"] != [1]:
        return obs[columns[0]]
    return np.stack([obs[name] for name in columns], axis=-1)


def label_indices(given: Any, labels: list[str], name: str) -> ndarray:
    if unknown := set(np.ravel(given).tolist()) - set(labels):
        raise ValueError(f"{name} is {unknown.pop()!r}, which is not one of {labels}.")
    return np.vectorize(labels.index, otypes=[int])(given)


def linear(x: ndarray, weight: ndarray, bias: ndarray | None = None) -> ndarray:
    return x @ weight.T if bias is None else x @ weight.T + bias


def conv2d(
    x: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
) -> ndarray:
    x = np.pad(x, [(0, 0), (0, 0), (padding[0],) * 2, (padding[1],) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[1:], axis=(1, 2, 3))
    windows = windows[:, 0, :: stride[0], :: stride[1]]  # (N, H', W', C, kH, kW)
    y = np.tensordot(windows, weight, axes=([3, 4, 5], [1, 2, 3]))
    return np.moveaxis(y if bias is None else y + bias, 3, 1)


def layer_norm(
    x: ndarray,
    shape: list[int],
    weight: ndarray | None = None,
    bias: ndarray | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> ndarray:
    axes = tuple(range(-len(shape), 0))
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def sigmoid(x: ndarray) -> ndarray:
    return np.exp(-np.logaddexp(0, -x))  # 1 / (1 + exp(-x)) overflows


def gelu(x: ndarray, approximate: str = "none") -> ndarray:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2)))


def softmax(x: ndarray, dim: int) -> ndarray:
    powers = np.exp(x - x.max(dim, keepdims=True))
    return powers / powers.sum(dim, keepdims=True)


def clamp(x: ndarray, min: Any = None, max: Any = None) -> ndarray:
    return np.clip(x, min, max)


def flatten(x: ndarray, start: int = 0, end: int = -1) -> ndarray:
    return x.reshape(*x.shape[:start], -1, *x.shape[end:][1:])


def expand(x: ndarray, size: list[int]) -> ndarray:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(1 if n == -1 else n for n in size)))


def cut(x: ndarray, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> ndarray:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


def reduction(function: Callable[..., ndarray]) -> Callable[..., ndarray]:
    def reduce(x: ndarray, dim: Any = None, keepdim: bool = False) -> ndarray:
        return function(x, axis=tuple(dim) if isinstance(dim, list) else dim, keepdims=keepdim)

    return reduce


OPERATIONS: dict[str, Callable[..., Any]] = {
    "linear": linear,
    "conv2d": conv2d,
    "layer_norm": layer_norm,
    "matmul": lambda x, y: x @ y,
    "baddbmm": lambda bias, x, y: x @ y + bias,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    "elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "gelu": gelu,
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "sigmoid": sigmoid,
    "softmax": softmax,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "abs": np.abs,
    "neg": np.negative,
    "round": lambda x: np.rint(x),
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "rsub": lambda x, y: y - x,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "addcmul": lambda x, y, z: x + y * z,
    "pow": lambda x, y: x**y,
    "eq": lambda x, y: x == y,
    "gt": lambda x, y: x > y,
    "lt": lambda x, y: x < y,
    "ge": lambda x, y: x >= y,
    "where": np.where,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clamp": clamp,
    "argmax": reduction(np.argmax),
    "amax": reduction(np.max),
    "amin": reduction(np.min),
    "mean": reduction(np.mean),
    "sum": reduction(np.sum),
    "cat": lambda arrays, dim=0: np.concatenate(arrays, dim),
    "stack": lambda arrays, dim=0: np.stack(arrays, dim),
    "split": lambda x, size, dim=0: np.split(x, range(size, x.shape[dim], size), dim),
    "split_with_sizes": lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes)[:-1], dim),
    "unbind": lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
    "getitem": lambda parts, index: parts[index],
    "slice": cut,
    "select": lambda x, dim, index: np.take(x, index, dim),
    "index_select": lambda x, dim, index: np.take(x, index, dim),
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": flatten,
    "unflatten": lambda x, dim, sizes: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:]),
    "expand": expand,
    "unsqueeze": np.expand_dims,
    "squeeze": lambda x, dim: x.squeeze(dim) if x.shape[dim] == 1 else x,
    "permute": np.transpose,
    "transpose": np.swapaxes,
    "sym_size": lambda x, dim: x.shape[dim],
    "cast": lambda x: x,  # to the step's dtype
}
