"""Reading Minari datasets through Minari, without letting it build an environment."""

import json
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from border_hydra.datasets.formats.minari_atari import (
    MOST_CHANNELS,
    as_frame_stacks,
    is_atari,
    is_frame_stack,
    is_screen,
)
from border_hydra.datasets.masks import recorded_masks
from border_hydra.datasets.observations import Observations, ObservationStore
from border_hydra.datasets.tables.columns import Column, warn_of_dropped_keys
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.observations import without_text
from border_hydra.errors import InputError, did_you_mean, missing_extra, require

log = logging.getLogger("border_hydra")

HDF5_FILE = "main_data.hdf5"
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError)


def import_minari(purpose: str) -> ModuleType:
    require("PIL", "datasets", purpose)  # Minari's storages import Pillow without declaring it
    return require("minari", "datasets", purpose)


def minari_root() -> Path:
    import_minari("A Minari id")
    from minari.storage.datasets_root_dir import get_dataset_path

    return get_dataset_path()


def find_local(dataset_id: str) -> "MinariFolder":
    """Find a dataset by its id among those that Minari has downloaded."""
    root = minari_root()
    if not (root / dataset_id / "data").is_dir():
        local = (path.parents[1].relative_to(root).as_posix() for path in root.glob("**/data/metadata.json"))
        raise InputError(
            f"dataset.source={dataset_id} is not a file, a folder or a Minari dataset in {root}."
            f"{did_you_mean(dataset_id, local)} To fetch a published one, run: "
            f"minari download {shlex.quote(dataset_id)}"
        )
    return MinariFolder(root / dataset_id / "data")


def is_minari_folder(folder: Path) -> bool:
    """Tell whether this is a Minari `data` folder. Minari 0.4's has episode groups but no metadata.json."""
    if (folder / "metadata.json").is_file():
        return True
    if not (folder / HDF5_FILE).is_file():
        return False
    with require("h5py", "datasets", f"Reading {folder}").File(folder / HDF5_FILE) as file:
        return "episode_0" in file


