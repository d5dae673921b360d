"""What the losses reported. It stays on the device until someone asks."""

from collections.abc import Hashable

import numpy as np
import torch

from border_hydra.agents.base import Tensors
from border_hydra.engine.update import NEVER, PRIORITIES


class Reports:
    def __init__(self, phases: list[str], size: int, device: torch.device) -> None:
        self.first_bad = [torch.full((size,), NEVER, device=device) for _ in phases]  # the update writes it
        self._phases = phases
        self._metrics: list[dict[str, float]] = [{} for _ in range(size)]
        self._unread: dict[Hashable, list[Tensors]] = {}  # oldest first
        self._latest: list[Tensors] = []

    def add(self, due: Hashable, chunks: list[Tensors]) -> None:
        """Take one update's results, in place of the last that ran the same phases."""
        self._latest = chunks
        if chunks:
            self._unread.pop(due, None)
            self._unread[due] = chunks

    def metrics(self) -> list[dict[str, float]]:
        for chunks in self._unread.values():
            for name in (name for name in chunks[0] if name != PRIORITIES):
                for metrics, value in zip(self._metrics, self._gather(chunks, name), strict=True):
                    metrics[name] = float(value.item())
        self._unread.clear()
        return [dict(metrics) for metrics in self._metrics]

    def restore(self, member: int, metrics: dict[str, float]) -> None:
        self.metrics()  # or results not yet read would later overwrite these
        self._metrics[member] = metrics

    def priorities(self) -> np.ndarray | None:
        if not self._latest or PRIORITIES not in self._latest[0]:
            return None
        return self._gather(self._latest, PRIORITIES)

    def diverged(self) -> dict[int, tuple[str, int]]:
        found: dict[int, tuple[str, int]] = {}
        for phase, numbers in zip(self._phases, self.first_bad, strict=True):
            for member, number in enumerate(numbers.tolist()):
                if number < (found[member][1] if member in found else NEVER):
                    found[member] = phase, number
        return found

    def _gather(self, chunks: list[Tensors], name: str) -> np.ndarray:
        values = np.concatenate([chunk[name].cpu().numpy().ravel() for chunk in chunks])
        return values.reshape(len(self._metrics), -1)
