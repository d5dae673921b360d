"""Small datasets, written with NumPy, h5py and Minari alone."""

import warnings

import gymnasium as gym
import h5py
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from border_hydra.config.run import DatasetConfig
from border_hydra.datasets.load import load_dataset
from border_hydra.envs.spaces import Spaces

OBSERVATION = gym.spaces.Box(-np.inf, np.inf, (3,))
ACTION = gym.spaces.Box(-2.0, 2.0, (1,))
SPACES = Spaces(OBSERVATION, ACTION)


def episodes(lengths=(4, 3, 5), terminal=(1,), seed=0):
    """Those whose index is in `terminal` terminate; the others run out of time."""
    rng = np.random.default_rng(seed)
    return [
        {
            "observations": rng.normal(size=(steps + 1, 3)).astype(np.float32),
            "actions": rng.uniform(-2, 2, (steps, 1)).astype(np.float32),
            "rewards": rng.normal(size=steps),
            "terminations": (np.arange(steps) == steps - 1) & (index in terminal),
            "truncations": (np.arange(steps) == steps - 1) & (index not in terminal),
        }
        for index, steps in enumerate(lengths)
    ]


def table(played=None):
    played = played or episodes()

    def column(name, rows=slice(None)):
        return np.concatenate([episode[name][rows] for episode in played])

    return {
        "observations": column("observations", slice(-1)),
        "actions": column("actions"),
        "rewards": column("rewards"),
        "next_observations": column("observations", slice(1, None)),
        "terminals": column("terminations"),
        "timeouts": column("truncations"),
    }


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def write_table(path, columns, **hdf5_options):
    if path.suffix == ".npz":
        np.savez_compressed(path, **columns)
    else:
        with h5py.File(path, "w") as file:
            for name, values in columns.items():
                file.create_dataset(name, data=values, **hdf5_options)
    return path


def write_minari(folder, played=None, observation=OBSERVATION, action=ACTION, metadata=None, **options):
    folder.mkdir(parents=True)
    with warnings.catch_warnings(action="ignore"):
        storage = MinariStorage.new(folder / "data", observation, action, **options)
    storage.update_metadata({"dataset_id": "sample-v0", "minari_version": minari.__version__})
    storage.update_metadata(metadata or {})
    storage.update_episodes(
        EpisodeBuffer(**episode) for episode in (episodes() if played is None else played)
    )
    return folder


def config(*sources, **fields):
    names = tuple(map(str, sources))
    return DatasetConfig(source=names[0] if len(names) == 1 else names, **fields)


def load(*sources, spaces=SPACES, env=None, agent=None, **fields):
    return load_dataset(config(*sources, **{"holdout": 0} | fields), spaces, env, agent)


def assert_holds(data, columns):
    """The transitions are exactly those of a `table`."""
    expected = {
        "obs": columns["observations"],
        "action": columns["actions"],
        "reward": columns["rewards"].astype(np.float32),
        "next_obs": columns["next_observations"],
        "terminated": columns["terminals"],
        "truncated": columns["terminals"] | columns["timeouts"],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(getattr(data, name)[:], values, err_msg=name, strict=True)
