"""Calls a phase's loss with the batch and the noise that the agent and its layers asked for."""

import itertools
from typing import Literal

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Noise, Phase, Tensors
from border_hydra.agents.core.batch import batch_type
from border_hydra.engine.inputs import noise_of
from border_hydra.errors import InputError
from border_hydra.networks.training_layer import Draw, networks_by_layer, updating

# Results are keyed "PHASE/METRIC", where PHASE is the phase's index. Its loss is "PHASE/", and comes first.
# The other results have these keys.
PRIORITIES = "/priorities"
SKIP = "/skip"
LR_SCALE = "/lr_scale"
BUFFER = "/buffer/"


class Losses:
    """Calls one agent's losses on a dictionary of inputs, and returns the results as another."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        spec = agent.data_spec()
        self._batch, self._in_rewards = batch_type(spec.added(agent.spaces)), spec.in_rewards
        networks = networks_by_layer(agent)
        self._layers = {agent.get_submodule(path): path for path in networks}
        self._trained = (
            [_layers_trained(agent, phase, networks) for phase in agent.phases()] if networks else []
        )
        self._saved = agent.state_dict().keys() & dict(agent.named_buffers()).keys()

    def scaled(self, inputs: Tensors) -> Tensors:
        """Return the inputs with the batch in the networks' units. All phases of an update can share them."""
        batch = self._batch(*(inputs[name] for name in self._batch._fields))
        return inputs | self._agent.scaling.batch(batch, self._in_rewards)._asdict()

    def in_update(self, index: int, phase: Phase, inputs: Tensors, draw: Draw | None = None) -> Tensors:
        """Call a loss as in training: layers such as dropout get noise, and may renew their buffers."""
        if not self._layers:
            return self.call_loss(index, phase, inputs)
        with updating(draw or _layer_noise_reader(index, phase, inputs), self._trained[index]) as renewed:
            results = self.call_loss(index, phase, inputs)
        named = {f"{self._layers[layer]}.{name}": value for (layer, name), value in renewed.items()}
        return results | self._buffers(phase, named)

    def call_loss(self, index: int, phase: Phase, inputs: Tensors) -> Tensors:
        """Return a phase's loss on `scaled` inputs, then its metrics, priorities and new buffers.

        Outside `in_update`, the layers behave as they do in acting.
        """
        batch = self._batch(*(inputs[name] for name in self._batch._fields))
        scaling = self._agent.scaling
        loss = phase.loss(batch, noise_of(inputs))
        if loss.value.numel() != 1:
            raise InputError(f"The {phase.name} loss has shape {tuple(loss.value.shape)}. Take its mean.")
        results = {f"{index}/": loss.value}
        for name, value in loss.metrics.items():
            results[f"{index}/{name}"] = scaling.value(value) if name in self._agent.value_metrics else value
        if loss.priorities is not None:
            results[PRIORITIES] = loss.priorities
        if loss.skip is not None:
            results[SKIP] = loss.skip
        if phase.lr_scale:
            results[LR_SCALE] = loss.buffers.get(phase.lr_scale, self._agent.get_buffer(phase.lr_scale))
        if loss.buffers:
            results |= self._buffers(phase, loss.buffers)
        return results

    def layer_noise(self, inputs: Tensors) -> list[dict[str, Noise]]:
        """Run each phase once to find the noise that its layers draw."""
        asked: list[list[Noise]] = []

        def record(kind: Literal["normal", "uniform"], shape: tuple[int, ...]) -> Tensor:
            asked[-1].append(Noise(kind, tuple(shape), per="update"))
            return torch.full(shape, 0.5, device=inputs["obs"].device)

        for index, phase in enumerate(self._agent.phases() if self._layers else ()):
            asked.append([])
            with torch.enable_grad():
                self.in_update(index, phase, self.scaled(inputs), record)
        return [{f"layer/{i}/{n}": noise for n, noise in enumerate(each)} for i, each in enumerate(asked)]

    def _buffers(self, phase: Phase, values: Tensors) -> Tensors:
        for name, value in values.items():
            if name not in self._saved or value.shape != self._agent.get_buffer(name).shape:
                raise InputError(
                    f"The {phase.name} phase gives {name} a new value of shape {tuple(value.shape)}, but the "
                    "agent has no persistent buffer of that name and shape. Add it with register_buffer."
                )
        return {BUFFER + name: value for name, value in values.items()}


def write_buffers(results: Tensors, buffers: Tensors) -> Tensors:
    """Copy the new buffer values among `results` into `buffers`, and return the other results."""
    if not any(name.startswith(BUFFER) for name in results):
        return results
    results = {name: result.clone() for name, result in results.items()}  # any may be a view of a buffer
    for name in [name for name in results if name.startswith(BUFFER)]:
        buffers[name.removeprefix(BUFFER)].copy_(results.pop(name))
    return results


def _layers_trained(agent: Agent, phase: Phase, networks: dict[str, str]) -> set[torch.nn.Module]:
    """Return the training layers whose networks this phase trains."""
    trained = {id(parameter) for group in phase.groups for parameter in group.parameters}
    return {
        agent.get_submodule(path)
        for path, network in networks.items()
        if any(id(parameter) in trained for parameter in agent.get_submodule(network).parameters())
    }


def _layer_noise_reader(index: int, phase: Phase, inputs: Tensors) -> Draw:
    """Return a function that hands the layers their noise from `inputs`, in the order they ask for it."""
    numbers = itertools.count()

    def draw(kind: str, shape: tuple[int, ...]) -> Tensor:
        drawn = inputs.get(f"layer/{index}/{next(numbers)}")
        if drawn is None or drawn.shape != shape:
            raise InputError(
                f"The layers of the {phase.name} phase must draw the same shapes in every update."
            )
        return drawn

    return draw
