"""Computes a program's key in the cache, from everything that the program depends on.

Source files cannot tell that, since a loss may read a global, a file or an environment variable. So the
function runs once, eagerly and on copies, and every call that it makes of PyTorch goes into the key.
"""

import ctypes
import hashlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from border_hydra import torch_internals
from border_hydra.engine.backends import huge_pages
from border_hydra.engine.backends.native import toolchain
from border_hydra.engine.backends.native.steps import Unsupported
from border_hydra.torch_internals import TorchDispatchMode, modified_arguments, named_arguments

aten = torch.ops.aten


def program_key(
    function: Callable[[list[Tensor]], dict[str, Tensor]], operands: Sequence[Tensor]
) -> tuple[str, list[Tensor]]:
    """Return the key, and the flat storage of each tensor that the function reads without being given it."""
    copies = [operand.clone(memory_format=torch.contiguous_format) for operand in operands]
    calls = _OperatorRecorder(copies)
    with _RefuseValueReads(), calls:
        results = function(copies)
    calls.notes.append(calls.describe([copies, list(results.items())]))
    if {t.untyped_storage() for t in calls.outside} & {t.untyped_storage() for t in operands}:
        raise Unsupported("it keeps a parameter or a buffer under a second name")
    facts = sys.version, torch.__version__, toolchain.identity(), calls.notes
    digest = hashlib.sha256(repr(facts).encode())
    sources = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".py", ".h"))
    for path in (*sources, Path(torch_internals.__file__), Path(huge_pages.__file__)):
        digest.update(path.read_bytes())
    return digest.hexdigest(), calls.outside


def flat_storage(tensor: Tensor) -> Tensor:
    """Return a one-dimensional view of the tensor's whole storage."""
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _content(tensor: Tensor) -> bytes:
    storage = tensor.untyped_storage()
    return ctypes.string_at(storage.data_ptr(), storage.nbytes())


def _check_pure(func: Any, args: Any, kwargs: Any) -> None:
    if (
        torch.Tag.nondeterministic_seeded in func.tags
        and named_arguments(func, args, kwargs).get("dropout_p") != 0
    ):
        raise Unsupported(f"it draws from PyTorch's generator, in {func}")
    if func is aten.native_batch_norm.default and args[5] and args[3] is not None:
        raise Unsupported("it trains a batch norm's running statistics")


class _RefuseValueReads(TorchFunctionMode):
    """Refuses the ways of reading a tensor's values that reach no operator."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__):
            raise Unsupported(f"it reads a tensor's value with {func.__name__}")
        return func(*args, **(kwargs or {}))


class _OperatorRecorder(TorchDispatchMode):
    """Records each operator and its arguments: a tensor by its layout and by where its storage came from."""

    def __init__(self, operands: Sequence[Tensor]) -> None:
        super().__init__()
        self.notes: list[Any] = []
        self.outside: list[Tensor] = []
        self._origins: WeakKeyDictionary[torch.UntypedStorage, Any] = WeakKeyDictionary()
        self._origins.update((each.untyped_storage(), f"operand {i}") for i, each in enumerate(operands))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _check_pure(func, args, kwargs)
        # What torch.tensor() or NumPy hands over becomes part of the program.
        if func is aten.lift_fresh.default:
            self._origins[args[0].untyped_storage()] = len(self.notes)
            self.notes.append(hashlib.sha256(_content(args[0])).hexdigest())
        if func.namespace != "profiler":
            self.notes.append((str(func), self.describe([args, list(kwargs.items())])))
        for tensor in modified_arguments(func, args, kwargs):
            if str(self._origins[tensor.untyped_storage()]).startswith("outside"):
                raise Unsupported(f"{func} changes a tensor that is neither a parameter nor a buffer")
        result = func(*args, **kwargs)
        for place, each in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(each, Tensor):
                self._origins.setdefault(each.untyped_storage(), (len(self.notes), place))
        return result

    def describe(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.describe(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        storage = value.untyped_storage()
        if storage not in self._origins:
            self._origins[storage] = f"outside {len(self.outside)} of {storage.nbytes()} bytes"
            self.outside.append(flat_storage(value))
        return self._origins[storage], value.dtype, value.storage_offset(), tuple(value.shape), value.stride()
