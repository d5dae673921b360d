"""Recorded Atari pictures, as the stacks of grey 84×84 frames that our environments show."""

import gymnasium as gym
import numpy as np

from border_hydra.errors import require

SIDE = 84
SCREEN = (210, 160)
LUMINANCE = np.array([0.2989, 0.587, 0.114], np.float32)  # the emulator's own
MOST_CHANNELS = 8  # a longer last axis is a picture's width


def is_frame_stack(space: gym.Space) -> bool:
    return space.dtype == np.uint8 and (space.shape or ())[1:] == (SIDE, SIDE)


def is_screen(space: gym.Space) -> bool:
    return space.shape in (SCREEN, (*SCREEN, 3))


def as_frame_stacks(pictures: np.ndarray, n_stack: int) -> np.ndarray:
    """One episode's observations: of any size, in colour or grey, stacked or not, up to 255 or to 1."""
    cv2 = require("cv2", "atari", "Converting Atari pictures")
    if pictures.dtype.kind == "f" and pictures.max() <= 1:
        pictures = pictures * 255
    frames = np.stack(
        [cv2.resize(_newest_in_grey(each), (SIDE, SIDE), interpolation=cv2.INTER_AREA) for each in pictures]
    )
    # Oldest first, and the first frame stands in for those before it.
    return frames[np.maximum(np.arange(len(frames))[:, None] + np.arange(1 - n_stack, 1), 0)]


def _newest_in_grey(picture: np.ndarray) -> np.ndarray:
    if picture.shape[-1] <= MOST_CHANNELS:
        picture = picture @ LUMINANCE if picture.shape[-1] == 3 else picture[..., -1]
    return np.rint(picture[-1] if picture.ndim == 3 else picture).astype(np.uint8)
