"""Traces a function of tensors, generates its C++ source and compiles that."""

from collections.abc import Sequence

from torch import Tensor

from border_hydra.engine.backends.native import toolchain
from border_hydra.engine.backends.native.fusion import without_repeats, without_unused
from border_hydra.engine.backends.native.program import BuiltProgram
from border_hydra.engine.backends.native.source import Source
from border_hydra.engine.backends.native.tiling import tile
from border_hydra.engine.backends.native.trace import Function, trace


def build(function: Function, operands: Sequence[Tensor], outside: Sequence[Tensor]) -> BuiltProgram:
    traced = trace(function, operands, outside)
    steps = without_unused(without_repeats(traced.steps))
    source = Source(tile(steps))
    slots = {view.buffer.slot for step in steps for view in (*step.reads, *step.writes)}
    return BuiltProgram(
        toolchain.build(source.text),
        source.parts,
        source.starts,
        source.scratch_bytes,
        source.private_bytes,
        traced.constants,
        traced.results,
        [slot in slots for slot in range(len(operands))],
    )
