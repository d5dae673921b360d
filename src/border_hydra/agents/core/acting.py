"""Calls an agent's `act` and `explore` with what its actor may see, scaled, and with any state and mask."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from border_hydra.agents.core.base import Acted, Agent, Tensors
from border_hydra.agents.core.remembering import memory_of
from border_hydra.buffers.spec import DataSpec, Field
from border_hydra.envs.spaces.actions import Vector
from border_hydra.errors import InputError


def takes_masks(cls: type[Agent]) -> bool:
    """Return whether the agent's `act`, and its `explore` if it has its own, take a `mask` argument."""
    methods: list[Any] = [cls.act] if cls.explore is Agent.explore else [cls.act, cls.explore]
    return all("mask" in inspect.signature(method).parameters for method in methods)


def act(agent: Agent, spec: DataSpec, obs: Tensor, state: Tensors, mask: Tensor | None = None) -> Acted:
    """Return the agent's deterministic actions for a batch of unscaled observations."""
    mask = _within_data(agent, obs, mask)
    acted = _call(agent, agent.act, spec, state, mask, _as_seen(agent, obs))
    _check_shapes(agent, "act", "state", acted.state, spec.state)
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
    """Return the agent's training actions for a batch of unscaled observations."""
    obs, mask = _as_seen(agent, obs), _within_data(agent, obs, mask)
    # The default `explore` takes neither state nor a mask, and would only call `act`.
    if type(agent).explore is Agent.explore and (spec.state or mask is not None):
        acted = _call(agent, agent.act, spec, state, mask, obs)
    else:
        acted = _call(agent, agent.explore, spec, state, mask, obs, noise, env_steps)
    _check_shapes(agent, "explore", "state", acted.state, spec.state)
    _check_shapes(agent, "explore", "extras", acted.extras, spec.stored)
    return acted


def q_values(agent: Agent, obs: Tensor, state: Tensors, *action: Tensor) -> Tensor:
    """Return the agent's scaled Q-values for unscaled observations, and the state from before them."""
    obs = agent.scaling.obs(obs)
    if (history := memory_of(agent)) is not None:
        obs, _ = history(obs, state["memory"])
    return agent.q_values(obs, *action)


def reads_privileged(agent: Agent) -> bool:
    """Return whether `act` feeds privileged keys to any layer, which a NaN in their place shows."""
    spaces, spec, tainted = agent.spaces, agent.data_spec(), []

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        tainted.append(isinstance(output, Tensor) and bool(output.isnan().any()))

    obs = torch.zeros(2, *spaces.obs_shape)
    for columns in spaces.obs_columns(privileged=True):
        obs[:, columns] = torch.nan
    state = {name: torch.from_numpy(field.zeros(2)) for name, field in spec.state.items()}
    with ExitStack() as hooks, torch.no_grad():
        for layer in (each for each in agent.modules() if list(each.parameters(recurse=False))):
            hooks.enter_context(layer.register_forward_hook(note))
        action = _call(agent, agent.act, spec, state, None, obs).action
    return any(tainted) or bool(action.isnan().any())


def _as_seen(agent: Agent, obs: Tensor) -> Tensor:
    """Scale the observations, and put 0 in the place of their privileged keys."""
    return agent.scaling.without_privileged(agent.scaling.obs(obs))


def _within_data(agent: Agent, obs: Tensor, mask: Tensor | None) -> Tensor | None:
    """Mask out the actions that the offline data lacks, as `Spaces.within_data` does.

    This version works on tensors, so that it becomes part of an exported policy.
    """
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
    # A part of the action in which no valid option is in the data keeps all its valid ones.
    parts = [in_data + every * (1 - in_data.amax(dim=1, keepdim=True)) for every, in_data in pairs]
    return torch.cat(parts, 1) > 0.5


def _call(
    agent: Agent,
    method: Callable[..., Any],
    spec: DataSpec,
    state: Tensors,
    mask: Tensor | None,
    obs: Tensor,
    *args: Any,
) -> Acted:
    """Call `act` or `explore`. The memory of a `Remembering` agent is stepped here, around the call."""
    if (history := memory_of(agent)) is not None:
        obs, carried = history(obs, state["memory"])
    if len(spec.state) > (history is not None):
        args += (state,)
    result = method(obs, *args) if mask is None else method(obs, *args, mask=mask)
    acted = result if isinstance(result, Acted) else Acted(result)
    if history is None:
        return acted
    return replace(acted, state=acted.state | {"memory": history.next_state(carried, acted.action)})


def _check_shapes(
    agent: Agent, method: str, what: str, found: Tensors, declared: Mapping[str, Field]
) -> None:
    """Raise unless the returned tensors have the names and shapes that `data_spec` declares."""
    if not (found or declared):
        return
    returned = {name: tuple(tensor.shape[1:]) for name, tensor in found.items()}
    expected = {name: field.shape for name, field in declared.items()}
    if returned != expected:
        raise InputError(
            f"{type(agent).__name__}.{method} returned {what} of shapes {returned} for each observation, but "
            f"data_spec declares {expected}. Return Acted(action, {what}=...) with just those."
        )
