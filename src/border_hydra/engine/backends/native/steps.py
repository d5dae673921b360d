"""Describes a program as steps over strided memory: loops, matrix products, and calls of PyTorch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch

from border_hydra.torch_internals import pytree

Shape = tuple[int, ...]

LARGEST_PRODUCT, LONGEST_PRODUCT = 2**27, 2048  # multiply-adds of one product, and the length of its sums


class Unsupported(Exception):
    """The function does something that a native program cannot."""


@dataclass(eq=False)
class Buffer:
    """Stands for one tensor's storage, of `size` elements."""

    dtype: torch.dtype
    size: int
    slot: int | None = None  # which of the program's tensors it is; None for an intermediate result


@dataclass(frozen=True, slots=True)
class View:
    """Addresses a buffer's elements by offset, shape and strides, as a tensor does."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))

    def overlaps(self, other: "View") -> bool:
        return self.buffer is other.buffer and self.offset < other.end and other.offset < self.end

    def expand(self, shape: Shape) -> "View":
        own = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        return View(self.buffer, self.offset, shape, (*[0] * (len(shape) - len(self.shape)), *own))

    def axes(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(each[i] for i in order) for each in (self.shape, self.strides))
        return View(self.buffer, self.offset, shape, strides)

    def reshape(self, shape: Shape) -> "View":
        """Split axes, or join them where that needs no copy. No new axis may have length 1."""
        lengths, strides = list(self.shape), list(self.strides)
        new, done = [], 1  # `done` counts the elements of the last old axis that new axes have covered
        for n in reversed(shape):
            while done >= lengths[-1]:
                done //= lengths.pop()
                strides.pop()
            new.append(strides[-1] * done)
            done *= n
        return View(self.buffer, self.offset, shape, tuple(reversed(new)))


Change = Callable[[View], View]


@dataclass(frozen=True)
class Loop:
    """Computes out = code(inputs) at every index. With `fold`, it reduces the axes where out has stride 0."""

    out: View
    code: str  # a C++ expression, in which {0} is the first input's element
    inputs: tuple[View, ...]
    fold: str | None = None  # "add", "greater" or "lesser"

    @property
    def reads(self) -> tuple[View, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.out,)

    def map_views(self, change: Change) -> Self:
        return replace(self, out=change(self.out), inputs=tuple(map(change, self.inputs)))

    @property
    def vectorizes(self) -> bool:
        """Tell whether the loop becomes vector code. If not, it would slow down any loop that it joined."""
        return "__builtin_powf" not in self.code

    def simplified(self) -> Self:
        """Return the same loop with its axes in memory order, and merged where possible."""
        lead = self.inputs[0] if self.fold else self.out
        order = sorted((i for i, n in enumerate(lead.shape) if n > 1), key=lambda i: -lead.strides[i])
        loop = self.map_views(lambda view: view.axes(order))
        views = loop.out, *loop.inputs
        shape: list[int] = []
        for i, n in enumerate(loop.out.shape):
            if i and all(view.strides[i - 1] == n * view.strides[i] for view in views):
                n *= shape.pop()
            shape.append(n)
        return loop.map_views(lambda view: view.reshape(tuple(shape)))


@dataclass(frozen=True)
class Product:
    """Computes the batched matrix product out (G, M, N) = a (G, M, K) · b (G, K, N)."""

    out: View
    a: View
    b: View

    NARROW: ClassVar[int] = 8  # fewer columns than this do not fill a vector

    @property
    def is_large(self) -> bool:
        """Tell whether BLAS would be faster, as it works in blocks."""
        rows, inner, columns = *self.a.shape[1:], self.b.shape[2]
        return rows * inner * columns > LARGEST_PRODUCT or inner > LONGEST_PRODUCT

    @property
    def reads(self) -> tuple[View, ...]:
        return self.a, self.b

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.out,)

    def map_views(self, change: Change) -> Self:
        return replace(self, out=change(self.out), a=change(self.a), b=change(self.b))


@dataclass(frozen=True)
class TorchCall:
    """Calls one of PyTorch's own kernels, such as a convolution."""

    operator: str  # as in "aten.convolution.default"
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    results: tuple[View | None, ...]  # None for one that is not a new tensor
    modified: tuple[View, ...]

    @property
    def reads(self) -> tuple[View, ...]:
        return tuple(leaf for leaf in pytree.tree_leaves((self.args, self.kwargs)) if isinstance(leaf, View))

    @property
    def writes(self) -> tuple[View, ...]:
        return (*filter(None, self.results), *self.modified)

    def map_views(self, change: Callable[[View], Any]) -> Self:
        parts = self.args, self.kwargs, self.results, self.modified
        return type(self)(self.operator, *pytree.tree_map_only(View, change, parts))


Step = Loop | Product | TorchCall


def covers_buffer(view: View) -> bool:
    """Tell whether writing to the view overwrites its whole buffer."""
    return math.prod(view.shape) == view.buffer.size
