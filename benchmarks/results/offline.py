"""BC, AWAC and IQL on collected datasets, beside d3rlpy on the Pendulum ones."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import minari

from benchmarks.markdown import table
from benchmarks.results.online import preset_scores
from benchmarks.results.protocol import read_result
from benchmarks.results.runs import command, config_of, run_peer, train, train_and_score
from benchmarks.results.summary import Estimate, number
from border_hydra.runs.folder import RunFolder

SEEDS = range(3)
PRESETS = {
    "pendulum": ("bc_pendulum", "awac_pendulum_offline", "iql_pendulum"),
    "hopper": ("bc_hopper", "awac_hopper", "iql_hopper"),
}
STEPS = {"pendulum": 20_000, "hopper": 50_000}
# Seed 0 of these, stopped where its return is about halfway from a random policy's to its final one.
MEDIUM = {
    "pendulum": ["experiment=sac_pendulum", "trainer.max_opts=550"],
    "hopper": ["experiment=sac_hopper_100k", "trainer.max_opts=24000", "n_seeds=3"],
}
ROWS = ("pendulum-expert", "pendulum-medium", "pendulum-mixed", "hopper-medium")


def teacher(out: Path, task: str, quality: str) -> Path:
    if quality != "medium":
        return preset_scores(out, "sac_pendulum")[1]
    folder = out / "teachers" / task
    train(folder, MEDIUM[task])
    return folder / "seed-0" if (folder / "seed-0").exists() else folder


def dataset(out: Path, name: str) -> Path:
    folder, (task, quality) = out / "data" / name, name.split("-")
    if not (folder / "data").exists():
        amount = "--steps", STEPS[task], "--random-share", 0.5 if quality == "mixed" else 0
        command("collect", teacher(out, task, quality), "--out", folder, "--weights", "last", *amount)
    return folder


def peer_scores(data: Path, run: Path, folder: Path) -> list[float]:
    """d3rlpy with the settings that `run` had."""
    paths = [folder / f"seed-{seed}.json" for seed in SEEDS]
    if missing := [seed for seed in SEEDS if not paths[seed].exists()]:
        config, raw = config_of(run), RunFolder(run).read_config(trust=True)
        settings = {name: raw["agent"].get(name) for name in ("batch_size", "gamma", "inv_lambda", "tau_iql")}
        settings |= {
            "agent": config.agent.kind,
            "env": config.env.id,
            "updates": config.trainer.max_opts,
            "units": raw["network"]["units"],
            "lr": raw["optimizer"]["lr"],
            "tau": raw.get("critic", {}).get("tau"),
            "reward_scale": config.dataset.reward_scale,
        }
        run_peer("d3rlpy", data, json.dumps(settings), folder, *missing)
    return [read_result(path) for path in paths]


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        data, task = dataset(out, name), name.partition("-")[0]
        level = fmean(episode.rewards.sum() for episode in minari.MinariDataset(data / "data"))
        for preset in PRESETS[task]:
            folder = out / "offline" / name / preset
            overrides = [f"experiment={preset}", f"dataset.source='{data}'"]
            ours, run = Estimate.of(train_and_score(folder, overrides, len(SEEDS))), folder / "seed-0"
            row = [name, number(level, 0), f"`{preset}`", f"{config_of(run).trainer.max_opts:,}", str(ours)]
            if task == "pendulum":
                theirs = Estimate.of(peer_scores(data, run, out / "d3rlpy" / name / preset))
                row += [str(theirs), ours.beside(theirs)]
            rows.append([*row, "", ""][:7])
    header = ["dataset", "its return", "experiment", "updates", "ours: IQM (95% interval)", "d3rlpy"]
    return table([*header, "our interval"], rows)
