"""Where a buffer keeps its observations: as vectors, as frames of bytes, or partly as each."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from border_hydra.buffers.frames import FrameStore, frame_bytes
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.images import Image


class VectorStore:
    def __init__(self, capacity: int, shape: tuple[int, ...]) -> None:
        self.obs = np.zeros((capacity, *shape), np.float32)
        self.next_obs = np.zeros((capacity, *shape), np.float32)

    def write(self, rows: slice, copies: Iterable[int], obs: np.ndarray, next_obs: np.ndarray) -> None:
        self.obs[rows] = obs
        self.next_obs[rows] = next_obs

    def read(self, rows: np.ndarray, last_rows: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
        self.obs.take(rows, 0, obs, "clip")
        self.next_obs.take(last_rows, 0, next_obs, "clip")

    def state_dict(self, size: int) -> dict[str, Any]:
        return {"obs": self.obs[:size], "next_obs": self.next_obs[:size]}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self.obs[: len(state["obs"])] = state["obs"]
            self.next_obs[: len(state["obs"])] = state["next_obs"]


class MixedStore:
    """Stores flat observations that contain images. Those are kept as bytes, in an eighth of the memory."""

    def __init__(self, capacity: int, spaces: Spaces) -> None:
        (width,), self._images = spaces.obs_shape, _byte_images(spaces)
        self._frames = [FrameStore(capacity, _frames_of(image)) for image in self._images]
        self._rest = np.delete(np.arange(width), np.r_[tuple(image.columns for image in self._images)])
        self._vectors = VectorStore(capacity, self._rest.shape)

    def write(self, rows: slice, copies: Iterable[int], obs: np.ndarray, next_obs: np.ndarray) -> None:
        self._vectors.write(rows, copies, obs[:, self._rest], next_obs[:, self._rest])
        both = np.rint(np.stack([obs, next_obs]))
        for image, frames in zip(self._images, self._frames, strict=True):
            pixels = both[..., image.columns].astype(np.uint8).reshape(2, len(obs), *_frames_of(image))
            frames.write(rows, copies, *pixels)

    def read(self, rows: np.ndarray, last_rows: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
        obs[:, self._rest] = self._vectors.obs[rows]
        next_obs[:, self._rest] = self._vectors.next_obs[last_rows]
        for image, frames in zip(self._images, self._frames, strict=True):
            both, columns = np.empty((2, len(rows), *_frames_of(image)), np.uint8), image.columns
            frames.read(rows, last_rows, *both)
            obs[:, columns], next_obs[:, columns] = both.reshape(2, len(rows), -1)

    def state_dict(self, size: int) -> dict[str, Any]:
        return {
            "vectors": self._vectors.state_dict(size),
            "images": [f.state_dict(size) for f in self._frames],
        }

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        self._vectors.load_state_dict(state and state["vectors"])
        for number, frames in enumerate(self._frames):
            frames.load_state_dict(state and state["images"][number])


def make_store(capacity: int, spaces: Spaces) -> VectorStore | FrameStore | MixedStore:
    if spaces.pixels:
        return FrameStore(capacity, spaces.obs_shape)
    return MixedStore(capacity, spaces) if _byte_images(spaces) else VectorStore(capacity, spaces.obs_shape)


def store_bytes(capacity: int, spaces: Spaces, n_envs: int) -> int:
    if spaces.pixels:
        return frame_bytes(capacity, spaces.obs_shape, spaces.frame_channels, n_envs)
    shapes = [_frames_of(image) for image in _byte_images(spaces)]
    floats = spaces.obs_shape[0] - sum(map(math.prod, shapes))
    return capacity * 2 * 4 * floats + sum(frame_bytes(capacity, shape, 1, n_envs) for shape in shapes)


def _byte_images(spaces: Spaces) -> list[Image]:
    return [image for image in spaces.images if image.of_bytes]


def _frames_of(image: Image) -> tuple[int, int]:
    """Return how many frames are stacked in the image, and the bytes of each."""
    stacked = image.shape[0] if image.layout[0] == "S" else 1
    return stacked, math.prod(image.shape) // stacked
