"""Saving a million-transition buffer, beside writing its bytes: `python -m benchmarks.checkpoint_save`."""

import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from border_hydra.buffers.replay import make_replay
from border_hydra.config.run import BufferConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps
from border_hydra.runs.state_file import write_state

ROWS, REPEATS = 1_000_000, 5


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    rng = np.random.default_rng(0)
    spaces = Spaces(gym.spaces.Box(-9, 9, (17,)), gym.spaces.Box(-1, 1, (6,)))
    replay = make_replay(BufferConfig(capacity=ROWS), spaces, rng=rng, gamma=0.99, n_envs=1000)
    obs = rng.random((1000, 17), np.float32)
    never = np.zeros(1000, bool)
    for _ in range(ROWS // 1000):
        replay.add(Steps(range(1000), obs, obs[:, :6], np.ones(1000), obs, never, never, {}, {}, []))

    with tempfile.TemporaryDirectory(dir=".") as name:
        folder, before = Path(name), peak_megabytes()
        write_state(folder / "first", replay.state_dict())
        extra = peak_megabytes() - before
        data = (folder / "first").read_bytes()
        saving, writing = [], []
        for repeat in range(REPEATS):
            started = time.perf_counter()
            write_state(folder / f"state-{repeat}", replay.state_dict())
            saving.append(time.perf_counter() - started)
            started = time.perf_counter()
            with (folder / f"plain-{repeat}").open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            writing.append(time.perf_counter() - started)
    save, write, size = statistics.median(saving), statistics.median(writing), len(data) / 1e6
    print(f"{size:.0f} MB: saved in {save:.3f} s, written in {write:.3f} s ({save / write:.2f}×)")
    print(f"Peak memory rose by {extra:.1f} MB, {extra / size:.1%} of the buffer")


if __name__ == "__main__":
    main()
