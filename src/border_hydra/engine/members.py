"""Calls code that was written for one agent on every member of a pack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from border_hydra.agents.core.base import Agent, Tensors

PerMember = Callable[[Agent, Tensors], Any]


class _Caller(nn.Module):
    """Turns any function of the agent into a `forward`, which is all that `functional_call` can call."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, function: PerMember, inputs: Tensors) -> Any:
        return function(self.agent, inputs)


def call_with(agent: Agent, function: PerMember, weights: Tensors, inputs: Tensors) -> Any:
    """Apply `function` to the agent with these parameters and buffers in place of its own."""
    named = {f"agent.{name}": tensor for name, tensor in weights.items()}
    return torch.func.functional_call(_Caller(agent), named, (function, inputs))


def map_members(agent: Agent, function: PerMember, weights: Tensors, inputs: Tensors) -> Tensors:
    """Apply `function` to each member. Weights, inputs and results have a leading axis of members."""
    one = partial(call_with, agent, function)
    if len(inputs["obs"]) > 1:
        return torch.vmap(one)(weights, inputs)
    return {name: result[None] for name, result in one(only(weights), only(inputs)).items()}


def only(stacked: Tensors) -> Tensors:
    """Drop the leading axis of members, which has length 1."""
    return {name: tensor.squeeze(0) for name, tensor in stacked.items()}
