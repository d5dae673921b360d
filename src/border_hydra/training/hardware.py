"""Choosing where and how a pack runs, from `device`, `threads`, `cudnn_tf32` and `compile`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from border_hydra.agents.core.base import Agent
from border_hydra.agents.core.build import build_agent
from border_hydra.config.run import RunConfig
from border_hydra.engine.backends.compilers import Compiler, CompileSetting
from border_hydra.engine.backends.native import toolchain
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.runs import gpu_assignment

# A first compile costs seconds, or tens with Inductor, and saves milliseconds per update and member.
_UPDATES_WORTH_COMPILING = 2_000
_USUAL_BATCH = 256
_UPDATES_WORTH_INDUCTOR = 15_000
# Batch size × trained parameters × members, from which `device=auto` takes a GPU. Below, launching its
# kernels and waiting for each action would take about as long as a core's whole update. An eager update
# launches each.
_WORK_WORTH_A_GPU = {"compiled": 20_000_000, "eager": 200_000_000}


def is_worth_a_gpu(config: RunConfig, agent: Agent, members: int) -> bool:
    if any(isinstance(module, torch.nn.Conv2d) for module in agent.modules()):
        return True  # each weight is used many times
    work = config.agent.batch_size * sum(p.numel() for p in agent.parameters() if p.requires_grad) * members
    compiled = choose_compile(config, members, {}) in (True, "auto")
    return work >= _WORK_WORTH_A_GPU["compiled" if compiled else "eager"]


def wanted_device(config: RunConfig, spaces: Spaces, members: int, earlier: Mapping[str, Any]) -> str:
    """Return `config.device`, or "cpu" if that is auto and the work is small. A resume keeps its own."""
    if config.device != "auto" or not torch.cuda.is_available():
        return config.device
    if "device" in earlier:
        return "cpu" if earlier["device"] == "cpu" else "auto"
    return "auto" if is_worth_a_gpu(config, build_agent(config, spaces, 0), members) else "cpu"


def choose_device(name: str, gpus: int, slot: gpu_assignment.WorkerSlot) -> str:
    if name == "cpu" or (name == "auto" and gpus == 0):
        return "cpu"
    named = name.partition(":")[2]
    if int(named or 0) >= gpus:
        raise InputError(f"device={name}, but PyTorch sees {gpus} CUDA devices here. Try device=auto.")
    return f"cuda:{int(named) if named else slot.gpu(gpus)}"


@contextmanager
def on_device(name: str) -> Iterator[str]:
    """Yield this process's device for that value of `device`, and make it the current CUDA device."""
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    device = choose_device(name, gpus, gpu_assignment.current())
    with nullcontext() if device == "cpu" else torch.cuda.device(device):
        yield device


def choose_compile(config: RunConfig, members: int, earlier: Mapping[str, Any]) -> CompileSetting:
    """Decide whether and how to compile, by the length of the run.

    `earlier` is a resumed run's summary. It keeps its compiler, unless it was too short to be compiled.
    """
    opts = config.planned_opts
    if "compiled" in earlier and (earlier.get("opt_steps") or earlier.get("env_steps")):
        if earlier["compiled"]:
            return "auto" if earlier["compiler"] == "native" else "inductor"
        if config.compile != "auto" or opts <= earlier.get("planned_opts", opts):
            return False
        opts -= earlier["opt_steps"]  # an eager run is being extended
    if config.compile != "auto":
        return config.compile
    updates = opts * config.agent.n_updates_per_opt * members
    if updates >= _UPDATES_WORTH_INDUCTOR:
        return "auto"
    share = max(1.0, config.agent.batch_size / _USUAL_BATCH)  # a larger batch saves more in each update
    return "native" if updates * share >= _UPDATES_WORTH_COMPILING else False


def how_compiled(compiler: Compiler | None) -> dict[str, Any]:
    """Return the fields of a run's summary that say how it was compiled."""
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
    """Turn off TF32. PyTorch has an old switch and new ones, which must agree for it to read the old."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in before
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before
