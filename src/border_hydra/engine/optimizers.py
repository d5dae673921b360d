"""Steps one optimizer of every member at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.base import Agent, Tensors
from border_hydra.engine.weights import Weights, columns, new_block, padded, unpack
from border_hydra.errors import InputError
from border_hydra.optimizer import Adam, Coefficients, adam_step, clip_scale

MOMENTS = ("exp_avg", "exp_avg_sq")


class Stepper:
    """Stacks the state of the members' optimizers for one group, and leaves each a view of its row."""

    def __init__(self, phase: int, optimizers: list[Adam], weights: Weights) -> None:
        self.phase = phase
        self.optimizers = optimizers
        self.trained = [[p for p in each.settings["params"] if p.requires_grad] for each in optimizers]
        self.names = weights.names(self.trained[0])
        self._spans = [span for (span,) in weights.spans(self.names)]
        self._clips = any(each.settings["max_grad_norm"] for each in optimizers)
        width = sum(span.stop - span.start for span in self._spans)
        self.moments = [new_block(len(optimizers), width, weights.blocks[0].device) for _ in MOMENTS]
        for member, (optimizer, params) in enumerate(zip(optimizers, self.trained, strict=True)):
            start = 0
            for param in params:
                views = (unpack(moment, start, param.shape)[member] for moment in self.moments)
                optimizer.state[param] = dict(zip(MOMENTS, views, strict=True))
                start += padded(param.numel())

    def advance(self, opt_steps: int, out: np.ndarray) -> None:
        """Count a step, and write each member's coefficients into its row of `out`."""
        out[..., 0] = [optimizer.advance(opt_steps) for optimizer in self.optimizers]

    def step(self, grads: Tensors, blocks: list[Tensor], moments: list[Tensor], coefficients: Tensor) -> None:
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
            adam_step(span.of(blocks), grad, exp_avg, exp_avg_sq, k)
            start = stop


def _flatten(grads: list[Tensor], size: int) -> Tensor:
    """The gradients side by side, laid out as their parameters are."""
    pieces = []
    for grad in grads:
        pieces.append(grad.reshape(size, -1))
        width = pieces[-1].shape[1]
        if padded(width) > width:
            pieces.append(grad.new_zeros(size, padded(width) - width))
    return torch.cat(pieces, dim=1)


def make_steppers(agents: Sequence[Agent], first: Sequence[Any], weights: Weights) -> list[Stepper]:
    """One per group, in order. `first` are the first member's optimizers; the others' are built here."""
    per_member = [[getattr(each, "optimizer", each) for each in first]]  # Lightning may have wrapped them
    per_member += [agent.configure_optimizers() for agent in agents[1:]]
    phases = [index for index, phase in enumerate(agents[0].phases()) for _ in phase.groups]
    for optimizers in per_member:
        if len(optimizers) != len(phases) or not all(isinstance(each, Adam) for each in optimizers):
            raise InputError(
                f"{type(agents[0]).__name__}.configure_optimizers returned "
                f"[{', '.join(type(each).__name__ for each in optimizers)}], but must return one optimizer "
                f"from build_optimizer for each of its phases' {len(phases)} groups. Use Agent's own method."
            )
    return [Stepper(phase, [each[i] for each in per_member], weights) for i, phase in enumerate(phases)]
