"""The eager update of one member on a CPU, where reading a tensor's value costs nothing."""

import math
from collections.abc import Sequence

import torch

from border_hydra.agents.base import Agent, Tensors
from border_hydra.engine.members import only
from border_hydra.engine.optimizers import MOMENTS, Stepper
from border_hydra.engine.update import Operands, evaluate
from border_hydra.optimizer import Coefficients, fused_adam_step


class _Group:
    """One optimizer's tensors, looked up once."""

    def __init__(self, stepper: Stepper, member: int, coefficients: torch.Tensor) -> None:
        optimizer, self.params = stepper.optimizers[member], stepper.trained[member]
        self._values = [param.detach() for param in self.params]
        self._moments = [[optimizer.state[param][name] for param in self.params] for name in MOMENTS]
        self._coefficients = coefficients.view(-1).numpy()

    def step(self, grads: Sequence[torch.Tensor]) -> None:
        exp_avgs, exp_avg_sqs = self._moments
        coefficients = Coefficients(*self._coefficients.tolist())
        fused_adam_step(self._values, grads, exp_avgs, exp_avg_sqs, coefficients)


class PlainUpdate:
    """What `Update` does, in fewer operations. `own` are the operands' rows of member number `member`."""

    def __init__(self, agent: Agent, member: int, steppers: list[Stepper], own: Operands) -> None:
        self._own = own
        self._phases = agent.phases()
        self._inputs = only(own.inputs)
        self._groups: list[list[_Group]] = [[] for _ in self._phases]
        for stepper, coefficients in zip(steppers, own.coefficients, strict=True):
            if stepper.names:
                self._groups[stepper.phase].append(_Group(stepper, member, coefficients))

    def __call__(self, due: Sequence[int]) -> Tensors:
        reported: Tensors = {}
        for index in due:
            groups = self._groups[index]
            trained = [param for group in groups for param in group.params]
            with torch.enable_grad():
                results = evaluate(self._phases[index], self._inputs)
            loss = next(iter(results.values()))
            grads = torch.autograd.grad(loss, trained, materialize_grads=True) if trained else ()
            reported |= {name: result.detach() for name, result in results.items()}
            for group in groups:
                group.step(grads[: len(group.params)])
                grads = grads[len(group.params) :]
            if not math.isfinite(loss.item()):
                self._own.first_bad[index].clamp_(max=self._own.number)
        return reported
