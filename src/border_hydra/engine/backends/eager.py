"""Updates one member eagerly with its own agent's code, with any optimizer and with hooks on gradients."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Phase, Tensors
from border_hydra.engine.losses import BUFFER, LR_SCALE, SKIP, Losses, write_buffers
from border_hydra.engine.members import only
from border_hydra.engine.optimizers import MOMENTS, PackOptimizer, at_scaled_rate
from border_hydra.engine.update import Operands
from border_hydra.networks.layers import to_unit_length, unit_axes
from border_hydra.optimizer import Coefficients, fused_adam_step

GradientHook = Callable[..., None]  # takes the member's number, a Lightning hook's name and its arguments


class _Group:
    """Steps one member's optimizer for one parameter group, in the quickest way that it allows."""

    def __init__(self, pack: PackOptimizer, number: int, member: int, operands: Operands) -> None:
        self.optimizer, self.params = pack.per_member[member], pack.trained[member]
        self._row = row = operands.coefficients[number]
        self.step: Callable[[Sequence[Tensor], Tensor | None], None] = self._step_with_optimizer
        if pack.stacked and operands.number.is_cpu:
            self._values = [param.detach() for param in self.params]
            self._moments = [[self.optimizer.state[p][name] for p in self.params] for name in MOMENTS]
            self._coefficients = row.view(-1).numpy()
            self.step = self._step_fused
        elif pack.stacked:
            rows = operands.flats, operands.moments[number]
            self.step = lambda grads, lr_scale: pack.step(
                dict(zip(pack.names, grads, strict=True)), *rows, at_scaled_rate(lr_scale, row)
            )

    def _step_fused(self, grads: Sequence[Tensor], lr_scale: Tensor | None) -> None:
        exp_avgs, exp_avg_sqs = self._moments
        values = self._coefficients if lr_scale is None else at_scaled_rate(lr_scale, self._row).view(-1)
        fused_adam_step(self._values, grads, exp_avgs, exp_avg_sqs, Coefficients(*values.tolist()))

    def _step_with_optimizer(self, grads: Sequence[Tensor], lr_scale: Tensor | None) -> None:
        _set_grads(self.params, grads)
        if max_norm := self.optimizer.param_groups[0].get("clip_norm"):
            torch.nn.utils.clip_grad_norm_(self.params, max_norm)
        if lr_scale is None:
            self.optimizer.step()
        else:
            rates = [(group, group["lr"]) for group in self.optimizer.param_groups]
            for group, rate in rates:
                group["lr"] = rate * lr_scale.item()
            self.optimizer.step()
            for group, rate in rates:
                group["lr"] = rate
        _clear_grads(self.params)


class MemberUpdate:
    """Does what `Update` does for a single member, whose rows are `operands`, in fewer operations.

    It reads the loss's value, so on a GPU it waits for the device.
    """

    def __init__(
        self,
        agent: Agent,
        phases: list[Phase],
        member: int,
        optimizers: list[PackOptimizer],
        operands: Operands,
        retired: set[int],
        hook: GradientHook | None,
    ) -> None:
        self._member, self._operands, self._retired, self._hook = member, operands, retired, hook
        self._phases = phases
        self._losses = Losses(agent)
        self._inputs, self._buffers = only(operands.inputs), only(operands.buffers)
        self._groups: list[list[_Group]] = [[] for _ in self._phases]
        for number, optimizer in enumerate(optimizers):
            if optimizer.names:
                self._groups[optimizer.phase].append(_Group(optimizer, number, member, operands))
        axes: dict[Tensor, int] = {agent.get_parameter(name): axis for name, axis in unit_axes(agent).items()}
        self._unit_weights = [
            [(param.detach(), axes[param]) for group in groups for param in group.params if param in axes]
            for groups in self._groups
        ]

    def __call__(self, due: Sequence[int]) -> Tensors:
        reported: Tensors = {}
        inputs = self._losses.scaled(self._inputs)
        for index in due:
            training = self._member not in self._retired
            with torch.set_grad_enabled(training):
                results = self._losses.in_update(index, self._phases[index], inputs)
            loss, skip = next(iter(results.values())), results.pop(SKIP, False)
            results = {name: result.detach() for name, result in results.items()}
            lr_scale = results.pop(LR_SCALE, None)
            if not training:
                reported |= {name: value for name, value in results.items() if not name.startswith(BUFFER)}
                continue
            if not skip and (groups := self._groups[index]):
                self._step(loss, groups, lr_scale)
                for weight, axis in self._unit_weights[index]:
                    to_unit_length(weight, axis)
            reported |= write_buffers(results, self._buffers)
            if not math.isfinite(loss.item()):
                self._operands.first_bad[index].clamp_(max=self._operands.number)
        return reported

    def _step(self, loss: Tensor, groups: list[_Group], lr_scale: Tensor | None) -> None:
        trained = [param for group in groups for param in group.params]
        if self._hook is None:
            grads = torch.autograd.grad(loss, trained, materialize_grads=True)
            for group in groups:
                group.step(grads[: len(group.params)], lr_scale)
                grads = grads[len(group.params) :]
            return
        self._hook(self._member, "on_before_backward", loss)
        _set_grads(trained, torch.autograd.grad(loss, trained, materialize_grads=True))
        self._hook(self._member, "on_after_backward")
        for group in groups:
            self._hook(self._member, "on_before_optimizer_step", group.optimizer)
            given = [torch.zeros_like(p) if p.grad is None else p.grad for p in group.params]
            with torch.no_grad():
                group.step(given, lr_scale)
            for param, grad in zip(group.params, given, strict=True):
                param.grad = grad
            self._hook(self._member, "on_before_zero_grad", group.optimizer)
        _clear_grads(trained)


def _set_grads(params: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
    """Set `.grad` to copies, as autograd may return one tensor twice and fused kernels ignore strides."""
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad.clone(memory_format=torch.contiguous_format)


def _clear_grads(params: Sequence[Tensor]) -> None:
    for param in params:
        param.grad = None
