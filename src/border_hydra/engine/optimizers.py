"""Steps the optimizers of all of a pack's members at once."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.engine.weights import Weights, columns, padded, unpack
from border_hydra.errors import InputError
from border_hydra.optimizer import Adam, Coefficients, adam_step, clip_scale

MOMENTS = ("exp_avg", "exp_avg_sq")
_NO_STEP = Coefficients(0.0, 0.0, 0.0, 1.0, 1.0, math.inf)


class PackOptimizer:
    """Holds every member's optimizer for one parameter group.

    If they are all our `Adam`, their moments are stacked so that one `step` serves all members, and each
    optimizer's state becomes views of those. Optimizers of other classes are stepped by `MemberUpdate`.
    """

    def __init__(self, phase: int, optimizers: list[Any], weights: Weights) -> None:
        self.phase = phase
        self.per_member = optimizers
        self.stacked = all(isinstance(each, Adam) for each in optimizers)
        self.trained = [[p for p in _parameters(each) if p.requires_grad] for each in optimizers]
        self.names = weights.names(self.trained[0])
        self.moments: list[Tensor] = []
        self._as_floats = struct.Struct(f"{len(optimizers) * len(_NO_STEP)}f")  # quicker than NumPy's
        if self.stacked:
            self._stack(weights)
        else:
            # Lightning has moved any state to the Trainer's device. This moves it to the parameters'.
            for each in optimizers:
                each.load_state_dict(each.state_dict())
        self._initial = [[dict(group) for group in each.param_groups] for each in optimizers]

    def _stack(self, weights: Weights) -> None:
        optimizers = self.per_member
        self._spans = [span for (span,) in weights.spans(self.names)]
        self._clips = any(each.settings["max_grad_norm"] for each in optimizers)
        width = sum(span.stop - span.start for span in self._spans)
        self.moments = [weights.new_flat(width) for _ in MOMENTS]
        for member, (optimizer, params) in enumerate(zip(optimizers, self.trained, strict=True)):
            start = 0
            for param in params:
                views = (unpack(moment, start, param.shape)[member] for moment in self.moments)
                optimizer.state[param] = dict(zip(MOMENTS, views, strict=True))
                start += padded(param.numel())

    def advance(self, out: memoryview, retired: set[int]) -> None:
        """Count a step, and write the members' coefficients into `out`, one after another."""
        if self.stacked:
            values: list[float] = []
            for member, optimizer in enumerate(self.per_member):
                coefficients = optimizer.advance()
                values += _NO_STEP if member in retired else coefficients
            self._as_floats.pack_into(out, 0, *values)

    def state_dict(self, member: int) -> dict[str, Any]:
        """Return the settings that have changed in training, and any state that is not stacked."""
        optimizer = self.per_member[member]
        groups = [
            {name: value for name, value in group.items() if value is not initial.get(name)}
            for group, initial in zip(optimizer.param_groups, self._initial[member], strict=True)
        ]
        for group in groups:
            group.pop("params", None)
        return {"groups": groups, "state": None if self.stacked else optimizer.state_dict()["state"]}

    def load_state_dict(self, member: int, state: dict[str, Any]) -> None:
        optimizer = self.per_member[member]
        if not self.stacked:
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state["state"]})
        groups = zip(optimizer.param_groups, self._initial[member], state["groups"], strict=True)
        for group, initial, changed in groups:
            group.update(initial | changed)

    def step(self, grads: Tensors, flats: list[Tensor], moments: list[Tensor], coefficients: Tensor) -> None:
        """Clip the gradients and take an Adam step for the members whose rows these are."""
        if not self.names:
            return
        k = Coefficients(*coefficients.unbind(1))
        flat = _flatten([grads[name] for name in self.names], len(coefficients))
        if self._clips:
            flat.mul_(clip_scale(flat, k.max_grad_norm))
        start = 0
        for span in self._spans:
            stop = start + span.stop - span.start
            grad, exp_avg, exp_avg_sq = (columns(each, start, stop) for each in (flat, *moments))
            adam_step(span.of(flats), grad, exp_avg, exp_avg_sq, k)
            start = stop


def skipping(skip: Tensor | None, coefficients: Tensor) -> Tensor:
    """Replace the coefficients of the members that `skip` by those of a step that changes nothing."""
    if skip is None:
        return coefficients
    rows = zip(_NO_STEP, coefficients.unbind(1), strict=True)
    return torch.stack([torch.where(skip.view(-1, 1), idle, usual) for idle, usual in rows], dim=1)


def at_scaled_rate(lr_scale: Tensor | None, coefficients: Tensor) -> Tensor:
    """Return the coefficients of a step whose learning rate is each member's `lr_scale` times as large."""
    if lr_scale is None:
        return coefficients
    k, scale = Coefficients(*coefficients.unbind(1)), lr_scale.view(-1, 1)
    return torch.stack(k._replace(step_size=scale * k.step_size, shrink=1 - scale * (1 - k.shrink)), dim=1)


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _flatten(grads: list[Tensor], size: int) -> Tensor:
    """Join the gradients into one row per member, laid out and padded as their parameters are."""
    pieces = []
    for grad in grads:
        pieces.append(grad.reshape(size, -1))
        width = pieces[-1].shape[1]
        if padded(width) > width:
            pieces.append(grad.new_zeros(size, padded(width) - width))
    return torch.cat(pieces, dim=1)


def pack_optimizers(
    agents: Sequence[Agent], per_member: Sequence[Sequence[torch.optim.Optimizer]], weights: Weights
) -> list[PackOptimizer]:
    """Regroup each member's optimizers into one `PackOptimizer` per parameter group, in order."""
    phases = [index for index, phase in enumerate(agents[0].phases()) for _ in phase.groups]
    for optimizers in per_member:
        if len(optimizers) != len(phases):
            raise InputError(
                f"{type(agents[0]).__name__}.configure_optimizers returned "
                f"[{', '.join(type(each).__name__ for each in optimizers)}], but must return one optimizer "
                f"for each of its phases' {len(phases)} groups, in their order. Use Agent's own method."
            )
    return [PackOptimizer(phase, [each[i] for each in per_member], weights) for i, phase in enumerate(phases)]
