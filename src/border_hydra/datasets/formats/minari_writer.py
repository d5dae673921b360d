"""Writing a Minari dataset."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym

from border_hydra.config.run import EnvConfig
from border_hydra.config.secrets import referenced
from border_hydra.datasets.formats.minari_env import ENV_CONFIG_KEY, VARIABLES_KEY
from border_hydra.datasets.formats.minari_reader import import_minari
from border_hydra.datasets.play import Episode
from border_hydra.envs.spaces.observations import without_text
from border_hydra.errors import require


def require_writer_packages() -> None:
    """Refuse to go on if the packages that write a dataset are not installed."""
    import_minari("Writing a dataset")
    require("h5py", "datasets", "Writing a dataset")


def write_minari(
    folder: Path, name: str, episodes: Iterable[Episode], env: gym.Env, config: EnvConfig, description: str
) -> None:
    """Write episodes as they come, in Minari's HDF5 format, with images stored without loss."""
    from minari import __version__
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    data = folder.resolve() / "data"  # Minari cannot measure a dataset at a relative path
    storage = MinariStorage.new(
        data, without_text(env.observation_space), env.action_space, jpeg_encoding=False
    )
    ours: dict[str, Any] = {ENV_CONFIG_KEY: dataclasses.asdict(config), "dataset_id": _dataset_id(name)}
    ours[VARIABLES_KEY] = referenced(config.as_section())
    storage.update_metadata(
        {"description": description, **ours, **_spec(env, config), "minari_version": __version__}
    )
    storage.update_episodes(EpisodeBuffer(**episode._asdict()) for episode in episodes)


def _spec(env: gym.Env, config: EnvConfig) -> dict[str, str]:
    """Return the metadata for Minari's `recover_environment`, unless it holds a secret or is not JSON."""
    try:
        return {"env_spec": env.spec.to_json()} if env.spec and not referenced(config.as_section()) else {}
    except (TypeError, ValueError):
        return {}


def _dataset_id(name: str) -> str:
    name = re.sub(r"[^-\w]", "_", name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
