"""Storage for images as single-channel planes, each kept once however many observations show it."""

import array
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

BLOCKS = 128  # memory grows in steps of this fraction of the capacity
SMALLEST_BLOCK = 16
UNUSED = -1


class FrameStore:
    """Stores a buffer's images. A row holds the slots of its planes, and unused slots are reused.

    Repeats are found by comparing bytes with the environment's previous observation. That assumes nothing
    about how frames are stacked or padded, or whether they are: any sequence of images reads back exactly.
    """

    _free: list[int]

    def __init__(self, capacity: int, shape: tuple[int, ...]) -> None:
        self._channels, self._plane_shape = shape[0], shape[1:]
        self._block_size = _block_size(capacity)
        self._slots = np.full((capacity, 2, self._channels), UNUSED, np.int32)  # of obs and of next_obs
        self._clear()

    def write(self, rows: slice, copies: Iterable[int], obs: np.ndarray, next_obs: np.ndarray) -> None:
        for offset, env in enumerate(copies):
            self._write_row(rows.start + offset, env, obs[offset], next_obs[offset])

    def _write_row(self, row: int, env: int, obs: np.ndarray, next_obs: np.ndarray) -> None:
        previous = self._latest.get(env, ([], []))
        first = self._keep(obs, *previous)
        second = self._keep(next_obs, *first)
        for slot in second[1]:  # held for `_latest`, which may outlive the row
            self._uses[slot] += 1
        self._latest[env] = second
        for slot in previous[1] + self._slots[row].ravel().tolist():
            if slot != UNUSED:
                self._uses[slot] -= 1
                if not self._uses[slot]:
                    self._free.append(slot)
        self._slots[row] = first[1], second[1]

    def read(self, rows: np.ndarray, last_rows: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
        blocks, block_size = self._blocks, self._block_size
        for images, slots in ((obs, self._slots[rows, 0]), (next_obs, self._slots[last_rows, 1])):
            for image, image_slots in zip(images, slots.tolist(), strict=True):
                for channel, slot in enumerate(image_slots):
                    image[channel] = blocks[slot // block_size][slot % block_size]

    def state_dict(self, size: int) -> dict[str, Any]:
        used = len(self._uses)
        blocks = [block[: used - number * self._block_size] for number, block in enumerate(self._blocks)]
        return {"slots": self._slots[:size], "blocks": blocks}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        self._clear()
        self._slots.fill(UNUSED)
        if state is None or not state["blocks"]:
            return
        for saved in state["blocks"]:
            self._grow()[: len(saved)] = saved
        slots = self._slots[: len(state["slots"])]
        slots[...] = state["slots"]
        uses = np.bincount(slots.ravel(), minlength=sum(len(saved) for saved in state["blocks"]))
        self._uses.frombytes(uses.astype(np.intc).tobytes())
        self._free = np.flatnonzero(uses == 0).tolist()

    def _clear(self) -> None:
        self._blocks: list[np.ndarray] = []
        self._uses = array.array("i")  # per slot
        self._free = []
        self._latest: dict[int, tuple[list[bytes], list[int]]] = {}  # per environment: planes, their slots

    def _keep(
        self, image: np.ndarray, known: list[bytes], known_slots: list[int]
    ) -> tuple[list[bytes], list[int]]:
        """Take a reference to each of the image's planes, storing those that are not known."""
        planes, slots = list(known), list(known_slots)
        for plane in image:
            data = plane.tobytes()
            slot = slots[planes.index(data)] if data in planes else self._store(plane)
            self._uses[slot] += 1
            planes.append(data)
            slots.append(slot)
        return planes[len(known) :], slots[len(known) :]

    def _store(self, plane: np.ndarray) -> int:
        if self._free:
            slot = self._free.pop()
        else:
            slot = len(self._uses)
            self._uses.append(0)
            if slot == len(self._blocks) * self._block_size:
                self._grow()
        self._blocks[slot // self._block_size][slot % self._block_size] = plane
        return slot

    def _grow(self) -> np.ndarray:
        self._blocks.append(np.zeros((self._block_size, *self._plane_shape), np.uint8))
        return self._blocks[-1]


def frame_bytes(capacity: int, shape: tuple[int, ...], new: int, n_envs: int) -> int:
    """Estimate a full store's memory, with `new` planes per step and a block for episodes' starts."""
    channels, plane = shape[0], math.prod(shape[1:])
    planes = capacity * new + 2 * n_envs * channels + _block_size(capacity)
    return planes * (plane + 4) + capacity * 2 * channels * 4


def _block_size(capacity: int) -> int:
    return max(SMALLEST_BLOCK, capacity // BLOCKS)
