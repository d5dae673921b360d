"""Calling an agent's `act` and `explore`, whichever of extras, state and masks it has."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from border_hydra.agents.core.base import Acted, Agent, Tensors
from border_hydra.buffers.spec import DataSpec, Field
from border_hydra.envs.spaces.actions import Vector
from border_hydra.errors import InputError


def takes_masks(cls: type[Agent]) -> bool:
    methods: list[Any] = [cls.act] if cls.explore is Agent.explore else [cls.act, cls.explore]
    return all("mask" in inspect.signature(method).parameters for method in methods)


def act(agent: Agent, spec: DataSpec, obs: Tensor, state: Tensors, mask: Tensor | None = None) -> Acted:
    acted = _called(agent.act, spec, state, _within_data(agent, obs, mask), agent.scaling.obs(obs))
    _check(agent, "act", "state", acted.state, spec.state)
    return acted


def explore(
    agent: Agent,
    spec: DataSpec,
    obs: Tensor,
    noise: Tensors,
    env_steps: Tensor,
    state: Tensors,
    mask: Tensor | None = None,
) -> Acted:
    obs, mask = agent.scaling.obs(obs), _within_data(agent, obs, mask)
    if type(agent).explore is Agent.explore and (spec.state or mask is not None):  # which knows of neither
        acted = _called(agent.act, spec, state, mask, obs)
    else:
        acted = _called(agent.explore, spec, state, mask, obs, noise, env_steps)
    _check(agent, "explore", "state", acted.state, spec.state)
    _check(agent, "explore", "extras", acted.extras, spec.stored)
    return acted


def _within_data(agent: Agent, obs: Tensor, mask: Tensor | None) -> Tensor | None:
    """`Spaces.within_data` in tensors, so that it is part of an export."""
    spaces = agent.spaces
    if not spaces.held or isinstance(spaces.actions, Vector):
        return mask
    held = torch.tensor(
        [float(place in spaces.held) for place in range(spaces.action_dim)], device=obs.device
    )
    if mask is None:
        return held.expand(obs.shape[0], -1) > 0.5
    sizes, valid = list(spaces.actions.sizes), mask.float()
    pairs = zip(valid.split(sizes, dim=1), (valid * held).split(sizes, dim=1), strict=True)
    return torch.cat([both + own * (1 - both.amax(dim=1, keepdim=True)) for own, both in pairs], 1) > 0.5


def _called(
    method: Callable[..., Any], spec: DataSpec, state: Tensors, mask: Tensor | None, *given: Any
) -> Acted:
    given += (state,) if spec.state else ()
    result = method(*given) if mask is None else method(*given, mask=mask)
    return result if isinstance(result, Acted) else Acted(result)


def _check(agent: Agent, method: str, what: str, found: Tensors, declared: Mapping[str, Field]) -> None:
    if not (found or declared):
        return
    ours = {name: tuple(tensor.shape[1:]) for name, tensor in found.items()}
    theirs = {name: field.shape for name, field in declared.items()}
    if ours != theirs:
        raise InputError(
            f"{type(agent).__name__}.{method} returned {what} of shapes {ours} for each observation, but "
            f"data_spec declares {theirs}. Return Acted(action, {what}=...) with just those."
        )
