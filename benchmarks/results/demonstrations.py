"""Env steps to the mark for RLPD with ten expert episodes, beside the same agent without them."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np

from benchmarks.markdown import table
from benchmarks.results import offline
from benchmarks.results.protocol import MARKS
from benchmarks.results.runs import config_of, train
from border_hydra.report.runs import read_evaluations

ROWS = ("rlpd_mountaincar", "rlpd_pendulum")
SEEDS = 5
EXPERT = offline.Dataset(offline.PENDULUM._replace(steps=2000), medium=False)


def swinging(file: Path) -> Path:
    """Ten episodes of MountainCarContinuous, each pushing the way that the car is moving."""
    env, rows = gym.make("MountainCarContinuous-v0"), []
    for seed in range(10):
        obs, ended = env.reset(seed=seed)[0], False
        while not ended:
            action = np.float32([math.copysign(1, obs[1])])
            following, reward, terminal, timeout, _ = env.step(action)
            rows.append((obs, action, reward, following, terminal, timeout))
            obs, ended = following, terminal or timeout
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, **dict(zip(names, zip(*rows, strict=True), strict=True)))
    return file


def steps_to_mark(run: Path) -> float:
    """At the first evaluation that passes."""
    mark = MARKS[str(config_of(run).env.id)]
    return next((steps for steps, *_, score, _ in read_evaluations(run) if score >= mark), math.inf)


def _shown(steps: float) -> str:
    return f"{steps:,.0f}" if steps < math.inf else "never"


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        home = out / "demonstrations" / name
        if name == "rlpd_pendulum":
            data = offline.collect(offline.teacher(out, EXPERT), EXPERT, home)
        else:
            data = swinging(home / "swinging.npz")
        ways = {
            "expert": [f"dataset.source='{data}'"],
            "none": ["dataset.online=false", "dataset.share=null"],
        }
        for way, overrides in ways.items():
            folder = home / way
            train(folder, [f"experiment={name}", *overrides, f"n_seeds={SEEDS}"])
            steps = [steps_to_mark(folder / f"seed-{seed}") for seed in range(SEEDS)]
            rows.append([f"`{name}`", way, _shown(median(steps)), "; ".join(map(_shown, steps))])
    return table(["experiment", "dataset", "env steps to the mark, median", "each seed, from 0"], rows)
