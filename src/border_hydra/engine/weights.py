"""Lays out the members' parameters in a few flat tensors, with one row per member."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.engine.backends.huge_pages import HugePages
from border_hydra.errors import InputError

# Floats in 64 bytes. BLAS rounds differently by alignment, so every view starts where a fresh tensor would.
ALIGNMENT = 16


def padded(size: int) -> int:
    """Round a number of floats up to the alignment."""
    return math.ceil(size / ALIGNMENT) * ALIGNMENT


class Span(NamedTuple):
    """Names a range of columns in one of the flat tensors."""

    flat: int
    start: int
    stop: int

    def of(self, flats: Sequence[Tensor]) -> Tensor:
        return columns(flats[self.flat], self.start, self.stop)


def columns(flat: Tensor, start: int, stop: int) -> Tensor:
    return flat if stop - start == flat.shape[1] else flat[:, start:stop]


def unpack(flat: Tensor, start: int, shape: torch.Size) -> Tensor:
    """Return a view of one parameter of every member, (members, *shape)."""
    return flat[:, start : start + shape.numel()].view(len(flat), *shape)


class Weights:
    """Moves the agents' parameters and buffers into shared storage, and leaves them views of it.

    Each optimizer's parameters, and each target, fill one (M, P) flat tensor, so a step is a few operations.
    """

    def __init__(self, agents: Sequence[Agent], device: torch.device) -> None:
        _check_alike(agents)
        self.size = len(agents)
        self._device, self._pages = device, HugePages()
        params = dict(agents[0].named_parameters())
        self._names = {id(param): name for name, param in params.items()}
        self.shapes = {name: param.shape for name, param in params.items()}
        self.places: dict[str, Span] = {}
        self.flats: list[Tensor] = []
        for phase in agents[0].phases():
            for group in phase.groups:
                self._add_block(self.names(p for p in group.parameters if p.requires_grad))
        for target in agents[0].targets():
            self._add_block(self.names(target.target))
        self._add_block(list(params))

        self.buffers: Tensors = {}
        for name, buffer in agents[0].named_buffers():
            self._names[id(buffer)] = name
            self.buffers[name] = buffer.new_empty((len(agents), *buffer.shape), device=device)

        stacked = self.stacked(self.flats) | self.buffers
        for member, agent in enumerate(agents):
            for name, tensor in (*agent.named_parameters(), *agent.named_buffers()):
                tensor.data = stacked[name][member].copy_(tensor.detach())

    def _add_block(self, names: list[str]) -> None:
        """Give a place to those of `names` that have none: two optimizers may share a parameter."""
        width = 0
        for name in names:
            if name not in self.places:
                self.places[name] = Span(len(self.flats), width, width + padded(self.shapes[name].numel()))
                width = self.places[name].stop
        if width:
            self.flats.append(self.new_flat(width))

    def new_flat(self, width: int) -> Tensor:
        """Allocate a flat tensor of zeros with a row for each member."""
        if self._device.type != "cpu":
            return torch.zeros(self.size, width, device=self._device)
        return self._pages.take(4 * self.size * width).view(torch.float32).view(self.size, width)

    def names(self, tensors: Iterable[Tensor]) -> list[str]:
        """Return the names of these parameters or buffers of the first member."""
        try:
            return [self._names[id(tensor)] for tensor in tensors]
        except KeyError:
            raise InputError(
                "A phase or target of the agent names a tensor that the agent does not hold. Make each "
                "network an attribute of the agent, and register tau with self.scalar()."
            ) from None

    def stacked(self, flats: Sequence[Tensor]) -> Tensors:
        """Return a view of every parameter by name, with a leading axis of members."""
        return {
            name: unpack(flats[place.flat], place.start, self.shapes[name])
            for name, place in self.places.items()
        }

    def spans(self, *lists: Sequence[str]) -> list[tuple[Span, ...]]:
        """Merge the places of parameters that lie side by side into as few spans as possible.

        Given several lists, such as online and target parameters, it merges only where all of them can.
        """
        runs: list[tuple[Span, ...]] = []
        for names in zip(*lists, strict=True):
            places = tuple(self.places[name] for name in names)
            pairs = list(zip(runs[-1], places, strict=True)) if runs else []
            if pairs and all((run.flat, run.stop) == (new.flat, new.start) for run, new in pairs):
                runs[-1] = tuple(run._replace(stop=new.stop) for run, new in pairs)
            else:
                runs.append(places)
        return runs


def _check_alike(agents: Sequence[Agent]) -> None:
    for name, param in agents[0].named_parameters():
        if param.dtype != torch.float32:
            raise InputError(f"The agent's parameter {name} is {param.dtype}. Build it as torch.float32.")
    shapes = [{k: v.shape for k, v in (*a.named_parameters(), *a.named_buffers())} for a in agents]
    if any(other != shapes[0] for other in shapes):
        raise InputError("The members of a pack have networks of different shapes. Run them apart.")
