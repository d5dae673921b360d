"""`device`, `threads`, `cudnn_tf32` and `compile`: where and how a pack runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from border_hydra.config.run import RunConfig
from border_hydra.engine.compilers import Compiler, Setting
from border_hydra.engine.native import toolchain
from border_hydra.errors import InputError
from border_hydra.runs import seats

# A first compile costs seconds, or tens with Inductor, and saves milliseconds per update and member.
_UPDATES_WORTH_COMPILING = 2_000
_UPDATES_WORTH_INDUCTOR = 15_000


def choose_device(name: str, gpus: int, seat: seats.Seat) -> str:
    if name == "cpu" or (name == "auto" and gpus == 0):
        return "cpu"
    named = name.partition(":")[2]
    if int(named or 0) >= gpus:
        raise InputError(f"device={name}, but PyTorch sees {gpus} CUDA devices here. Try device=auto.")
    return f"cuda:{int(named) if named else seat.gpu(gpus)}"


@contextmanager
def on_device(name: str) -> Iterator[str]:
    """This process's device for that value of `device`. A bare "cuda" in the user's code means it too."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    device = choose_device(name, gpus, seats.current())
    with nullcontext() if device == "cpu" else torch.cuda.device(device):
        yield device


def choose_compile(config: RunConfig, members: int, earlier: Mapping[str, Any]) -> Setting:
    """`earlier` is the summary of the run that is resumed, which keeps its way as far as this machine can."""
    if "compiled" in earlier and (earlier.get("opt_steps") or earlier.get("env_steps")):
        return earlier["compiled"] and ("auto" if earlier["compiler"] == "native" else "inductor")
    if config.compile != "auto":
        return config.compile
    updates = config.planned_opts * config.agent.n_updates_per_opt * members
    if updates >= _UPDATES_WORTH_INDUCTOR:
        return "auto"
    return "native" if updates >= _UPDATES_WORTH_COMPILING else False


def how_compiled(compiler: Compiler | None) -> dict[str, Any]:
    """For a run's summary."""
    built_by = toolchain.label() if compiler == "native" else None
    return {"compiled": compiler is not None, "compiler": compiler, "toolchain": built_by}


@contextmanager
def repeatable_torch(threads: int, cudnn_tf32: bool = False) -> Iterator[None]:
    """Set the thread count and cuDNN's repeatable kernels, and give a notebook its own settings back."""
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.deterministic, cudnn.benchmark
    strict = torch.are_deterministic_algorithms_enabled()  # a Trainer may set it
    torch.set_num_threads(threads)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with nullcontext() if cudnn_tf32 else _cudnn_in_float32():
            yield
    finally:
        torch.set_num_threads(before[0])
        cudnn.deterministic, cudnn.benchmark = before[1:]
        if torch.are_deterministic_algorithms_enabled() != strict:
            torch.use_deterministic_algorithms(strict)


@contextmanager
def _cudnn_in_float32() -> Iterator[None]:
    """PyTorch has an old switch and new ones, and refuses to read the old while they disagree."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in before
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before
