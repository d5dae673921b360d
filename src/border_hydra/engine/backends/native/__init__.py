"""Compiles a function of one member's tensors to C++ for a CPU.

`key.py` computes the program's key, and `cache.py` finds the program or calls `build.py`. That traces the
function into steps (`trace.py`), splits a large batch into tiles (`tiling.py`), fuses the steps into passes
(`fusion.py`) and writes those as C++ (`source.py`, `cpp.py` and the headers). `program.py` runs the result.
"""

import logging
from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor

from border_hydra.engine.backends.native import cache
from border_hydra.engine.backends.native.key import program_key
from border_hydra.engine.backends.native.program import BuiltProgram, NativeProgram
from border_hydra.engine.backends.native.steps import Unsupported
from border_hydra.torch_internals import one_dnn, pytree

__all__ = ["NativeProgram", "Unsupported", "compile_members"]

log = logging.getLogger("border_hydra")


def compile_members(
    function: Callable[[Any], dict[str, Tensor]],
    operands: Any,
    retired: Collection[int] = (),
    announce: bool = False,
) -> NativeProgram:
    """Compile `function`, and return a call that runs it on each member's rows of the operands.

    The call skips the members that are in `retired` at that time. Operands and results have a leading axis of
    members, which has length 1 within the function.
    """
    leaves, structure = pytree.tree_flatten(operands)
    if not leaves[0].is_cpu:
        raise Unsupported("it runs on a GPU")
    members = [[leaf[member : member + 1] for leaf in leaves] for member in range(len(leaves[0]))]
    if not all(row.is_contiguous() for row in members[0]):
        raise Unsupported("a member's tensor is not contiguous")

    def flat(tensors: list[Tensor]) -> dict[str, Tensor]:
        return function(pytree.tree_unflatten(tensors, structure))

    def build() -> BuiltProgram:
        from border_hydra.engine.backends.native.build import build

        if announce:
            log.info("Compiling the update. This takes a few seconds, once; compile=false skips it.")
        built = build(flat, members[0], outside)
        # PyTorch's kernels have met only tensors without data so far. One that fails must do so now.
        NativeProgram(built, [[row.clone() for row in members[0]]], outside, ())()
        return built

    # oneDNN's LSTM has a workspace whose size cannot be traced. Without it, an LSTM is its products.
    with one_dnn(False):
        key, outside = program_key(flat, members[0])
        built = cache.fetch(key, build)
    return NativeProgram(built, members, outside, retired)
