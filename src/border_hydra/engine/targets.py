"""The soft update of every member's target networks."""

from border_hydra.agents.base import Target
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError


class SoftUpdate:
    def __init__(self, target: Target, weights: Weights) -> None:
        if [p.shape for p in target.online] != [p.shape for p in target.target]:
            raise InputError(
                "A Target's online and target parameters differ in number or shape. "
                "Make the target a copy of the online network, and list both in the same order."
            )
        self._target = target
        (tau,) = weights.names([target.tau])
        self._tau = weights.buffers[tau].view(-1, 1)
        spans = weights.spans(weights.names(target.online), weights.names(target.target))
        self._pairs = [(online.of(weights.blocks), copy.of(weights.blocks)) for online, copy in spans]

    def __call__(self, update: int, ended_opt: int | None) -> None:
        count = update if self._target.unit == "update" else ended_opt
        if count is not None and count % self._target.every == 0:
            for online, copy in self._pairs:
                copy.lerp_(online, self._tau)
