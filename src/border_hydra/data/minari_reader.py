"""Minari datasets, read through Minari without letting it build an environment."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from border_hydra.data.columns import Column
from border_hydra.data.transitions import Transitions, concatenate
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError, did_you_mean, missing_extra, require

log = logging.getLogger("border_hydra")


def import_minari(purpose: str) -> ModuleType:
    require("PIL", "datasets", purpose)  # Minari's storages import Pillow without declaring it
    return require("minari", "datasets", purpose)


def minari_root() -> Path:
    import_minari("A Minari id")
    from minari.storage.datasets_root_dir import get_dataset_path

    return get_dataset_path()


def find_local(dataset_id: str) -> "MinariFolder":
    root = minari_root()
    if not (root / dataset_id / "data").is_dir():
        local = (path.parents[1].relative_to(root).as_posix() for path in root.glob("**/data/metadata.json"))
        raise InputError(
            f"dataset.source={dataset_id} is not a file, a folder or a Minari dataset in {root}."
            f"{did_you_mean(dataset_id, local)} To fetch a published one, run: minari download {dataset_id}"
        )
    return MinariFolder(root / dataset_id / "data")


class MinariFolder:
    """The `data` folder of a Minari dataset."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata_path = path / "metadata.json"
        self._minari = import_minari(f"Reading {path}")
        with self.refusing_damage():
            self.metadata: dict[str, Any] = dict(json.loads(self.metadata_path.read_bytes()))

    @contextmanager
    def refusing_damage(self) -> Iterator[None]:
        """Minari and the libraries below it report a damaged dataset by any of these exceptions."""
        try:
            yield
        except InputError:
            raise
        except ImportError as error:
            raise missing_extra("datasets", f"Reading {self.path}") from error
        except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
            raise InputError(
                f"{self.path} cannot be read as a Minari dataset ({type(error).__name__}: {error}). "
                "Download or collect it again."
            ) from error

    def gym_spaces(self) -> tuple[gym.Space, gym.Space] | None:
        from minari.serialization import deserialize_space

        if not {"observation_space", "action_space"} <= self.metadata.keys():
            return None
        with self.refusing_damage():
            observation = deserialize_space(self.metadata["observation_space"])
            return observation, deserialize_space(self.metadata["action_space"])

    def reference(self) -> tuple[float | None, float | None]:
        low, high = self.metadata.get("ref_min_score"), self.metadata.get("ref_max_score")
        with self.refusing_damage():
            return (None, None) if low is None or high is None else (float(low), float(high))

    def read(self, spaces: Spaces) -> Transitions:
        with self.refusing_damage():
            if (version := self.metadata["minari_version"]) not in self._minari.supported_dataset_versions:
                raise InputError(
                    f"{self.path} was written by Minari {version}, which Minari {self._minari.__version__} "
                    "does not read. Run `pip install --upgrade minari`, or fetch a newer dataset."
                )
            count, steps = self.metadata["total_episodes"], self.metadata["total_steps"]
            if steps == 0:
                raise InputError(f"{self.path} has no rows. Give a dataset with at least one transition.")
            episodes = self._storage(spaces).get_episodes(range(count))
            with tqdm(episodes, "Reading", count, leave=False, unit="episode", disable=None, delay=2) as bar:
                parts = [self._episode(episode, spaces) for episode in bar if len(episode["rewards"])]
        if (found := sum(len(part) for part in parts)) != steps:
            raise InputError(
                f"{self.metadata_path} states {steps} steps, but Minari reads {found}. Download or collect "
                "it again. Episodes of 32,768 steps or more need Minari's HDF5 format."
            )
        return concatenate(parts)

    def _storage(self, spaces: Spaces) -> Any:
        # MinariStorage.read would import and call the entry point to learn spaces that the metadata lacks.
        from minari.dataset._storages import get_minari_storage

        observation, action = self.gym_spaces() or (spaces.observation, spaces.action)
        jpeg = bool(self.metadata.get("jpeg_encoding", True))
        if jpeg and _has_image(observation):
            log.warning(
                "%s stores its images as JPEG: they differ a little from the environment's.", self.path
            )
        storage = get_minari_storage(self.metadata["data_format"])
        return storage(self.path, observation, action, jpeg_encoding=jpeg)

    def _episode(self, episode: dict[str, Any], spaces: Spaces) -> Transitions:
        steps = len(episode["rewards"])

        def column(name: str, rows: int = steps) -> Column:
            found = Column(f"{self.path}, episode {episode['id']}", name, episode[name])
            found.check_length(rows, f"an episode of {steps} rewards needs {rows}")
            return found

        obs = column("observations", steps + 1).observations(spaces)
        terminated = column("terminations").flags()
        ended = terminated | column("truncations").flags()
        ended[-1] = True
        action, reward = column("actions").actions(spaces), column("rewards").rewards()
        # The copy keeps the two from overlapping, since they are later normalised in place.
        return Transitions(obs[:-1], action, reward, np.copy(obs[1:]), terminated, ended)


def _has_image(space: gym.Space) -> bool:
    from minari.dataset.minari_storage import is_image_space

    if isinstance(space, gym.spaces.Dict):
        return any(map(_has_image, space.spaces.values()))
    if isinstance(space, gym.spaces.Tuple):
        return any(map(_has_image, space.spaces))
    return is_image_space(space)
