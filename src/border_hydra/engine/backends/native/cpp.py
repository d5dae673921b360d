"""Writes one pass as the body of a C++ function, whose parameters point at the pass's views."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch

from border_hydra.engine.backends.native.fusion import Pass, squeezed
from border_hydra.engine.backends.native.operators import C_TYPES
from border_hydra.engine.backends.native.steps import Buffer, Loop, Product, View

LANES = 16  # in the widest vector; products.h has the processor's own number
ROWS = 6  # that a product takes at a time
PANEL = 4 * LANES  # the most columns that a product takes at a time
WORTH_SHARING = 2**21  # multiply-adds of a product, from which waking other threads pays
_TERMS = 8
_SIMD = "#pragma omp simd\n"


class PassCode:
    """Generates a pass's `body`, and the `pointers` that it takes as parameters.

    `stored` are the buffers that outlive the pass. The elements of the others stay in registers. A
    large product that `may_share` its work has several `shares`, of which the body computes one.
    """

    def __init__(self, group: Pass, stored: Collection[Buffer], may_share: bool) -> None:
        self.shares = 1
        self.panel: Buffer | None = None  # where a product packs its columns
        self.pointers: dict[tuple[Buffer, int], str] = {}  # by buffer and offset
        self._stored = stored
        self._before: list[str] = []
        head = group.steps[0]
        loops = [step for step in group.steps if isinstance(step, Loop)]
        if isinstance(head, Product):
            self.body = self._product(head, loops, may_share)
        elif loops[0].fold:
            self.body = self._fold(loops[0])
        else:
            names = [f"i{axis}" for axis in range(len(loops[0].out.shape))]
            order = _loop_order([view for view in group.views if view.buffer in stored] or group.views)
            body = self._elements(loops, names, {})
            self.body = _nest(order, loops[0].out.shape, body, _SIMD if group.shape else "")
        self.body = "\n".join([*self._before, self.body])

    def _pointer(self, view: View) -> str:
        return self.pointers.setdefault((view.buffer, view.offset), f"p{len(self.pointers)}")

    def _element(self, view: View, indices: Sequence[str]) -> str:
        terms = [f"{index} * {stride}" for index, stride in zip(indices, view.strides, strict=True) if stride]
        # Neighbouring columns share a pointer, so that the C++ compiler can load them together.
        step = min(filter(None, view.strides), default=1)
        column = view.offset % step if step < LANES else 0
        pointer = self._pointer(replace(view, offset=view.offset - column))
        return f"{pointer}[{' + '.join([*terms, str(column)])}]"

    def _elements(self, loops: Sequence[Loop], indices: Sequence[str], values: dict[View, str]) -> str:
        """Write what the loops do at one index. `values` names the elements that are computed already."""
        lines: list[str] = []
        written = list(values)

        def declare(view: View, expression: str) -> None:
            values[view] = name = f"v{len(lines) + len(self._before)}"
            # What is the same at every index is read before the loops, which may then hoist its arithmetic.
            place = self._before if view.shape and not any(view.strides) else lines
            # With flags narrower than its floats, a loop may not become vector code.
            kind = "int" if view.buffer.dtype == torch.bool else C_TYPES[view.buffer.dtype]
            place.append(f"{kind} {name} = {expression};")

        for loop in loops:
            for view in loop.inputs:
                if view not in values:
                    declare(view, self._element(view, indices))
            declare(loop.out, loop.code.format(*(values[view] for view in loop.inputs)))
            written.append(loop.out)
        kept = [view for view in dict.fromkeys(written) if view.buffer in self._stored]
        return "\n".join(lines + [f"{self._element(view, indices)} = {values[view]};" for view in kept])

    def _fold(self, loop: Loop) -> str:
        out, shape, kind = loop.out, loop.out.shape, C_TYPES[loop.out.buffer.dtype]
        names, order = [f"i{axis}" for axis in range(len(shape))], _loop_order(loop.inputs)
        kept = [axis for axis in order if out.strides[axis]]
        folded = [axis for axis in order if axis not in kept]
        target, first = self._element(out, names), "0"
        sums = loop.fold == "add" and out.buffer.dtype != torch.bool
        terms = [names]
        if sums and folded and shape[axis := folded[0]] % _TERMS == 0 and math.prod(shape) > _TERMS * LANES:
            # Several terms are added up before they join the total, which each would otherwise wait for.
            length = shape[axis] // _TERMS
            index = f"i{axis} + {length} * {{}}" if axis == order[-1] else f"i{axis} * {_TERMS} + {{}}"
            terms = [[*names[:axis], f"({index.format(n)})", *names[axis + 1 :]] for n in range(_TERMS)]
            shape = (*shape[:axis], length, *shape[axis + 1 :])
        value = " + ".join(loop.code.format(f"({kind}){self._element(loop.inputs[0], at)}") for at in terms)
        if loop.fold != "add":
            at_start = ["0" if axis in folded else name for axis, name in enumerate(names)]
            first = self._element(loop.inputs[0], at_start)
        total = "total" if order and order[-1] in folded else target
        step = f"{total} = {loop.fold}({total}, {value});"
        if loop.fold == "add":
            step = f"{total} {'+=' if sums else '|='} {value};"
        if total == target:
            return _nest(kept, shape, f"{target} = {first};", _SIMD) + _nest(order, shape, step, _SIMD)
        simd = "#pragma omp simd reduction(+ : total)\n" if sums else ""
        body = f"{kind} total = {first};\n{_nest(folded, shape, step, simd)}{target} = total;"
        return _nest(kept, shape, body, "")

    def _product(self, product: Product, loops: Sequence[Loop], may_share: bool) -> str:
        """Write a matrix product, whose loops finish each tile while it is in the first-level cache."""
        a, b, out = product.a, product.b, product.out
        indices = ["g", "(m + i)", "(n + j)"]
        transposed = [view.axes((0, 2, 1)) for view in (b, a, out)]
        if _estimated_cycles(*transposed) < _estimated_cycles(a, b, out):  # (AB)ᵀ = BᵀAᵀ
            a, b, indices = transposed[0], transposed[1], ["g", "(n + j)", "(m + i)"]
        indices = [index for index, n in zip(indices, out.shape, strict=True) if n > 1]
        body = self._elements(loops, indices, {squeezed(out): "tile[i * PANEL + j]"})
        sizes = ", ".join(map(str, (a.shape[1], b.shape[2], a.shape[2], *a.strides[1:], *b.strides[1:])))
        factors = ", ".join(f"{self._pointer(view)} + g * {view.strides[0]}" for view in (a, b))
        self.panel = Buffer(torch.float32, a.shape[2] * PANEL)
        panel = self._pointer(View(self.panel, 0, (), ()))
        groups, columns = f"g = 0; g < {out.shape[0]}", f"0, {b.shape[2]}"
        panels = math.ceil(b.shape[2] / PANEL)
        if may_share and math.prod(out.shape) * a.shape[2] >= WORTH_SHARING and out.shape[0] * panels > 1:
            self.shares = out.shape[0] * panels
            groups = f"g = share / {panels}; g <= share / {panels}"
            columns = f"share % {panels} * {PANEL}, (share % {panels} + 1) * {PANEL}"
        return (
            f"for (long {groups}; g++) product<{sizes}>({factors}, {panel}, {columns},\n"
            "[=](float* tile, long m, long n, long rows, auto width) {\n"
            f"for (long i = 0; i < rows; i++) {{\n{_SIMD}"
            f"for (long j = 0; j < decltype(width)::value; j++) {{\n{body}\n}}\n}}\n}});\n"
        )


def _estimated_cycles(a: View, b: View, out: View) -> float:
    """Estimate a product's cost with vectors along b's columns: the sums, packing b, and the stores."""
    rows, inner, columns = *a.shape[1:], b.shape[2]
    vectors = math.ceil(columns / LANES)
    per_vector = 1 if b.strides[2] == 1 else 5 if b.strides[1] == 1 and inner >= LANES else LANES
    if rows <= ROWS and a.strides[2] == b.strides[1] == 1 and inner % LANES == 0 and columns >= LANES:
        per_vector = 0  # sums along the rows of both need no packing
    stores = vectors if out.strides[2] == 1 and columns >= LANES else columns
    return rows * inner * vectors / 2 + inner * vectors * per_vector + rows * stores


def _loop_order(views: Sequence[View]) -> list[int]:
    """Order the axes from outermost to innermost. The last stays there unless it cannot fill a vector."""
    shape = views[0].shape
    if not shape or shape[-1] >= LANES:
        return list(range(len(shape)))
    inner = max(reversed(range(len(shape))), key=lambda axis: min(shape[axis], LANES))
    return [*(axis for axis in range(len(shape)) if axis != inner), inner]


def _nest(order: Sequence[int], shape: Sequence[int], body: str, before_last: str) -> str:
    heads = [f"for (long i{axis} = 0; i{axis} < {shape[axis]}; i{axis}++) {{\n" for axis in order]
    if heads:
        heads[-1] = before_last + heads[-1]
    return "".join(heads) + body + "\n" + "}\n" * len(heads)
