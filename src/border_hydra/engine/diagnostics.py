"""Measures an agent on a batch, eagerly and outside the update: its gradients, units and actions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from border_hydra.agents.core import acting
from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.engine.losses import Losses
from border_hydra.envs.spaces.actions import UNBOUNDED

DORMANT = 0.1  # of its layer's mean activity, up to which a unit is dormant (Sokar et al. 2023)
SATURATED = 0.99  # of the way from an action's middle to its bound
_RECTIFIERS = frozenset({"relu", "relu_", "leaky_relu", "elu", "gelu", "silu", "mish"})
_SQUASHES = frozenset({"tanh", "sigmoid"})


def diagnose(agent: Agent, inputs: Tensors) -> dict[str, float]:
    """Return the figures for an update's `inputs`, which hold the batch and the noise."""
    losses, figures = Losses(agent), {}
    activity: dict[int, Tensor] = {}
    scaled = losses.scaled(inputs)
    for index, phase in enumerate(agent.phases()):
        if not (trained := [p for group in phase.groups for p in group.parameters if p.requires_grad]):
            continue
        with torch.enable_grad():
            with _Activity(trained, activity):
                loss = losses.in_update(index, phase, scaled)[f"{index}/"]
            grads = torch.autograd.grad(loss.sum(), trained, materialize_grads=True)
        figures[f"grad_norm/{phase.name}"] = _norm(grads)
        figures[f"weight_norm/{phase.name}"] = _norm(trained)
    if activity:
        dormant = [(each <= DORMANT * each.mean(-1, keepdim=True)).flatten() for each in activity.values()]
        figures["dormant"] = torch.cat(dormant).float().mean().item()
    if agent.spaces.actions.kind == "continuous":
        figures |= _saturation(agent, inputs)
    return {f"diagnostics/{name}": value for name, value in figures.items()}


@torch.no_grad()
def _norm(tensors: Sequence[Tensor]) -> float:
    return float(torch.stack([each.norm() for each in tensors]).double().norm())


@torch.no_grad()
def _saturation(agent: Agent, inputs: Tensors) -> dict[str, float]:
    obs, spec, spaces = inputs["obs"], agent.data_spec(), agent.spaces
    low, high = (torch.as_tensor(each, device=obs.device) for each in (spaces.action_low, spaces.action_high))
    if not (bounded := (low > -UNBOUNDED) & (high < UNBOUNDED) & (low < high)).any():
        return {}
    blank = {name: torch.tensor(each.zeros(len(obs)), device=obs.device) for name, each in spec.state.items()}
    state = {name: inputs[name] for name in spec.state} if spec.keeps_state else blank
    action = acting.act(agent, spec, obs, state).action
    out = (2 * action - (low + high)).abs() >= SATURATED * (high - low)
    return {"saturated": out[:, bounded].float().mean().item()}


class _Activity(TorchFunctionMode):
    """Notes each hidden unit's mean |activation|, by the id of its layer's weight, in any kind of network."""

    def __init__(self, trained: Sequence[Tensor], activity: dict[int, Tensor]) -> None:
        super().__init__()
        self._weights = {id(each) for each in trained if each.ndim > 1}
        self._activity = activity
        self._layer: Tensor | None = None  # the weight that was used last, until an activation follows
        self._squashed: tuple[Tensor, Tensor] | None = None  # hidden only if the next layer takes it

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        if name in _RECTIFIERS or name in _SQUASHES:
            # Without a gradient it is no layer's activation, but arithmetic on a target.
            if self._layer is not None and name in _RECTIFIERS and result.requires_grad:
                self._note(self._layer, result)
            self._squashed = None if self._layer is None else (self._layer, result)
            self._layer = None
        elif isinstance(result, Tensor) and (weights := [each for each in args if _is_weight(each)]):
            self._layer = weights[-1] if id(weights[-1]) in self._weights and result.requires_grad else None
            if self._layer is not None and self._squashed and any(a is self._squashed[1] for a in args):
                self._note(*self._squashed)
        return result

    def _note(self, weight: Tensor, output: Tensor) -> None:
        if id(weight) in self._activity or output.ndim < 2:
            return
        size = output.detach().abs()
        if weight.ndim == 4:  # a convolution, whose units are its channels
            size = size.movedim(1, -1)
        stacked = weight.ndim == size.ndim == 3 and len(weight) == len(size)
        self._activity[id(weight)] = size.mean(1) if stacked else size.flatten(0, -2).mean(0)


def _is_weight(argument: Any) -> bool:
    return isinstance(argument, torch.nn.Parameter) and argument.ndim > 1
