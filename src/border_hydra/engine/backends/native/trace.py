"""Runs a function on tensors that hold no data, and writes down its operators as steps."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from border_hydra.engine.backends.native.decompositions import decomposed
from border_hydra.engine.backends.native.key import flat_storage
from border_hydra.engine.backends.native.operators import lower
from border_hydra.engine.backends.native.steps import (
    Buffer,
    Loop,
    Step,
    TorchCall,
    Unsupported,
    View,
    covers_buffer,
)
from border_hydra.torch_internals import (
    FakeTensor,
    FakeTensorMode,
    TorchDispatchMode,
    modified_arguments,
    named_arguments,
    outside_modes,
    pytree,
)

aten = torch.ops.aten

Function = Callable[[list[Tensor]], dict[str, Tensor]]


class Trace(NamedTuple):
    """Holds a function's steps, its constants, and the shapes and types of its results.

    Steps refer to the program's tensors by slot number: first the operands, then the outside tensors, the
    constants and the results.
    """

    steps: list[Step]
    constants: list[Tensor]  # the first is true for as long as every assertion has held
    results: dict[str, tuple[tuple[int, ...], torch.dtype]]


def trace(function: Function, operands: Sequence[Tensor], outside: Sequence[Tensor]) -> Trace:
    """Trace the function. `outside` has the flat storage of each tensor that it reads but is not given."""
    true = torch.tensor(True)
    with FakeTensorMode(allow_non_fake_inputs=True):
        tracer = _Tracer()
        given = [tracer.add_slot(operand.shape, operand.dtype) for operand in operands]
        for tensor in outside:
            tracer.stand_ins[tensor.untyped_storage()] = tracer.add_slot(tensor.shape, tensor.dtype)
        tracer.valid = tracer.to_fake(true)
        with tracer:
            results = {name: result.detach() for name, result in function(given).items()}
        places = [tracer.add_slot(result.shape, result.dtype) for result in results.values()]
        with tracer:
            for place, result in zip(places, results.values(), strict=True):
                place.copy_(result)
    # A tensor that was made anew in this call is now a constant, whose values the cache's key does not cover.
    if any(tensor.untyped_storage() not in tracer.read for tensor in outside):
        raise Unsupported("it makes a tensor from raw memory, as torch.frombuffer does")
    layout = {name: (tuple(result.shape), result.dtype) for name, result in results.items()}
    return Trace(tracer.steps, tracer.constants, layout)


class _Tracer(TorchDispatchMode):
    """Turns each operator into steps. A view only changes the offset and strides, so it leaves no step."""

    valid: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.constants: list[Tensor] = []
        self.stand_ins: dict[torch.UntypedStorage, Tensor] = {}
        self.read: set[torch.UntypedStorage] = set()  # the storages with data that the function has used
        self._buffers: dict[torch.UntypedStorage, Buffer] = {}
        self._copied: set[torch.UntypedStorage] = set()
        self._slots = 0

    def add_slot(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype)
        self._buffers[tensor.untyped_storage()] = Buffer(dtype, tensor.numel(), self._slots)
        self._slots += 1
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "prim":  # such as asking for the device
            return func(*args, **(kwargs or {}))
        args, kwargs = pytree.tree_map_only(Tensor, self.to_fake, (args, kwargs or {}))
        with self:
            if func.overloadpacket is aten._assert_async:
                self.valid.logical_and_(args[0].view(()))
                return None
            if func is aten.lift_fresh.default:  # from torch.tensor(), which the function may go on to change
                return args[0].clone()
            if func in (aten.view.default, aten.as_strided.default) and _is_channels_last(args[0]):
                args = self._copy_for_view(func, args[0]), *args[1:]
            result = decomposed(func, *args, **kwargs)
        if result is NotImplemented:
            if any(each.untyped_storage() in self._copied for each in modified_arguments(func, args, kwargs)):
                raise Unsupported("it changes a view of an image in place")
            args_views, kwargs_views = pytree.tree_map_only(Tensor, self._view, (args, kwargs))
            result = func(*args, **kwargs)
            self._record(func, args_views, kwargs_views, result)
        return result

    def _copy_for_view(self, func: Any, image: Tensor) -> Tensor:
        """Copy a channels-last image to the contiguous layout that it would have eagerly, for a view.

        The copy is right for as long as neither it nor the image changes.
        """
        if func is aten.as_strided.default:
            raise Unsupported("it depends on the strides of an image")
        copy = image.contiguous()
        self._copied |= {image.untyped_storage(), copy.untyped_storage()}
        return copy

    def _record(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        results = result if isinstance(result, tuple | list) else [result]
        new = [isinstance(t, Tensor) and t.untyped_storage() not in self._buffers for t in results]
        name, modified = func.overloadpacket.__name__, modified_arguments(func, args, kwargs)
        if not (any(new) or modified or result is None) or torch.Tag.inplace_view in func.tags:
            return
        if "empty" in name:
            self._view(result)
            return
        if isinstance(result, Tensor) and (func.namespace == "aten" or name == "convert_element_type"):
            out = self._view(result)
            if modified and out.buffer.slot is None and covers_buffer(out):
                # Written once each, intermediate results can be shared and kept in registers.
                out = View(Buffer(out.buffer.dtype, out.buffer.size), out.offset, out.shape, out.strides)
            given = named_arguments(func, args, kwargs)
            steps = lower(name.removesuffix("_"), given, out)
            if steps and not any(map(_reads_its_writes, steps)):
                self._buffers[result.untyped_storage()] = out.buffer
                self.steps += steps
                return
        written = tuple(self._view(t) if is_new else None for t, is_new in zip(results, new, strict=True))
        if named_arguments(func, args, kwargs).get("storage_offset") is not None:
            raise Unsupported(f"it addresses a tensor's storage, in {func}")
        operator = f"{func.namespace}.{func.__name__}"
        self.steps.append(
            TorchCall(operator, _frozen(args), _frozen(list(kwargs.items())), written, modified)
        )

    def _view(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        buffer = self._buffers.setdefault(storage, Buffer(tensor.dtype, storage.nbytes() // tensor.itemsize))
        if buffer.size * buffer.dtype.itemsize != storage.nbytes():
            raise Unsupported("it resizes a tensor")
        if buffer.dtype != tensor.dtype or tensor.is_complex() or not tensor.is_cpu:
            raise Unsupported(f"it uses a tensor as {tensor.dtype} on {tensor.device}")
        return View(buffer, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def to_fake(self, tensor: Tensor) -> Tensor:
        """Return a tensor's stand-in without data. A tensor that has none yet becomes a constant."""
        if isinstance(tensor, FakeTensor):
            return tensor
        storage = tensor.untyped_storage()
        self.read.add(storage)
        if storage not in self.stand_ins:
            with outside_modes():
                self.constants.append(flat_storage(tensor).clone())
            self.stand_ins[storage] = self.add_slot(self.constants[-1].shape, tensor.dtype)
        return self.stand_ins[storage].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _is_channels_last(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)


def _reads_its_writes(step: Step) -> bool:
    """Tell whether a step reads what it writes, other than element for element, which is safe."""
    (out,) = step.writes
    in_place = isinstance(step, Loop) and not step.fold
    return any(view.overlaps(out) and not (in_place and view == out) for view in step.reads)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
