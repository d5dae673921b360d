"""Load a million transitions from HDF5: the time beside h5py's own, and peak memory beside their size.

Each figure comes from a fresh process that reads a file already in the page cache. Memory is read from
/proc, so this needs Linux.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np

from border_hydra.config.run import DatasetConfig
from border_hydra.datasets.load import load_dataset
from border_hydra.envs.spaces import Spaces

OBS_DIM, ACTION_DIM, EPISODE_STEPS = 17, 6, 1000  # HalfCheetah's

# name: (dtype, whether next_observations is stored, compression)
FILES = {
    "float32": (np.float32, True, None),
    "float32, gzip": (np.float32, True, "gzip"),
    "float32, no next_observations": (np.float32, False, None),
    "float64": (np.float64, True, None),
}


def write(path: Path, rows: int, dtype: type, with_next: bool, compression: str | None) -> int:
    """Returns the size of the arrays in bytes."""
    rng = np.random.default_rng(0)
    obs = rng.standard_normal((rows + 1, OBS_DIM), dtype)
    columns = {
        "observations": obs[:-1],
        "actions": rng.uniform(-1, 1, (rows, ACTION_DIM)).astype(dtype),
        "rewards": rng.standard_normal(rows, dtype),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(1, rows + 1) % EPISODE_STEPS == 0,
    }
    if with_next:
        columns["next_observations"] = obs[1:]
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file.create_dataset(name, data=values, compression=compression)
    return sum(values.nbytes for values in columns.values())


def read_with_h5py(path: Path) -> object:
    with h5py.File(path, "r") as file:
        return {name: file[name][()] for name in file}


def read_as_dataset(path: Path) -> object:
    spaces = Spaces(gym.spaces.Box(-np.inf, np.inf, (OBS_DIM,)), gym.spaces.Box(-1, 1, (ACTION_DIM,)))
    return load_dataset(DatasetConfig(source=str(path), holdout=0), spaces)


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


def measure(read, path: Path) -> tuple[float, int]:
    """Seconds, and the most bytes that the process held beyond those it had before."""
    before, start = resident("VmRSS"), time.perf_counter()
    loaded = read(path)
    seconds = time.perf_counter() - start
    del loaded
    return seconds, resident("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    print("| file | arrays (MB) | h5py (s) | load (s) | 2 × h5py + 1 (s) | peak (MB) | peak / arrays |")
    print("| --- " * 7 + "|")
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        path = Path(folder) / "data.hdf5"
        for name, options in FILES.items():
            size = write(path, args.rows, *options)
            plain, ours = (
                [pool.apply(measure, (read, path)) for _ in range(args.repeats)]
                for read in (read_with_h5py, read_as_dataset)
            )
            plain_s, ours_s = (statistics.median(seconds for seconds, _ in runs) for runs in (plain, ours))
            peak = max(peak for _, peak in ours)
            print(
                f"| {name} | {size / 1e6:.0f} | {plain_s:.2f} | {ours_s:.2f} | {2 * plain_s + 1:.2f} "
                f"| {peak / 1e6:.0f} | {peak / size:.2f} |"
            )


if __name__ == "__main__":
    main()
