"""Traces a function of tensors, generates its C++ source and compiles that."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

from torch import Tensor

from border_hydra.engine.backends.native import toolchain
from border_hydra.engine.backends.native.cpp import PassCode
from border_hydra.engine.backends.native.fusion import Pass, fuse, squeezed, without_repeats, without_unused
from border_hydra.engine.backends.native.operators import C_TYPES
from border_hydra.engine.backends.native.program import BuiltProgram
from border_hydra.engine.backends.native.scratch import Use, lay_out
from border_hydra.engine.backends.native.steps import Buffer, Loop, Product, TorchCall
from border_hydra.engine.backends.native.trace import Function, trace


def build(function: Function, operands: Sequence[Tensor], outside: Sequence[Tensor]) -> BuiltProgram:
    traced = trace(function, operands, outside)
    source, parts, starts, size = generate_source(fuse(without_unused(without_repeats(traced.steps))))
    return BuiltProgram(toolchain.build(source), parts, starts, size, traced.constants, traced.results)


def generate_source(passes: Sequence[Pass]) -> tuple[str, list[str | TorchCall], dict[Buffer, int], int]:
    """Return the C++ source, then the `parts`, `starts` and `scratch_bytes` of a `BuiltProgram`."""
    users = Counter(buffer for each in passes for buffer in {view.buffer for view in each.views})
    stored = {buffer for buffer, count in users.items() if count > 1 or buffer.slot is not None}
    pieces = [
        each.steps[0] if isinstance(each.steps[0], TorchCall) else PassCode(each, stored) for each in passes
    ]
    starts, size = lay_out([_use(group, piece) for group, piece in zip(passes, pieces, strict=True)])

    def pointer(buffer: Buffer, offset: int) -> str:
        base = f"(scratch + {starts[buffer]})" if buffer.slot is None else f"slots[{buffer.slot}]"
        return f"({C_TYPES[buffer.dtype]}*){base} + {offset}"

    names: dict[str, str] = {}  # by definition, since layers of one shape can share their code
    bodies: dict[str, list[str]] = {}
    parts: list[str | TorchCall] = []
    for piece in pieces:
        if isinstance(piece, TorchCall):
            parts.append(piece)
            continue
        if not parts or isinstance(parts[-1], TorchCall):
            parts.append(f"part{len(parts)}")
        parameters = (f"{C_TYPES[buffer.dtype]}* {name}" for (buffer, _), name in piece.pointers.items())
        name = names.setdefault(f"({', '.join(parameters)}) {{\n{piece.body}}}", f"pass{len(names)}")
        arguments = ", ".join(pointer(*each) for each in piece.pointers)
        bodies.setdefault(str(parts[-1]), []).append(f"{name}({arguments});\n")
    source = [
        files(__package__).joinpath("kernels.h").read_text("utf-8"),
        *(f"SHARED void {name}{definition}" for definition, name in names.items()),
        *(f'extern "C" void {n}(char* scratch, char** slots) {{\n{"".join(b)}}}' for n, b in bodies.items()),
    ]
    return "\n".join(source), parts, starts, size


def _use(group: Pass, piece: TorchCall | PassCode) -> Use:
    """List the buffers that a pass touches, and the inputs that each of its outputs may overwrite."""
    if isinstance(piece, TorchCall):
        return Use([view.buffer for view in group.views], {})
    head = group.steps[0]
    layouts: dict[Buffer, set[object]] = {buffer: set() for buffer, _ in piece.pointers}
    for view in map(squeezed, group.views):
        layouts.get(view.buffer, set()).add((view.buffer.dtype, view.buffer.size, view.offset, view.strides))
    written = {view.buffer for step in group.steps for view in step.writes}
    factors = {view.buffer for view in head.reads} if isinstance(head, Product) else set()
    folds = isinstance(head, Loop) and head.fold
    read = [] if folds else [b for b in layouts if b not in written | factors and len(layouts[b]) == 1]
    return Use(
        list(layouts),
        {out: [b for b in read if layouts[b] == layouts[out]] for out in written & set(layouts)},
    )
