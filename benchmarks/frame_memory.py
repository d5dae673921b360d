"""Bytes per transition of a full buffer of real Atari frames, with priorities and 3-step returns.

python benchmarks/frame_memory.py [--transitions 100000] [--env ALE/Pong-v5]     (Linux)
"""

import argparse
import json
import os
from contextlib import closing
from pathlib import Path

import numpy as np

from border_hydra.buffers.replay import make_replay, replay_bytes
from border_hydra.config.run import BufferConfig, EnvConfig, PerConfig
from border_hydra.envs.copies.copies import EnvCopies
from border_hydra.envs.probe import env_spaces


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def array_bytes(state: object) -> int:
    if isinstance(state, dict | list):
        return sum(map(array_bytes, state.values() if isinstance(state, dict) else state))
    return state.nbytes if isinstance(state, np.ndarray) else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, default=100_000)
    parser.add_argument("--env", default="ALE/Pong-v5")
    args = parser.parse_args()

    env, rng = EnvConfig(id=args.env), np.random.default_rng(0)
    config = BufferConfig(capacity=args.transitions, n_step=3, per_config=PerConfig())
    spaces, games = env_spaces(env), 0
    with closing(EnvCopies(env, spaces, rng)) as pool:
        before = resident_bytes()
        replay = make_replay(config, spaces, rng=rng, gamma=0.99)
        while len(replay) < args.transitions:
            steps = pool.step(spaces.random_action(rng)[None])
            replay.add(steps)
            games += len(steps.episodes)
        sizes = {
            "resident": resident_bytes() - before,
            "checkpoint": array_bytes(replay.state_dict()),
            "estimate": replay_bytes(config, spaces, 1),
        }
    per_transition = {f"{name}_bytes_per_transition": round(n / len(replay)) for name, n in sizes.items()}
    print(json.dumps({"env": args.env, "transitions": len(replay), "games": games, **per_transition}))


if __name__ == "__main__":
    main()
