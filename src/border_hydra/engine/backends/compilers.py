"""Chooses between our native compiler and PyTorch's Inductor, and explains why one has failed."""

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
# True and "auto" try both compilers, and a name tries that one. On failure True raises; the rest run eagerly.
CompileSetting = bool | Literal["auto"] | Compiler

_LIBRARIES = {"border_hydra", "torch", *sys.stdlib_module_names}


def candidates(setting: CompileSetting) -> tuple[Compiler, ...]:
    """Return the compilers to try, in order."""
    if setting is True or setting == "auto":
        return "native", "inductor"
    return (setting,) if setting else ()


def explain(error: Exception) -> str:
    """Say in one line why compiling failed, and where in the user's code."""
    where = ""
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            where = f" (at {frame.f_code.co_filename}:{line})"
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
    """Quieten PyTorch while tracing, and stop distributions from checking their arguments.

    The checks would read tensors' values, and torch.compile turns them off too.
    """
    logger = logging.getLogger("torch._subclasses.fake_tensor")  # it prints the errors that it raises
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with unchecked_distributions():
            yield
    finally:
        logger.setLevel(level)
