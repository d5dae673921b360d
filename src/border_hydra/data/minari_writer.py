"""Writing a Minari dataset, whole or not at all."""

import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from border_hydra.config.run import EnvConfig
from border_hydra.data.minari_env import ENV_CONFIG_KEY
from border_hydra.data.minari_reader import import_minari
from border_hydra.data.rollouts import Episode
from border_hydra.errors import InputError, require

STAGING_PREFIX = ".partial-"


def check_destination(folder: Path) -> None:
    """Refuse now what would fail, or destroy something, after the episodes were played."""
    import_minari("Writing a dataset")
    require("h5py", "datasets", "Writing a dataset")
    try:
        occupied = folder.exists() and (
            not folder.is_dir() or any(not path.name.startswith(STAGING_PREFIX) for path in folder.iterdir())
        )
    except OSError as error:
        raise InputError(f"--out {folder} cannot be opened: {error}. Choose another folder.") from error
    if occupied:
        raise InputError(f"--out {folder} already exists and is not an empty folder. Choose a new one.")


def write_minari(
    folder: Path, episodes: Iterable[Episode], env: gym.Env, config: EnvConfig, metadata: dict[str, Any]
) -> None:
    """Episodes are written as they come, in Minari's HDF5 format, with images stored exactly."""
    check_destination(folder)
    from minari import __version__
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    folder = folder.resolve()  # Minari cannot measure a dataset at a relative path
    with _staged(folder) as data:
        storage = MinariStorage.new(data, env.observation_space, env.action_space, jpeg_encoding=False)
        ours = {ENV_CONFIG_KEY: dataclasses.asdict(config), "dataset_id": _dataset_id(folder)}
        storage.update_metadata({**metadata, **ours, **_spec(env), "minari_version": __version__})
        storage.update_episodes(EpisodeBuffer(**episode._asdict()) for episode in episodes)


def _spec(env: gym.Env) -> dict[str, str]:
    """For Minari's `recover_environment`. A spec that holds functions or arrays has no JSON form."""
    try:
        return {"env_spec": env.spec.to_json()} if env.spec else {}
    except (TypeError, ValueError):
        return {}


def _dataset_id(folder: Path) -> str:
    name = re.sub(r"[^-\w]", "_", folder.name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A path to write to, which one rename turns into `folder/data` if nothing goes wrong."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder))
    except OSError as error:
        raise InputError(f"--out {folder} cannot be written: {error}. Choose another folder.") from error
    try:
        yield staging / "data"
        for path in (staging / "data").iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        (staging / "data").rename(folder / "data")
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):  # rmdir spares a folder that holds anything
            for path in created:
                path.rmdir()
