"""Reading LeRobot's folders, of versions 2 and 3: Parquet files with a row for each frame, and videos."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from border_hydra.datasets.formats.folder import join_files
from border_hydra.datasets.formats.parquet_file import open_parquet
from border_hydra.datasets.formats.video import VideoFrames
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import natural_key
from border_hydra.datasets.tables.unread import JoinedRows
from border_hydra.errors import InputError, require

_INFO = "meta/info.json"


def is_lerobot_folder(folder: Path) -> bool:
    return (folder / _INFO).is_file()


@contextmanager
def open_lerobot(folder: Path) -> Iterator[Table]:
    """Open a dataset as a table with LeRobot's columns. `observations` has all that begin `observation.`."""
    with ExitStack() as stack:
        with _reporting_damage(folder):
            info = json.loads((folder / _INFO).read_bytes())
            if (version := str(info["codebase_version"]))[:2] not in ("v2", "v3"):
                raise InputError(f"{folder} is of LeRobot's version {version}. Convert it to version 2 or 3.")
            paths = sorted(folder.glob("data/**/*.parquet"), key=lambda path: natural_key(str(path)))
            files = {path: stack.enter_context(open_parquet(path)) for path in paths}
            if (found := sum(table.file_rows[0] for table in files.values())) != info[
                "total_frames"
            ] or not found:
                raise InputError(
                    f"{folder} holds {found:,} frames, but {_INFO} states {info['total_frames']:,}. Fetch it "
                    "again."
                )
            kinds = {name: feature["dtype"] for name, feature in info["features"].items()}
            rows = join_files(folder, files)
        seen = [name for name, kind in kinds.items() if name.startswith("observation.") and kind != "string"]
        usual = {"rewards": "next.reward", "terminals": "next.success"}
        made = ["observations", *(name for name, own in usual.items() if own in kinds)]

        def read(name: str, as_written: bool) -> Any:
            if name == "observations":
                return {key: read(key, False) for key in seen}
            if name == "terminals":  # `next.done` is also set at a time limit, and may be on several rows
                last = np.append(np.diff(rows.read("episode_index", False)) != 0, True)
                return last & (np.ravel(rows.read(usual[name], False)) != 0)
            with _reporting_damage(folder):
                if kinds.get(name) == "video":
                    return stack.enter_context(closing(_video(folder, info, name, rows)))
                if kinds.get(name) == "image":
                    return _images(files, name)
            return rows.read(usual.get(name, name), as_written)

        unused = ("next.done", "timestamp", *usual.values())
        names = [*made, *(name for name in kinds if name not in unused)]
        yield replace(rows, names=names, read=read, file_rows=[found])


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder} cannot be read as a LeRobot dataset ({type(error).__name__}: {error}). Fetch it again."
        ) from error


def _video(folder: Path, info: dict[str, Any], camera: str, rows: Table) -> VideoFrames:
    """Find each row's frame. Version 2 has a video for each episode, and version 3 joins several in one."""
    episodes, codes = np.unique(rows.read("episode_index", False), return_inverse=True)
    if info["codebase_version"].startswith("v2"):
        places = [{"episode_chunk": n // info["chunks_size"], "episode_index": n} for n in episodes.tolist()]
        offsets = np.zeros(len(episodes))
    else:
        from pyarrow import parquet

        keys = {name: f"videos/{camera}/{name}" for name in ("chunk_index", "file_index", "from_timestamp")}
        files = folder.glob("meta/episodes/**/*.parquet")
        tables = (parquet.ParquetFile(file).read(["episode_index", *keys.values()]) for file in files)
        listed = {row["episode_index"]: row for table in tables for row in table.to_pylist()}
        places = [{name: listed[n][key] for name, key in keys.items()} for n in episodes.tolist()]
        offsets = np.array([place["from_timestamp"] for place in places])
    names = [PurePosixPath(info["video_path"].format(video_key=camera, **place)) for place in places]
    if outside := [name for name in names if name.is_absolute() or ".." in name.parts]:
        raise InputError(f"{folder / _INFO} names the video {outside[0]}, which is not in its folder.")
    times = offsets[codes] + np.ravel(rows.read("timestamp", False))
    return VideoFrames([folder / name for name in names], codes, times, 1 / info["fps"])


def _images(files: dict[Path, Table], camera: str) -> JoinedRows:
    """Return the pictures that Parquet files hold as PNG. One file's are in memory at a time."""
    from pyarrow import parquet

    pillow = require("PIL.Image", "datasets", "Reading LeRobot's pictures")

    @lru_cache(maxsize=1)
    def encoded(path: Path) -> Any:
        return parquet.ParquetFile(path).read([camera]).column(0)

    def decoded(path: Path, row: int) -> np.ndarray:
        return np.asarray(pillow.open(io.BytesIO(encoded(path)[row]["bytes"].as_py())).convert("RGB"))

    shape = decoded(next(iter(files)), 0).shape
    return JoinedRows(
        [_Pictures(partial(decoded, path), (table.file_rows[0], *shape)) for path, table in files.items()]
    )


@dataclass(frozen=True)
class _Pictures:
    decode: Callable[[int], np.ndarray]
    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack([self.decode(row) for row in range(len(self))[rows]])
