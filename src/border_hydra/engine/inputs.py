"""Passes batches and noise from the host to the device, through arrays whose addresses never change."""

import math
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Noise, Tensors
from border_hydra.buffers.spec import Field

Layout = dict[str, tuple[tuple[int, ...], torch.dtype]]  # the shape and type of each of one member's tensors

# How many sends the host may be ahead of a GPU before it has to let the GPU catch up.
MAX_IN_FLIGHT = 8
_FLOAT32 = np.dtype(np.float32)


class Inputs:
    """Holds NumPy `arrays` to write into, and `tensors` that have the same values after `send`.

    Each has a leading axis of length `rows`, which is usually the number of members.
    """

    def __init__(self, layout: Layout, device: torch.device, rows: int) -> None:
        layout = {name: ((rows, *shape), dtype) for name, (shape, dtype) in layout.items()}
        places, size = {}, 0
        for name, (shape, dtype) in layout.items():
            places[name] = slice(size, size + math.prod(shape) * dtype.itemsize)
            size = math.ceil(places[name].stop / 64) * 64  # each starts on a cache line
        self._places = places

        def views(memory: Tensor) -> Tensors:
            return {name: memory[places[name]].view(dtype).view(s) for name, (s, dtype) in layout.items()}

        self._host = torch.zeros(size, dtype=torch.uint8)
        self._device = self._host.to(device)
        self._on_host = self._device is self._host
        self.arrays = {name: tensor.numpy() for name, tensor in views(self._host).items()}
        self.tensors = views(self._device)
        self._in_flight: deque[tuple[Tensor, Any]] = deque()

    def stop_sending_through(self, name: str) -> None:
        """Leave this entry and those before it out of every `send`. Call it once, before the first."""
        rest = slice(self._places[name].stop, None)
        self._host, self._device = self._host[rest], self._device[rest]

    def send(self) -> None:
        """Queue one copy to the GPU. The arrays may be overwritten as soon as this returns."""
        if self._on_host:
            return
        if self._in_flight and (len(self._in_flight) == MAX_IN_FLIGHT or self._in_flight[0][1].query()):
            pinned, copied = self._in_flight.popleft()
            copied.synchronize()
        else:
            pinned, copied = torch.empty_like(self._host, pin_memory=True), torch.cuda.Event()
        self._device.copy_(pinned.copy_(self._host), non_blocking=True)
        copied.record(torch.cuda.current_stream(self._device.device))
        self._in_flight.append((pinned, copied))


def field_layout(fields: Mapping[str, Field], samples: int) -> Layout:
    return {name: ((samples, *field.shape), getattr(torch, field.dtype)) for name, field in fields.items()}


def batch_layout(agent: Agent, samples: int) -> Layout:
    return field_layout(agent.data_spec().fields(agent.spaces), samples)


def noise_layout(noise: Mapping[str, Noise], samples: int) -> Layout:
    return {name: (each.shape_for(samples), torch.float32) for name, each in noise.items()}


def explore_layout(agent: Agent, samples: int) -> Layout:
    """Describe the inputs of `explore`: observations, masks, the step count, acting state and noise."""
    state = {f"state/{name}": field for name, field in agent.data_spec().state.items()}
    noise = {f"noise/{name}": each for name, each in agent.explore_noise().items()}
    observed = {name: each for name, each in batch_layout(agent, samples).items() if name in ("obs", "mask")}
    observed["env_steps"] = (), torch.float32
    return observed | field_layout(state, samples) | noise_layout(noise, samples)


def placeholder_inputs(layout: Layout, device: torch.device | str) -> Tensors:
    """Make harmless tensors for a dry run: 0.5 everywhere, or what that becomes in another type."""
    return {name: torch.full(shape, 0.5, device=device).to(dtype) for name, (shape, dtype) in layout.items()}


def noise_of(tensors: Tensors) -> Tensors:
    """Pick out the entries called "noise/NAME", and key them by NAME."""
    return {name.removeprefix("noise/"): t for name, t in tensors.items() if name.startswith("noise/")}


class NoiseDraws:
    """Fills each member's noise from its own generator, so that it does not depend on the others."""

    def __init__(self, noise: Mapping[str, Noise], inputs: Inputs, retired: Collection[int] = ()) -> None:
        self._retired = retired
        draws: dict[str, Any] = {
            "normal": np.random.Generator.standard_normal,
            "uniform": np.random.Generator.random,
        }
        self._rows: list[tuple[int, Any, np.ndarray]] = [
            (member, draws[spec.kind], out)
            for name, spec in noise.items()
            for member, out in enumerate(inputs.arrays[name].reshape(len(inputs.arrays[name]), -1))
        ]

    def __call__(self, rngs: list[np.random.Generator]) -> None:
        for member, draw, out in self._rows:
            if member not in self._retired:
                draw(rngs[member], None, _FLOAT32, out)
