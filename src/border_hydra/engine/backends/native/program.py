"""Loads a built program, and runs it on each member's tensors."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from border_hydra.engine.backends.huge_pages import HugePages
from border_hydra.engine.backends.native import toolchain
from border_hydra.engine.backends.native.steps import Buffer, TorchCall, View
from border_hydra.torch_internals import openmp_parallel


class BuiltProgram(NamedTuple):
    """Holds a compiled library and all that is needed to call it. The cache stores these."""

    library: bytes
    parts: list[str | TorchCall]  # in running order: names of the library's functions, and calls of PyTorch
    starts: dict[Buffer, int]  # each intermediate result's first byte in the scratch memory
    scratch_bytes: int
    private_bytes: int  # what each thread needs for the tile that it works on
    constants: list[Tensor]  # the first is a flag, which turns false when an assertion fails
    results: dict[str, tuple[tuple[int, ...], torch.dtype]]
    used: list[bool]  # for each operand, whether the program reads or writes it


class _Memory(ctypes.Structure):
    """Mirrors `Memory` in threads.h."""

    _fields_ = (
        ("scratch", ctypes.c_void_p),
        ("slots", ctypes.POINTER(ctypes.c_void_p)),
        ("private", ctypes.c_void_p),
        ("private_bytes", ctypes.c_long),
        ("threads", ctypes.c_long),
        ("parallel", ctypes.c_void_p),
    )


class NativeProgram:
    """Runs a built program for each member in turn, so each computes just what it would alone.

    The members share one scratch memory. A call overwrites the results of the one before.
    """

    def __init__(
        self,
        built: BuiltProgram,
        members: Sequence[Sequence[Tensor]],
        outside: Sequence[Tensor],
        retired: Collection[int],
    ) -> None:
        self._built, self._retired = built, retired
        self._library = toolchain.load(built.library)
        self._used = {row.data_ptr() for row, used in zip(members[0], built.used, strict=True) if used}
        self.calls_torch = any(isinstance(part, TorchCall) for part in built.parts)
        self._threads = torch.get_num_threads() if openmp_parallel() else 1
        pages = HugePages()
        self._scratch = pages.take(built.scratch_bytes)
        self._private = pages.take(built.private_bytes * self._threads)
        self._valid = built.constants[0].numpy().data
        self.results = {
            name: torch.zeros(len(members), *shape[1:], dtype=dtype)
            for name, (shape, dtype) in built.results.items()
        }
        self._slots = [
            [*operands, *outside, *built.constants, *(each[member] for each in self.results.values())]
            for member, operands in enumerate(members)
        ]
        self._parts = [[self._bind(part, slots) for part in built.parts] for slots in self._slots]

    def __call__(self) -> dict[str, Tensor]:
        for member, parts in enumerate(self._parts):
            if member not in self._retired:
                for part in parts:
                    part()
        if not self._valid[0]:
            self._fail()
        return self.results

    def run_member(self, member: int) -> None:
        """Run the program for one member, which fills that member's row of the `results`."""
        for part in self._parts[member]:
            part()
        if not self._valid[0]:
            self._fail()

    def uses(self, operand: Tensor) -> bool:
        """Tell whether the program reads or writes this operand."""
        return operand.data_ptr() in self._used

    def _fail(self) -> None:
        self._valid[0] = True
        raise RuntimeError(
            "In the agent's compiled code, an index of a gather or a scatter is out of bounds, or an "
            "assertion failed. Set compile=false to see where."
        )

    def _bind(self, part: str | TorchCall, slots: Sequence[Tensor]) -> Callable[[], object]:
        if isinstance(part, str):
            function = self._library[part]
            function.restype = None
            addresses = (ctypes.c_void_p * len(slots))(*(tensor.data_ptr() for tensor in slots))
            private = self._private.data_ptr(), self._built.private_bytes
            memory = _Memory(self._scratch.data_ptr(), addresses, *private, self._threads, openmp_parallel())
            return partial(function, ctypes.byref(memory))

        def tensor(view: View) -> Tensor:
            buffer = view.buffer
            if buffer.slot is None:
                start = self._built.starts[buffer]
                base = self._scratch[start : start + buffer.size * buffer.dtype.itemsize].view(buffer.dtype)
            else:
                base = slots[buffer.slot]
            return base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset)

        call: Any = part.map_views(tensor)
        operator = attrgetter(call.operator)(torch.ops)
        return partial(_call, partial(operator, *call.args, **dict(call.kwargs)), call.results)


def _call(operator: Callable[[], Any], places: Sequence[Tensor | None]) -> None:
    result = operator()
    for place, value in zip(places, result if isinstance(result, tuple | list) else [result], strict=True):
        if place is not None:
            place.copy_(value)
