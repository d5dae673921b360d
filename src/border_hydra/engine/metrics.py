"""What the losses reported. It stays on the device until someone asks."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
import torch

from border_hydra.agents.core.base import Tensors
from border_hydra.engine.losses import PRIORITIES
from border_hydra.engine.update import NEVER


class Reports:
    def __init__(self, phases: list[str], size: int, device: torch.device) -> None:
        self.first_bad = [torch.full((size,), NEVER, device=device) for _ in phases]  # the update writes it
        self.shared: dict[str, str] = {}  # the plain name of each metric that several phases report
        self._phases = phases
        self._on_host = [numbers.numpy().data for numbers in self.first_bad] if device.type == "cpu" else None
        self._all_finite = np.full(size * len(phases), NEVER).tobytes()
        self._labels = [f"{name}{i}" if phases.count(name) > 1 else name for i, name in enumerate(phases)]
        self._values: list[dict[str, float]] = [{} for _ in range(size)]
        self._unread: dict[Hashable, list[Tensors]] = {}  # oldest first
        self._latest: list[Tensors] = []

    def add(self, due: Hashable, chunks: list[Tensors]) -> None:
        """Take one update's results, in place of the last that ran the same phases."""
        self._latest = chunks
        if chunks:
            self._unread.pop(due, None)
            self._unread[due] = chunks

    def values(self) -> list[dict[str, float]]:
        """Each member's latest, keyed as the update's results are."""
        for chunks in self._unread.values():
            for key in (key for key in chunks[0] if key != PRIORITIES):
                for values, value in zip(self._values, self._gather(chunks, key), strict=True):
                    values.pop(f"/{self._name(key)}", None)
                    values[key] = float(value.item())
        self._unread.clear()
        return self._values

    def named(self, values: dict[str, float]) -> dict[str, float]:
        """By the names that are recorded: NAME, or PHASE/NAME where several phases report it."""
        uses, named = Counter(map(self._name, values)), {}
        for key, value in values.items():
            name = self._name(key)
            if uses[name] > 1:
                plain, name = name, f"{self._labels[int(key.partition('/')[0])]}/{name}"
                self.shared[name] = plain
            named[name] = value
        return named

    def restore(self, member: int, values: dict[str, float]) -> None:
        """A key may be "/NAME", for a value whose phase is not known."""
        self.values()[member] = values  # read first, or results not yet read would later overwrite these

    def priorities(self) -> np.ndarray | None:
        if not self._latest or PRIORITIES not in self._latest[0]:
            return None
        return self._gather(self._latest, PRIORITIES)

    def diverged(self) -> dict[int, tuple[str, int]]:
        found: dict[int, tuple[str, int]] = {}
        if self._on_host and b"".join(self._on_host) == self._all_finite:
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
