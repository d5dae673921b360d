"""Defines one update as a function of tensors: each phase's loss, gradients and optimizer steps.

This is what is compiled, or mapped over a pack. A member that runs eagerly by itself takes the same steps in
`MemberUpdate`, in backends/eager.py. `Program` chooses between them.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.engine.losses import LR_SCALE, SKIP, Losses, write_buffers
from border_hydra.engine.members import map_members, only
from border_hydra.engine.optimizers import PackOptimizer, at_scaled_rate, skipping
from border_hydra.engine.weights import Weights
from border_hydra.networks.layers import to_unit_length, unit_axes

NEVER = torch.iinfo(torch.int64).max


class Operands(NamedTuple):
    """Holds every tensor that an update reads or writes, each with a leading axis of members."""

    flats: list[Tensor]
    buffers: Tensors
    moments: list[list[Tensor]]  # per optimizer
    coefficients: list[Tensor]  # per optimizer
    inputs: Tensors  # the batch and the noise
    number: Tensor  # this update's, counted from 1
    first_bad: list[Tensor]  # per phase, the first update with a loss that was not finite, or NEVER


class Update:
    """Updates several members at once. Both compilers trace it, and stacked members run it eagerly.

    `rows` are those members' operands, and `agent` is the first of them.
    """

    def __init__(
        self, agent: Agent, weights: Weights, optimizers: list[PackOptimizer], rows: Operands
    ) -> None:
        self._rows = rows
        self._agent = agent
        self._phases = agent.phases()
        self._losses = Losses(agent)
        self._weights = weights
        self._optimizers = optimizers
        self._params = dict(agent.named_parameters())
        self._unit_axes = unit_axes(agent)
        self._member_inputs = only(rows.inputs)

    def __call__(self, due: Sequence[int], operands: Operands) -> Tensors:
        """Run the phases in `due`, changing the operands in place, and return what the losses reported."""
        reported: Tensors = {}
        for index in due:
            stepping = [(i, each) for i, each in enumerate(self._optimizers) if each.phase == index]
            trained = [name for _, optimizer in stepping for name in optimizer.names]
            with torch.enable_grad():
                results, grads = self._differentiate(index, trained, operands)
            with torch.no_grad():
                skip, lr_scale = results.pop(SKIP, None), results.pop(LR_SCALE, None)
                for i, optimizer in stepping:
                    coefficients = skipping(skip, at_scaled_rate(lr_scale, operands.coefficients[i]))
                    optimizer.step(grads, operands.flats, operands.moments[i], coefficients)
                if projected := [name for name in trained if name in self._unit_axes]:
                    weights = self._weights.stacked(operands.flats)
                    for name in projected:
                        to_unit_length(weights[name], self._unit_axes[name])
                results = {name: result.detach() for name, result in results.items()}
                finite = next(iter(results.values())).view(-1).abs() < torch.inf
                operands.first_bad[index].clamp_(max=torch.where(finite, NEVER, operands.number))
                reported |= write_buffers(results, operands.buffers)
        return reported

    def _evaluate(self, index: int, agent: Agent, inputs: Tensors) -> Tensors:
        # `phases()` is called again, so that a loss that closes over a buffer or parameter gets the member's.
        return self._losses.in_update(index, agent.phases()[index], self._losses.scaled(inputs))

    def _differentiate(self, index: int, trained: list[str], operands: Operands) -> tuple[Tensors, Tensors]:
        """Return a phase's results, and its loss's gradients for the parameters named in `trained`."""
        if operands is self._rows and len(operands.number) == 1:
            # One eager member on a GPU needs no `functional_call`, and a debugger can follow it.
            tensors: Tensors = dict(self._params)
            inputs = self._losses.scaled(self._member_inputs)
            results = self._losses.in_update(index, self._phases[index], inputs)
        else:
            tensors = self._weights.stacked(operands.flats) | operands.buffers
            tensors |= {name: tensors[name].detach().requires_grad_() for name in trained}
            results = map_members(self._agent, partial(self._evaluate, index), tensors, operands.inputs)
        if not trained:
            return results, {}
        # Members share nothing, so the gradient of the sum gives each its own.
        total = next(iter(results.values())).sum()
        grads = torch.autograd.grad(total, [tensors[name] for name in trained], materialize_grads=True)
        return results, dict(zip(trained, grads, strict=True))
