"""Reading a camera's frames from video files, by their times."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.errors import InputError, require


class VideoFrames:
    """An array of pictures, (rows, height, width, 3), which is decoded as it is read, best in order."""

    dtype = np.dtype(np.uint8)

    def __init__(self, paths: Sequence[Path], files: np.ndarray, times: np.ndarray, period: float) -> None:
        """Row i is the frame of `paths[files[i]]` at `times[i]`. Frames lie `period` seconds apart."""
        self._av = require("av", "lerobot", f"Reading {paths[0]}")
        self._paths, self._files, self._times, self._tolerance = paths, files, times, period / 2
        self._path: Path | None = None
        self._frames: Generator[Any, None, None] | None = None
        self._frame: Any = None
        self.shape = (len(times), *self._picture(0).shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack([self._picture(row) for row in range(len(self))[rows]])

    def close(self) -> None:
        if self._frames:
            self._frames.close()

    def _picture(self, row: int) -> np.ndarray:
        path, time = self._paths[self._files[row]], self._times[row]
        if not self._frames or path != self._path or self._frame.time > time + self._tolerance:
            self.close()
            self._path, self._frames = path, self._decode(path)
            self._frame = next(self._frames, None)
        while self._frame and self._frame.time < time - self._tolerance:
            self._frame = next(self._frames, None)
        if not self._frame or self._frame.time > time + self._tolerance:
            raise InputError(f"{path} has no frame at {time:.3f} s, which the data asks for. Fetch it again.")
        return self._frame.to_ndarray(format="rgb24")

    def _decode(self, path: Path) -> Generator[Any, None, None]:
        try:
            # Left to tell the format, FFmpeg would follow a playlist to other files and hosts.
            with path.open("rb") as file, self._av.open(file, format="mp4") as video:
                yield from video.decode(video=0)
        except (OSError, IndexError, self._av.FFmpegError) as error:
            raise InputError(f"{path} cannot be read as a video: {error}. Fetch it again.") from error
