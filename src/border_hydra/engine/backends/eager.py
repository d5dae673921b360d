"""The eager update of one member by its own code, with any optimizer and with hooks on its gradients."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Phase, Tensors
from border_hydra.engine.losses import BUFFER, SKIP, Losses, write_buffers
from border_hydra.engine.members import only
from border_hydra.engine.optimizers import MOMENTS, Stepper
from border_hydra.engine.update import Operands
from border_hydra.optimizer import Coefficients, fused_adam_step

GradientHook = Callable[..., None]  # takes the member's number, a hook's name in Lightning and its arguments


class _Group:
    """One optimizer's tensors, looked up once."""

    def __init__(self, stepper: Stepper, number: int, member: int, own: Operands) -> None:
        self.optimizer, self.params = stepper.optimizers[member], stepper.trained[member]
        self.step: Callable[[Sequence[Tensor]], None] = self._step_by_class
        if stepper.stacked and own.number.is_cpu:
            self._values = [param.detach() for param in self.params]
            self._moments = [[self.optimizer.state[p][name] for p in self.params] for name in MOMENTS]
            self._coefficients = own.coefficients[number].view(-1).numpy()
            self.step = self._step_fused
        elif stepper.stacked:
            rows = own.blocks, own.moments[number], own.coefficients[number]
            self.step = lambda grads: stepper.step(dict(zip(stepper.names, grads, strict=True)), *rows)

    def _step_fused(self, grads: Sequence[Tensor]) -> None:
        exp_avgs, exp_avg_sqs = self._moments
        coefficients = Coefficients(*self._coefficients.tolist())
        fused_adam_step(self._values, grads, exp_avgs, exp_avg_sqs, coefficients)

    def _step_by_class(self, grads: Sequence[Tensor]) -> None:
        _lend(self.params, grads)
        if max_norm := self.optimizer.param_groups[0].get("clip_norm"):
            torch.nn.utils.clip_grad_norm_(self.params, max_norm)
        self.optimizer.step()
        _take_back(self.params)


class PlainUpdate:
    """What `Update` does, in fewer operations. `own` are the operands' rows of member number `member`."""

    def __init__(
        self,
        agent: Agent,
        phases: list[Phase],
        member: int,
        steppers: list[Stepper],
        own: Operands,
        retired: set[int],
        hook: GradientHook | None,
    ) -> None:
        self._member, self._own, self._retired, self._hook = member, own, retired, hook
        self._phases = phases
        self._losses = Losses(agent)
        self._inputs, self._buffers = only(own.inputs), only(own.buffers)
        self._groups: list[list[_Group]] = [[] for _ in self._phases]
        for number, stepper in enumerate(steppers):
            if stepper.names:
                self._groups[stepper.phase].append(_Group(stepper, number, member, own))

    def __call__(self, due: Sequence[int]) -> Tensors:
        reported: Tensors = {}
        inputs = self._losses.scaled(self._inputs)
        for index in due:
            training = self._member not in self._retired
            with torch.set_grad_enabled(training):
                results = self._losses.in_update(index, self._phases[index], inputs)
            loss, skip = next(iter(results.values())), results.pop(SKIP, False)
            results = {name: result.detach() for name, result in results.items()}
            if not training:
                reported |= {name: value for name, value in results.items() if not name.startswith(BUFFER)}
                continue
            if not skip and (groups := self._groups[index]):
                self._step(loss, groups)
            reported |= write_buffers(results, self._buffers)
            if not math.isfinite(loss.item()):
                self._own.first_bad[index].clamp_(max=self._own.number)
        return reported

    def _step(self, loss: Tensor, groups: list[_Group]) -> None:
        trained = [param for group in groups for param in group.params]
        if self._hook is None:
            grads = torch.autograd.grad(loss, trained, materialize_grads=True)
            for group in groups:
                group.step(grads[: len(group.params)])
                grads = grads[len(group.params) :]
            return
        self._hook(self._member, "on_before_backward", loss)
        _lend(trained, torch.autograd.grad(loss, trained, materialize_grads=True))
        self._hook(self._member, "on_after_backward")
        for group in groups:
            self._hook(self._member, "on_before_optimizer_step", group.optimizer)
            given = [torch.zeros_like(p) if p.grad is None else p.grad for p in group.params]
            with torch.no_grad():
                group.step(given)
            for param, grad in zip(group.params, given, strict=True):
                param.grad = grad
            self._hook(self._member, "on_before_zero_grad", group.optimizer)
        _take_back(trained)


def _lend(params: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
    """As `.grad`. Copies, since autograd may return one tensor twice, and fused kernels ignore strides."""
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad.clone(memory_format=torch.contiguous_format)


def _take_back(params: Sequence[Tensor]) -> None:
    for param in params:
        param.grad = None
