"""A built program, and running it on each member's tensors."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from border_hydra.engine.backends.native import toolchain
from border_hydra.engine.backends.native.steps import Buffer, TorchCall, View
from border_hydra.engine.backends.pages import Pages


class Built(NamedTuple):
    """What the cache holds."""

    library: bytes
    parts: list[str | TorchCall]  # in turn: functions of the library, and calls of PyTorch
    starts: dict[Buffer, int]  # of the intermediate results in the scratch memory
    scratch_bytes: int
    constants: list[Tensor]  # the first turns false at an index that is out of range
    results: dict[str, tuple[tuple[int, ...], torch.dtype]]


class NativeProgram:
    """Members take turns with one program and one scratch memory, so each computes just what it would alone.

    A call overwrites the results of the one before.
    """

    def __init__(
        self,
        built: Built,
        members: Sequence[Sequence[Tensor]],
        outside: Sequence[Tensor],
        idle: Collection[int],
    ) -> None:
        self._built, self._idle = built, idle
        self._library = toolchain.load(built.library)
        self._scratch = Pages().take(built.scratch_bytes)
        self._valid = built.constants[0].numpy()
        self._results = {
            name: torch.zeros(len(members), *shape[1:], dtype=dtype)
            for name, (shape, dtype) in built.results.items()
        }
        self._slots = [
            [*operands, *outside, *built.constants, *(each[member] for each in self._results.values())]
            for member, operands in enumerate(members)
        ]
        self._parts = [
            (member, self._bound(part, slots))
            for member, slots in enumerate(self._slots)
            for part in built.parts
        ]

    def __call__(self) -> dict[str, Tensor]:
        for member, part in self._parts:
            if member not in self._idle:
                part()
        if not self._valid[0]:
            self._valid[0] = True
            raise RuntimeError(
                "In the agent's compiled code, an index of a gather or a scatter is out of bounds, or an "
                "assertion failed. Set compile=false to see where."
            )
        return self._results

    def _bound(self, part: str | TorchCall, slots: Sequence[Tensor]) -> Callable[[], object]:
        if isinstance(part, str):
            function = self._library[part]
            function.restype = None
            addresses = (ctypes.c_void_p * len(slots))(*(tensor.data_ptr() for tensor in slots))
            return partial(function, ctypes.c_void_p(self._scratch.data_ptr()), addresses)

        def tensor(view: View) -> Tensor:
            buffer = view.buffer
            if buffer.slot is None:
                start = self._built.starts[buffer]
                base = self._scratch[start : start + buffer.size * buffer.dtype.itemsize].view(buffer.dtype)
            else:
                base = slots[buffer.slot]
            return base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset)

        call: Any = part.changed(tensor)
        return partial(
            _call,
            partial(attrgetter(call.operator)(torch.ops), *call.args, **dict(call.kwargs)),
            call.results,
        )


def _call(operator: Callable[[], Any], places: Sequence[Tensor | None]) -> None:
    result = operator()
    for place, value in zip(places, result if isinstance(result, tuple | list) else [result], strict=True):
        if place is not None:
            place.copy_(value)
