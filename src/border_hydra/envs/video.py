"""Rendering without a display, and writing the frames to an mp4."""

import ctypes.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.errors import InputError, missing_extra, require

DEFAULT_FPS = 30


def prepare_rendering(extra: str | None) -> None:
    """Choose back ends that need no display. Whatever the user has set stays."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would go to stdout
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if extra in ("mujoco", "robotics") and "MUJOCO_GL" not in os.environ:
        # Left to itself, Gymnasium picks GLFW, which needs a display.
        backend = next((name for name in ("OSMesa", "EGL") if ctypes.util.find_library(name)), None)
        if backend is None:
            raise InputError(
                "A video of a MuJoCo task without a display needs OSMesa or EGL. "
                "Install one (apt install libosmesa6), or leave the video out."
            )
        os.environ["MUJOCO_GL"] = backend.lower()


def cannot_render(env_id: str | None) -> InputError:
    return InputError(f"{env_id} does not render RGB frames (render_mode rgb_array). Leave the video out.")


def check_recordable(env: Any, env_id: str | None) -> None:
    """Raise InputError unless the environment, already reset, gives frames that can be written."""
    require("imageio_ffmpeg", "video", "Recording a video")
    frame = None
    if "rgb_array" in env.metadata.get("render_modes", ()):
        try:
            frame = env.render()
        except gym.error.DependencyNotInstalled as error:
            raise missing_extra("video", f"Rendering {env_id}") from error
        except ImportError as error:  # also how MuJoCo reports an EGL without a usable driver
            raise InputError(
                f"{env_id} cannot render here: {error}. Fix that, or leave the video out."
            ) from error
    if np.shape(frame)[2:] != (3,):  # type: ignore[arg-type]
        raise cannot_render(env_id)


@contextmanager
def recording(env: Any, path: Path) -> Iterator[Callable[[], None]]:
    """Yield a function that appends the current frame. `path` appears only once the video is whole."""
    ffmpeg = require("imageio_ffmpeg", "video", "Recording a video")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.absolute().with_name(f".{path.stem}.{os.getpid()}.mp4")
    height, width = np.asarray(env.render()).shape[:2]
    writer = ffmpeg.write_frames(
        str(partial),
        (width + width % 2, height + height % 2),  # H.264's colour planes need even sides
        fps=env.metadata.get("render_fps") or DEFAULT_FPS,
        macro_block_size=2,
        ffmpeg_log_level="error",
        output_params=["-preset", "veryfast", "-threads", "1"],
    )

    def append() -> None:
        frame = np.asarray(env.render(), np.uint8)
        if height % 2 or width % 2:
            frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        writer.send(frame.tobytes())

    try:
        try:
            writer.send(None)
            yield append
        finally:
            writer.close()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
