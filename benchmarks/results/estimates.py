"""`border-hydra estimate` beside exact values, and on Pendulum beside true returns and d3rlpy's FQE."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

import border_hydra
from benchmarks.markdown import table
from benchmarks.results import offline, simulated_logs, tabular
from benchmarks.results.protocol import read_result, write_result
from benchmarks.results.runs import claim, command, run_peer
from benchmarks.results.summary import number
from benchmarks.speed.contender import environment
from border_hydra.config.compose.composer import compose

ROWS = (*simulated_logs.KINDS, "icu-sepsis", "pendulum")
POLICIES, SEPSIS_LOGS, SIMULATED_LOGS, GAMMA = 12, 5, 30, 0.99
PRESETS = ("bc_pendulum", "iql_pendulum", "td3_bc_pendulum")
SWEEP = (
    *(f"experiment={','.join(PRESETS)}", "trainer.max_opts=150,400,1000,3000"),
    *("optimizer.lr=0.001,0.006", "logger=none", "device=cpu", "evaluation.episodes=0"),
)


def cached(path: Path, work: Callable[[], Any]) -> Any:
    if read_result(path) is None:
        write_result(path, work())
    return read_result(path)


def on_sepsis(folder: Path, seed: int) -> dict[str, Any]:
    if not any(folder.glob("*.whl")):
        download = ["pip", "download", "--quiet", "--no-deps", "--dest", str(folder), "icu-sepsis==2.0.1"]
        subprocess.run([sys.executable, "-m", *download], check=True)
    exact, found = tabular.compare(tabular.sepsis(next(folder.glob("*.whl"))), POLICIES, 20_000, seed)
    return {"true": exact, "estimates": [vars(each) for each in found]}


def on_logs(folder: Path, name: str) -> list[dict[str, Any]]:
    one = simulated_logs.KINDS.get(name, partial(on_sepsis, folder))
    seeds = range(SIMULATED_LOGS if name in simulated_logs.KINDS else SEPSIS_LOGS)
    return [cached(folder / f"log-{seed}.json", partial(one, seed)) for seed in seeds]


def true_return(run: Path) -> float:
    """Over 200 episodes of 600 steps, as an estimate counts what would follow the time limit."""
    policy = border_hydra.load_policy(run, "last")
    envs = gym.make_vec("Pendulum-v1", 200, max_episode_steps=600)
    obs, total = envs.reset(seed=3_000_000)[0], 0.0
    for step in range(600):
        obs, rewards, *_ = envs.step(policy.batch(obs))
        total += GAMMA**step * float(rewards.mean())
    return total


def on_pendulum(out: Path, folder: Path) -> dict[str, dict[str, Any]]:
    dataset, sweep = offline.DATASETS["pendulum-mixed"], folder / "sweep"
    data = offline.collect(offline.teacher(out, dataset), dataset, out / "offline" / "pendulum-mixed")
    again = dataset._replace(options=(*dataset.options, "--seed=1"))  # which no policy has trained on
    unseen = offline.collect(offline.teacher(out, dataset), again, out / "offline" / "pendulum-mixed-unseen")
    claim(folder, [*(compose([f"experiment={name}"]) for name in PRESETS), *SWEEP])
    if sweep.exists():
        command("resume", sweep)
    else:
        command("-m", *SWEEP, f"dataset.source='{data}'", f"hydra.sweep.dir='{sweep}'")
    runs = sorted((file.parent for file in sweep.glob("*/summary.json")), key=lambda run: int(run.name))
    true = cached(folder / "true.json", lambda: [true_return(run) for run in runs])

    def ours() -> dict[str, Any]:
        """With its start-up, and with nothing compiled beforehand."""
        words = [
            sys.executable,
            "-m",
            "border_hydra",
            "estimate",
            *map(str, runs),
            f"--dataset={unseen}",
            "--weights=last",
            "--json",
        ]
        with tempfile.TemporaryDirectory() as cache:
            started = sum(os.times()[2:4])  # the children's CPU time
            printed = subprocess.check_output(words, env=environment(Path(cache)))
            return {"estimates": json.loads(printed), "seconds": sum(os.times()[2:4]) - started}

    def theirs(setup: str) -> Any:
        for run in runs:
            if not (exported := folder / "policies" / run.name).exists():
                command("export", run, "--weights", "last", "--format", "numpy", "--out", exported)
        exports, result = [folder / "policies" / run.name for run in runs], folder / f"fqe-{setup}.json"
        if not result.exists():
            run_peer("d3rlpy", unseen, result, setup, *exports, module="fqe_d3rlpy")
        return read_result(result)

    found = {
        "ours": cached(folder / "ours.json", ours),
        "d3rlpy, its defaults": theirs("defaults"),
        "d3rlpy, our settings": theirs("like-ours"),
    }
    return {name: each | {"true": true} for name, each in found.items()}


def cells(logs: Sequence[dict[str, Any]]) -> list[str]:
    """Ranks and regrets are among the policies that got an estimate."""
    true = np.array([log["true"] for log in logs])

    def column(key: str) -> np.ndarray:
        return np.array([[each.get(key) for each in log["estimates"]] for log in logs], float)

    def covering(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
        given = np.count_nonzero(~np.isnan(values + low))
        return f"{np.count_nonzero((low <= values) & (values <= high))} of {given}" if given else ""

    found, low, high = column("estimate"), column("ci_low"), column("ci_high")
    gains = true - np.array([[log.get("logged", np.nan)] for log in logs])
    ranks = [spearmanr(*pair, nan_policy="omit").statistic for pair in zip(true, found, strict=True)]
    picked = true[np.arange(len(true)), np.nan_to_num(found, nan=-np.inf).argmax(axis=1)]
    digits = 0 if np.ptp(true) > 100 else 2
    return [
        f"{number(true.min(), digits)} to {number(true.max(), digits)}",
        f"{np.count_nonzero(~np.isnan(found))} of {true.size}",
        number(np.nanmean(ranks), 3),
        f"{np.nanmean(np.abs(found - true)):.3g}",
        covering(true, low, high),
        "" if np.isnan(low).all() else f"{np.nanmedian(high - low):.3g}",
        covering(gains, column("difference_low"), column("difference_high")),
        f"{((true.max(axis=1) - picked) / np.ptp(true, axis=1)).mean():.1%}",
        f"{logs[0]['seconds']:.0f}" if "seconds" in logs[0] else "",
    ]


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        folder = out / "estimates" / name
        if name == "pendulum":
            rows += [[f"{name}, {whose}", *cells([each])] for whose, each in on_pendulum(out, folder).items()]
        else:
            rows.append([name, *cells(on_logs(folder, name))])
    header = ["task", "true values", "estimated", "Spearman", "mean error", "intervals that cover"]
    return table(
        [*header, "median width", "differences that cover", "first pick's regret", "CPU seconds"], rows
    )