class MinariFolder:
    """Reads the metadata and the episodes in the `data` folder of a Minari dataset."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata_path = path / "metadata.json"
        self._minari = import_minari(f"Reading {path}")
        with self.reporting_damage():
            if self.metadata_path.exists() or not (path / HDF5_FILE).exists():
                self.metadata: dict[str, Any] = dict(json.loads(self.metadata_path.read_bytes()))
            else:  # as Minari 0.4 wrote it, and later ones no longer read
                self.metadata_path = path / HDF5_FILE
                with require("h5py", "datasets", f"Reading {path}").File(self.metadata_path) as file:
                    self.metadata = {**file.attrs, "data_format": "hdf5"}

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Turn the many exceptions that Minari raises for a damaged dataset into an `InputError`."""
        try:
            yield
        except InputError:
            raise
        except ImportError as error:
            raise missing_extra("datasets", f"Reading {self.path}") from error
        except DAMAGE as error:
            raise InputError(
                f"{self.path} cannot be read as a Minari dataset ({type(error).__name__}: {error}). "
                "Download or collect it again."
            ) from error

    def gym_spaces(self) -> tuple[gym.Space, gym.Space] | None:
        """Return the recorded observation and action spaces, without the keys that hold text."""
        recorded = self._recorded_spaces()
        return recorded and (without_text(recorded[0]), recorded[1])

    def _recorded_spaces(self) -> tuple[gym.Space, gym.Space] | None:
        from minari.serialization import deserialize_space

        if not {"observation_space", "action_space"} <= self.metadata.keys():
            return None
        with self.reporting_damage():
            observation = deserialize_space(self.metadata["observation_space"])
            return observation, deserialize_space(self.metadata["action_space"])

    def reference(self) -> tuple[float, float] | None:
        """Return the recorded returns that score 0 and 100, if both are there."""
        low, high = self.metadata.get("ref_min_score"), self.metadata.get("ref_max_score")
        with self.reporting_damage():
            return None if low is None or high is None else (float(low), float(high))

    def read(self, spaces: Spaces) -> Transitions:
        with self.reporting_damage():
            version = self.metadata["minari_version"]  # before 0.5 a range, such as ~=0.4
            if version[0].isdigit() and version not in self._minari.supported_dataset_versions:
                raise InputError(
                    f"{self.path} was written by Minari {version}, which Minari {self._minari.__version__} "
                    "does not read. Run `pip install --upgrade minari`, or fetch a newer dataset."
                )
            count, steps = int(self.metadata["total_episodes"]), int(self.metadata["total_steps"])
            if steps == 0:
                raise InputError(f"{self.path} has no rows. Give a dataset with at least one transition.")
            store = ObservationStore(spaces, 0, spare=steps + count, expected=steps)
            episodes = self._storage(spaces).get_episodes(range(count))
            if convert := self._needs_converting(spaces):
                log.warning(
                    "%s holds Atari pictures, which are made grey, resized and stacked as the environment's "
                    "are. Unless they were recorded that way, they lack its maximum over two frames.",
                    self.path,
                )
            with tqdm(episodes, "Reading", count, leave=False, unit="episode", disable=None, delay=2) as bar:
                played = (episode for episode in bar if len(episode["rewards"]))
                parts = [self._episode(episode, spaces, convert, store) for episode in played]
        if (found := sum(len(part["reward"]) for part in parts)) != steps:
            raise InputError(
                f"{self.metadata_path} states {steps} steps, but Minari reads {found}. Download or collect "
                "it again. Episodes of 32,768 steps or more need Minari's HDF5 format."
            )
        names = [name for name in parts[0] if all(name in part for part in parts)]  # masks may be missing
        columns = {name: np.concatenate([part[name] for part in parts]) for name in names}
        rows = columns.pop("rows")
        return Transitions(Observations(store, rows), next_obs=Observations(store, rows + 1), **columns)

    def _storage(self, spaces: Spaces) -> Any:
        # MinariStorage.read would import and call the entry point to learn spaces that the metadata lacks.
        from minari.dataset._storages import get_minari_storage

        observation, action = self._recorded_spaces() or (spaces.observation, spaces.action)
        storage = partial(get_minari_storage(self.metadata["data_format"]), self.path, observation, action)
        jpeg = self.metadata.get("jpeg_encoding")
        if jpeg is None:  # Minari began to use JPEG, format by format, before it recorded whether it had
            jpeg = _is_readable(storage(jpeg_encoding=True))
        if jpeg and _has_image(observation):
            log.warning(
                "%s stores its images as JPEG: they differ a little from the environment's.", self.path
            )
        return storage(jpeg_encoding=bool(jpeg))

    def _needs_converting(self, spaces: Spaces) -> bool:
        """Tell whether the dataset holds Atari pictures in another form than the environment's."""
        if not (recorded := self._recorded_spaces()) or not is_frame_stack(spaces.observation):
            return False
        seen, wanted = recorded[0], spaces.observation
        atari = is_screen(seen) or is_atari(json.loads(self.metadata.get("env_spec") or "{}"))
        pictures = len(shape := seen.shape or ()) >= 2 and shape[-2] > MOST_CHANNELS  # not stacked RAM
        return atari and pictures and (shape, seen.dtype) != (wanted.shape, wanted.dtype)

    def _episode(
        self, episode: dict[str, Any], spaces: Spaces, convert: bool, store: ObservationStore
    ) -> dict[str, np.ndarray]:
        """Append an episode's observations to the store, and return their `rows` and its other columns."""
        steps, where = len(episode["rewards"]), f"{self.path}, episode {episode['id']}"
        seen = Column(where, "observations", episode["observations"])
        if episode["id"] == 0:
            warn_of_dropped_keys(seen, spaces.observation, str(self.path))
        shown = seen.restricted_to(spaces.observation).values
        episode = episode | {
            "observations": as_frame_stacks(shown, spaces.obs_shape[0]) if convert else shown
        }

        def column(name: str, rows: int = steps) -> Column:
            found = Column(where, name, episode[name])
            found.check_length(rows, f"an episode of {steps} rewards needs {rows}")
            return found

        blocks = column("observations", steps + 1).observation_blocks(spaces)
        rows = np.concatenate([store.append(encoded) for _, encoded in blocks])[:-1]
        terminated = column("terminations").flags()
        ended = terminated | column("truncations").flags()
        ended[-1] = True
        action, reward = column("actions").actions(spaces), column("rewards").rewards()
        masks = recorded_masks(episode.get("infos") or {}, steps, spaces)
        columns = {
            "rows": rows,
            "action": action,
            "reward": reward,
            "terminated": terminated,
            "truncated": ended,
        }
        return columns | dict(zip(("mask", "next_mask"), masks, strict=False))


def _is_readable(storage: Any) -> bool:
    try:
        list(storage.get_episodes([0]))
    except DAMAGE:
        return False
    return True


def _has_image(space: gym.Space) -> bool:
    from minari.dataset.minari_storage import is_image_space

    if isinstance(space, gym.spaces.Dict):
        return any(map(_has_image, space.spaces.values()))
    if isinstance(space, gym.spaces.Tuple):
        return any(map(_has_image, space.spaces))
    return is_image_space(space)
