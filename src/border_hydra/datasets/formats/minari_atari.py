"""Fitting a Minari dataset's Atari settings and pictures to `env.atari`, which does the preprocessing."""

import json
import logging
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.errors import require

log = logging.getLogger("border_hydra")

SIDE = 84
SCREEN = (210, 160)
LUMINANCE = np.array([0.2989, 0.587, 0.114], np.float32)  # the emulator's own
MOST_CHANNELS = 8  # a longer last axis is a picture's width
ENTRY_POINTS = ("ale_py.env:AtariEnv", "shimmy.atari_env:AtariEnv")  # the second is Gymnasium 0.29's
_PREPROCESSING = ("AtariPreprocessing", "FrameStackObservation", "GrayscaleObservation", "ResizeObservation")


def is_atari(spec: dict[str, Any]) -> bool:
    return spec.get("entry_point") in ENTRY_POINTS


def check_frame_skip(metadata: dict[str, Any], env: EnvConfig, source: str) -> None:
    """Warn if the data was recorded with another frame skip than `env`'s. The pictures would not show it."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    if not is_atari(spec) or not isinstance(skip := spec["kwargs"].get("frameskip", 4), int):
        return
    for wrapper in spec.get("additional_wrappers") or []:
        if wrapper["kwargs"] is None:  # it may skip frames too
            return
        if wrapper["entry_point"].endswith(":AtariPreprocessing"):
            skip *= wrapper["kwargs"]["frame_skip"]
    if skip != env.atari.frame_skip:
        log.warning(
            "%s was recorded at %d frame(s) a step, but env.atari.frame_skip is %d. "
            "Add ++env.atari.frame_skip=%d.",
            source,
            skip,
            env.atari.frame_skip,
            skip,
        )


def atari_fields(fields: dict[str, Any], source: Path) -> dict[str, Any]:
    """Replace Gymnasium's Atari arguments and wrappers in an `EnvConfig`'s fields by an `atari` section."""
    kwargs = dict(fields["kwargs"])
    skip = kwargs.pop("frameskip", 4)
    if isinstance(skip, list):  # drawn at each step, below the second number
        low, high = skip
        skip = (low + high - 1) // 2
        log.warning("%s skips %d to %d frames at random. Here it is always %d.", source, low, high - 1, skip)
    if kwargs.get("obs_type") == "ram":
        return fields | {"kwargs": kwargs, "atari": {"frame_skip": skip}}

    kwargs.pop("obs_type", None)
    atari, others = {"frame_skip": skip, "noop_max": 0}, []
    for wrapper in fields["wrappers"]:
        name = wrapper["_target_"].rpartition(".")[2] if wrapper["_target_"].startswith("gymnasium.") else ""
        if name == "AtariPreprocessing":
            atari |= {"frame_skip": skip * wrapper["frame_skip"], "noop_max": wrapper["noop_max"]}
        elif name == "FrameStackObservation":
            atari["n_stack"] = wrapper["stack_size"]
        elif name not in _PREPROCESSING:
            others.append(wrapper)
    return fields | {"kwargs": kwargs, "atari": atari, "wrappers": others}


def is_frame_stack(space: gym.Space) -> bool:
    return space.dtype == np.uint8 and (space.shape or ())[1:] == (SIDE, SIDE)


def is_screen(space: gym.Space) -> bool:
    return space.shape in (SCREEN, (*SCREEN, 3))


def as_frame_stacks(pictures: np.ndarray, n_stack: int) -> np.ndarray:
    """Convert an episode's pictures, of any size, grey or colour, stacked or not, up to 255 or to 1."""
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
