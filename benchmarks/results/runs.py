"""Training and scoring with border-hydra and with a peer. Work that is on disk is not done again."""

import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import border_hydra
from benchmarks.peers import ENVIRONMENTS, ROOT, install
from benchmarks.results.protocol import final_episodes, mean_return, read_result, write_result
from benchmarks.speed.contender import environment
from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.config.run import RunConfig
from border_hydra.envs import build
from border_hydra.runs.folder import RunFolder


def command(*words: object) -> None:
    """Run a border-hydra command in this process."""
    if status := main([str(word) for word in words]):
        raise SystemExit(status)


def claim(folder: Path, settings: Any) -> None:
    """Note what the work in `folder` is made with, so that no table shows work made with anything else."""
    note = folder.with_name(f"{folder.name}.settings.json")
    if any(folder.glob("*")) and read_result(note) != settings:
        raise SystemExit(f"{folder} was made with unknown or other settings. Delete it, or change --out.")
    write_result(note, settings)


def train(folder: Path, overrides: Sequence[str]) -> None:
    """Start the run, or finish it."""
    claim(folder, compose(overrides))
    if RunFolder(folder).holds_run():
        command("resume", folder, "--trust")
    else:
        command(*overrides, "logger=none", "device=cpu", f"hydra.run.dir='{folder}'")


def train_and_score(folder: Path, overrides: Sequence[str], n_seeds: int, first: int = 0) -> list[float]:
    """The final policy's score for each seed. They train as one pack."""
    runs = [folder / f"seed-{seed}" for seed in range(first, first + n_seeds)]
    train(folder, [*overrides, f"seed={first}", f"n_seeds={n_seeds}"])
    return [score(run) for run in runs]


def score(run: Path, weights: Literal["last", "best"] = "last") -> float:
    if read_result(path := run / f"score-{weights}.json") is None:
        policy = border_hydra.load_policy(run, weights, trust=True)
        make_env = partial(build.make_env, policy.config.env)
        episodes, masked = final_episodes(policy.config.seed), policy.spaces.masks == "info"
        write_result(path, mean_return(make_env, policy.batch, episodes, policy.keep, masked))
    return read_result(path)


def config_of(run: Path) -> RunConfig:
    return resolve(RunFolder(run).read_config(trust=True), training=False)


def env_steps_of(run: Path) -> int:
    return RunFolder(run).read_summary()["env_steps"]


def run_peer(peer: str, *arguments: object, module: str | None = None) -> None:
    module = f"benchmarks.results.{module or f'train_{ENVIRONMENTS[peer]}'}"
    words = [str(word) for word in (install(peer), "-m", module, *arguments)]
    subprocess.run(words, cwd=ROOT, env=environment(None), check=True)
