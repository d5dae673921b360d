"""The two compilers: our own for one thread of a CPU, and PyTorch's Inductor for all else."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import Literal

from border_hydra.agents.core.base import Tensors
from border_hydra.engine.backends.native import Unsupported
from border_hydra.errors import InputError
from border_hydra.torch_internals import unchecked_distributions

Call = Callable[[], Tensors]
Compiler = Literal["native", "inductor"]
# True insists on one of them. "auto" runs eagerly if both fail, and a compiler's name if that one does.
Setting = bool | Literal["auto"] | Compiler

_NOT_THE_USERS = {"border_hydra", "torch", *sys.stdlib_module_names}


def candidates(setting: Setting) -> tuple[Compiler, ...]:
    if setting is True or setting == "auto":
        return "native", "inductor"
    return (setting,) if setting else ()


def explain(error: Exception) -> str:
    """Why compiling failed, and where in the user's code, in one line."""
    files = [
        (frame.f_globals.get("__name__", ""), frame, line) for frame, line in walk_tb(error.__traceback__)
    ]
    theirs = [(frame, line) for name, frame, line in files if name.partition(".")[0] not in _NOT_THE_USERS]
    where = "".join(f" (at {frame.f_code.co_filename}:{line})" for frame, line in theirs[-1:])
    return _cause(getattr(error, "inner_exception", error)) + where


def _cause(error: Exception) -> str:
    kind = type(error).__name__
    if isinstance(error, Unsupported | InputError):
        return str(error).rstrip(".")
    if kind == "InvalidCxxCompiler":
        return "no working C++ compiler was found; install g++, or name one in CXX"
    if "DataDependent" in kind or "DynamicOutputShape" in kind:
        return "it reads a tensor's value, as .item(), a boolean mask or an `if` on a tensor does"
    lines = str(error).strip().splitlines()
    return f"{kind}: {lines[0][:200].rstrip('.')}" if lines else kind


@contextmanager
def tracing() -> Iterator[None]:
    """As under torch.compile, distributions do not check their arguments, which would read their values."""
    chatty = logging.getLogger("torch._subclasses.fake_tensor")  # it prints the errors that it raises
    level = chatty.level
    chatty.setLevel(logging.CRITICAL)
    try:
        with unchecked_distributions():
            yield
    finally:
        chatty.setLevel(level)
