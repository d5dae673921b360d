"""Computing the exploring actions of all members in one call, compiled where it can be."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.core import acting
from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.buffers.spec import Arrays, DataSpec
from border_hydra.engine.backends.compilers import Call, Compiler, explain, tracing
from border_hydra.engine.backends.inductor import compile_calls
from border_hydra.engine.backends.native import compile_members
from border_hydra.engine.inputs import Inputs, NoiseDraws, explore_layout, noise_of
from border_hydra.engine.members import map_members
from border_hydra.engine.weights import Weights

log = logging.getLogger("border_hydra")


class Operands(NamedTuple):
    """The tensors that a compiled call reads: the pack's weights and buffers, and the inputs."""

    flats: list[Tensor]
    buffers: Tensors
    inputs: Tensors


def _explore(spec: DataSpec, agent: Agent, inputs: Tensors) -> Tensors:
    state = {name: inputs[f"state/{name}"] for name in spec.state}
    acted = acting.explore(
        agent, spec, inputs["obs"], noise_of(inputs), inputs["env_steps"], state, inputs.get("mask")
    )
    return {"action": acted.action, **acted.extras, **acted.state}


class Exploration:
    """Acts on `n_obs` observations per member. With `apart`, each member runs its own code eagerly."""

    def __init__(
        self,
        agents: Sequence[Agent],
        weights: Weights,
        n_obs: int,
        compiler: Compiler | None,
        apart: bool,
        retired: Collection[int],
    ) -> None:
        self._agents = agents
        self._weights = weights
        self._apart = apart or len(agents) == 1
        self._explore = partial(_explore, agents[0].data_spec())
        noise = {f"noise/{name}": noise for name, noise in agents[0].explore_noise().items()}
        self._inputs = Inputs(explore_layout(agents[0], n_obs), weights.flats[0].device, len(agents))
        self._draw_noise = NoiseDraws(noise, self._inputs, retired)
        tensors = self._inputs.tensors
        self._own_inputs = [{name: t[member] for name, t in tensors.items()} for member in range(len(agents))]
        self._own = Operands(weights.flats, weights.buffers, tensors)
        self._call: Call = partial(self._actions, self._own)
        self._results: Tensors = {}
        self._on_host: Arrays = {}
        try:
            with tracing():
                if compiler == "native":
                    self._call = compile_members(self._actions, self._own, retired)
                elif compiler:
                    (self._call,) = compile_calls(self._actions, [self._own])
        except Exception as error:  # eager acting costs little, so the run goes on
            log.warning("Acting eagerly, as `explore` cannot be compiled: %s.", explain(error))

    def __call__(
        self,
        obs: np.ndarray,
        state: Arrays,
        rngs: list[np.random.Generator],
        env_steps: int,
        masks: np.ndarray | None,
    ) -> Arrays:
        """Return the action, the extras and the next state by name, each as (members, n_obs, ...)."""
        arrays = self._inputs.arrays
        arrays["obs"][...] = obs
        arrays["env_steps"].fill(env_steps)
        if masks is not None:
            arrays["mask"][...] = masks
        for name, values in state.items():
            arrays[f"state/{name}"][...] = values
        self._draw_noise(rngs)
        self._inputs.send()
        results = self._call()
        if results is not self._results:  # a native program's are the same tensors every time
            self._on_host = {name: tensor.cpu().numpy() for name, tensor in results.items()}
            self._results = results if self._inputs.tensors["obs"].is_cpu else {}
        # Copies, since a tensor may be a view of storage that the next call overwrites.
        return {name: values.copy() for name, values in self._on_host.items()}

    def _actions(self, operands: Operands) -> Tensors:
        if operands is self._own and self._apart:
            with torch.inference_mode():
                each = list(map(self._explore, self._agents, self._own_inputs))
                if len(each) == 1:
                    return {name: result[None] for name, result in each[0].items()}
                return {name: torch.stack([own[name] for own in each]) for name in each[0]}
        with torch.no_grad():
            weights = self._weights.stacked(operands.flats) | operands.buffers
            return map_members(self._agents[0], self._explore, weights, operands.inputs)
