"""Collects the losses and metrics of updates, and leaves them on the device until they are asked for."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
import torch

from border_hydra.agents.core.base import Tensors
from border_hydra.engine.losses import PRIORITIES
from border_hydra.engine.update import NEVER


class Metrics:
    """Keeps each member's latest losses, metrics and priorities, and whether it has diverged."""

    def __init__(self, phases: list[str], size: int, device: torch.device) -> None:
        # Per phase and member, the first update whose loss was not finite. The update writes it.
        self.first_bad = [torch.full((size,), NEVER, device=device) for _ in phases]
        self.shared_names: dict[str, str] = {}  # PHASE/NAME to NAME, where several phases report NAME
        self._phases = phases
        self._on_host = [numbers.numpy().data for numbers in self.first_bad] if device.type == "cpu" else None
        self._all_finite = np.full(size * len(phases), NEVER).tobytes()
        self._labels = [f"{name}{i}" if phases.count(name) > 1 else name for i, name in enumerate(phases)]
        self._values: list[dict[str, float]] = [{} for _ in range(size)]
        self._unread: dict[Hashable, list[Tensors]] = {}  # oldest first
        self._latest: list[Tensors] = []

    def add(self, due: Hashable, chunks: list[Tensors]) -> None:
        """Store one update's results, in place of those of the last update that ran the same phases."""
        self._latest = chunks
        if chunks:
            self._unread.pop(due, None)
            self._unread[due] = chunks

    def values(self) -> list[dict[str, float]]:
        """Return each member's latest values, under the keys that losses.py describes."""
        for chunks in self._unread.values():
            for key in (key for key in chunks[0] if key != PRIORITIES):
                for values, value in zip(self._values, self._gather(chunks, key), strict=True):
                    values.pop(f"/{self._name(key)}", None)
                    values[key] = float(value.item())
        self._unread.clear()
        return self._values

    def named(self, values: dict[str, float]) -> dict[str, float]:
        """Key the values as they are logged: NAME, or PHASE/NAME where several phases report NAME."""
        uses = Counter(map(self._name, values))
        named = {}
        for key, value in values.items():
            name = self._name(key)
            if uses[name] > 1:
                phase = self._labels[int(key.partition("/")[0])]
                self.shared_names[f"{phase}/{name}"] = name
                name = f"{phase}/{name}"
            named[name] = value
        return named

    def restore(self, member: int, values: dict[str, float]) -> None:
        """Set a member's values from a checkpoint. A key of "/NAME" means that the phase is unknown."""
        self.values()[member] = values  # read first, or results not yet read would later overwrite these

    def priorities(self) -> np.ndarray | None:
        if not self._latest or PRIORITIES not in self._latest[0]:
            return None
        return self._gather(self._latest, PRIORITIES)

    def diverged(self) -> dict[int, tuple[str, int]]:
        found: dict[int, tuple[str, int]] = {}
        if self._on_host and b"".join(self._on_host) == self._all_finite:  # the usual case, quickly
            return found
        for phase, numbers in zip(self._phases, self.first_bad, strict=True):
            for member, number in enumerate(numbers.tolist()):
                if number < (found[member][1] if member in found else NEVER):
                    found[member] = phase, number
        return found

    def _name(self, key: str) -> str:
        phase, _, name = key.partition("/")
        return name or f"loss_{self._phases[int(phase)]}"

    def _gather(self, chunks: list[Tensors], key: str) -> np.ndarray:
        values = np.concatenate([chunk[key].cpu().numpy().ravel() for chunk in chunks])
        return values.reshape(len(self._values), -1)
