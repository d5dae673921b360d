"""`border-hydra estimate` beside exact values, and on Pendulum beside true returns and d3rlpy's FQE."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

import border_hydra
from benchmarks.markdown import table
from benchmarks.results import offline, tabular
from benchmarks.results.protocol import read_result, write_result
from benchmarks.results.runs import claim, command, run_peer
from benchmarks.results.summary import number
from benchmarks.speed.contender import environment
from border_hydra.config.compose.composer import compose

ROWS = ("small-mdp", "icu-sepsis", "pendulum")
POLICIES, LOGS, GAMMA = 12, 5, 0.99
PRESETS = ("bc_pendulum", "iql_pendulum", "td3_bc_pendulum")
SWEEP = (
    *(f"experiment={','.join(PRESETS)}", "trainer.max_opts=150,400,1000,3000"),
    *("optimizer.lr=0.001,0.006", "logger=none", "device=cpu", "evaluation.episodes=0"),
)


def cached(path: Path, work: Callable[[], Any]) -> Any:
    if read_result(path) is None:
        write_result(path, work())
    return read_result(path)


def finite_task(folder: Path, name: str) -> tuple[tabular.Mdp, int]:
    """With the episodes of each log."""
    if name == "small-mdp":
        return tabular.small_mdp(), 1000
    if not any(folder.glob("*.whl")):
        download = ["pip", "download", "--quiet", "--no-deps", "--dest", str(folder), "icu-sepsis==2.0.1"]
        subprocess.run([sys.executable, "-m", *download], check=True)
    return tabular.sepsis(next(folder.glob("*.whl"))), 20_000


def on_logs(folder: Path, name: str) -> list[dict[str, Any]]:
    mdp, episodes = finite_task(folder, name)

    def one(seed: int) -> dict[str, Any]:
        exact, found = tabular.compare(mdp, POLICIES, episodes, seed)
        return {"true": exact, "estimates": [vars(each) for each in found]}

    return [cached(folder / f"log-{seed}.json", lambda seed=seed: one(seed)) for seed in range(LOGS)]  # type: ignore[misc]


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
            "--weights=last",
            "--json",
        ]
        with tempfile.TemporaryDirectory() as cache:
            started = time.perf_counter()
            printed = subprocess.check_output(words, env=environment(Path(cache)))
            return {"estimates": json.loads(printed), "seconds": time.perf_counter() - started}

    def theirs(setup: str) -> Any:
        for run in runs:
            if not (exported := folder / "policies" / run.name).exists():
                command("export", run, "--weights", "last", "--format", "numpy", "--out", exported)
        exports, result = [folder / "policies" / run.name for run in runs], folder / f"fqe-{setup}.json"
        if not result.exists():
            run_peer("d3rlpy", data, result, setup, *exports, module="fqe_d3rlpy")
        return read_result(result)

    found = {
        "ours": cached(folder / "ours.json", ours),
        "d3rlpy, our settings": theirs("like-ours"),
        "d3rlpy, its defaults": theirs("defaults"),
    }
    return {name: each | {"true": true} for name, each in found.items()}


def cells(logs: Sequence[dict[str, Any]]) -> list[str]:
    true = np.array([log["true"] for log in logs])

    def column(key: str) -> np.ndarray:
        return np.array([[each.get(key, np.nan) for each in log["estimates"]] for log in logs])

    found, low, high = column("estimate"), column("ci_low"), column("ci_high")
    ranks = [spearmanr(*pair).statistic for pair in zip(true, found, strict=True)]
    regret = (true.max(axis=1) - true[np.arange(len(true)), found.argmax(axis=1)]) / np.ptp(true, axis=1)
    digits = 0 if np.ptp(true) > 100 else 2
    return [
        f"{number(true.min(), digits)} to {number(true.max(), digits)}",
        ", ".join(number(each, 2) for each in ranks),
        f"{np.abs(found - true).mean():.3g}",
        "" if np.isnan(low).all() else f"{np.count_nonzero((low <= true) & (true <= high))} of {true.size}",
        f"{regret.mean():.1%}",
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
    header = ["task", "true values", "Spearman, each log", "mean error", "intervals that cover"]
    return table([*header, "first pick's regret", "seconds"], rows)
