"""Moves every member's target networks towards its online networks (Polyak averaging)."""

import logging
from collections.abc import Callable, Collection, Iterator
from functools import partial

from torch import Tensor

from border_hydra.agents.core.base import Agent, Target, Tensors
from border_hydra.engine.backends.native import Unsupported, compile_members
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError
from border_hydra.networks.training_layer import networks_by_layer

log = logging.getLogger("border_hydra")


class SoftUpdate:
    """Applies one of the agent's `Target`s to all members, whenever it is due."""

    def __init__(self, agent: Agent, target: Target, weights: Weights) -> None:
        if [p.shape for p in target.online] != [p.shape for p in target.target]:
            raise InputError(
                "A Target's online and target parameters differ in number or shape. "
                "Make the target a copy of the online network, and list both in the same order."
            )
        self._target = target
        (tau,) = weights.names([target.tau])
        self._tau = weights.buffers[tau].view(-1, 1)
        names = weights.names(target.online), weights.names(target.target)
        spans = weights.spans(*names)
        self._pairs = [(online.of(weights.flats), copy.of(weights.flats)) for online, copy in spans]
        for statistic, copied in _running_statistics(agent, dict(zip(*names, strict=True))):
            pair = weights.buffers[statistic], weights.buffers[copied]
            self._pairs.append((pair[0].view(weights.size, -1), pair[1].view(weights.size, -1)))
        self._lerp: Callable[[], object] = partial(_lerp, (self._tau, self._pairs))

    def choose_backend(self, native: bool, retired: Collection[int]) -> None:
        """Compile the averaging natively if the update is, and otherwise run it eagerly.

        For a small network, calling PyTorch takes longer than the arithmetic.
        """
        operands = self._tau, self._pairs
        self._lerp = partial(_lerp, operands)
        try:
            if native:
                self._lerp = compile_members(_lerp, operands, retired)
        except Unsupported as error:
            log.warning(f"Updating the targets eagerly, as {error}.")

    def __call__(self, update: int, ended_opt: int | None) -> None:
        count = update if self._target.unit == "update" else ended_opt
        if count is not None and count % self._target.every == 0:
            self._lerp()


def _running_statistics(agent: Agent, copies: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name of each running statistic of the online networks, and that of its target's copy."""
    saved = agent.state_dict()
    for path, network in networks_by_layer(agent).items():
        # The name of any parameter of the network shows where the network's copy is.
        anchor = next((f".{name}" for name, _ in agent.get_submodule(network).named_parameters()), "")
        if (copy := copies.get(network + anchor, "")).endswith(anchor):
            for name, buffer in agent.get_submodule(path).named_buffers(path, recurse=False):
                copied = copy.removesuffix(anchor) + name.removeprefix(network)
                if buffer.is_floating_point() and name in saved and copied in saved:
                    yield name, copied


def _lerp(operands: tuple[Tensor, list[tuple[Tensor, Tensor]]]) -> Tensors:
    tau, pairs = operands
    for online, copy in pairs:
        copy.lerp_(online, tau)
    return {}
