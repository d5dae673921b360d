"""Every member's exploring action, in one call."""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.base import Agent, Tensors
from border_hydra.engine.compiler import Call, compile_calls, explain
from border_hydra.engine.inputs import Inputs, draw_noise, noise_layout, noise_of, obs_layout
from border_hydra.engine.members import map_members, only
from border_hydra.engine.weights import Weights

log = logging.getLogger("border_hydra")


class Operands(NamedTuple):
    blocks: list[Tensor]
    buffers: Tensors
    inputs: Tensors


def _explore(agent: Agent, inputs: Tensors) -> Tensors:
    return {"action": agent.explore(inputs["obs"], noise_of(inputs), inputs["env_steps"])}


class Exploration:
    """For a fixed number of observations per member."""

    def __init__(
        self, agent: Agent, weights: Weights, n_obs: int, device: torch.device, compile: bool
    ) -> None:
        self._agent = agent
        self._weights = weights
        self._noise = agent.explore_noise()
        lead = weights.size, n_obs
        layout = {"obs": obs_layout(agent.spaces, lead), "env_steps": ((weights.size,), torch.float32)}
        self._inputs = Inputs(layout | noise_layout(self._noise, lead), device)
        self._own_inputs = only(self._inputs.tensors)
        self._own = Operands(weights.blocks, weights.buffers, self._inputs.tensors)
        self._call: Call = partial(self._actions, self._own)
        if compile:
            try:
                (self._call,) = compile_calls(self._actions, [self._own])
            except Exception as error:  # the run is under way, and loses little
                log.warning("Acting eagerly, as `explore` cannot be compiled: %s.", explain(error))

    def __call__(self, obs: np.ndarray, rngs: list[np.random.Generator], env_steps: int) -> Tensor:
        self._inputs.arrays["obs"][...] = obs
        self._inputs.arrays["env_steps"].fill(env_steps)
        draw_noise(self._noise, self._inputs, rngs)
        self._inputs.send()
        return self._call()["action"]

    def _actions(self, operands: Operands) -> Tensors:
        if operands is self._own and self._weights.size == 1:
            with torch.inference_mode():
                return {"action": _explore(self._agent, self._own_inputs)["action"][None]}
        with torch.no_grad():
            weights = self._weights.stacked(operands.blocks) | operands.buffers
            return map_members(self._agent, _explore, weights, operands.inputs)
