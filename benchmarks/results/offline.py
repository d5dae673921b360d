"""BC, AWAC, IQL and discrete CQL on collected datasets, beside d3rlpy on the Pendulum ones."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import minari

from benchmarks.markdown import table
from benchmarks.results.protocol import read_result
from benchmarks.results.runs import claim, command, config_of, run_peer, train, train_and_score
from benchmarks.results.summary import Estimate, number
from border_hydra.runs.folder import RunFolder

SEEDS = range(3)
# The teachers are fixed here, so that the datasets outlast a change of the defaults.
UNSCALED = ("env.normalize_obs=false", "env.normalize_reward=false")
PLAIN_SAC = (*UNSCALED, "agent.ent_coef_mode.initial=1")
# d3rlpy has no scaling like ours. It gets rewards × 0.1, and the temperatures that suit those.
PEERS_UNITS = {"reward_scale": 0.1, "inv_lambda": 3.0, "critic_beta": 0.01, "conservative_weight": 5.0}
PEERS_EXCEPTIONS = {
    "awac_pendulum_offline": {"reward_scale": 1.0, "inv_lambda": 0.3},  # or its entropy bonus would dominate
    "rebrac_hopper": {"critic_beta": 0.1},
    "cql_pendulum": {"conservative_weight": 0.1},
}


class Task(NamedTuple):
    presets: tuple[str, ...]
    steps: int
    expert: tuple[str, ...]  # the teacher's overrides
    medium: tuple[str, ...]  # overrides with which it ends about halfway from a random policy to a good one


PENDULUM = Task(
    ("bc_pendulum", "awac_pendulum_offline", "iql_pendulum"),
    20_000,
    ("experiment=sac_pendulum", *PLAIN_SAC, "optimizer.schedule_opts=9000", "optimizer.final_lr_scale=0.1"),
    ("trainer.max_opts=550",),
)
HOPPER = Task(
    ("bc_hopper", "awac_hopper", "iql_hopper"),
    50_000,
    ("experiment=sac_hopper_100k", *PLAIN_SAC, "optimizer.schedule=constant"),
    ("trainer.max_opts=24000", "n_seeds=3", "agent.gamma=0.99", "critic.tau=0.01", "buffer.n_step=4"),
)
CARTPOLE = Task(("bc_cartpole", "cql_cartpole"), 20_000, ("experiment=dqn_cartpole", *UNSCALED), ())


class Dataset(NamedTuple):
    task: Task
    medium: bool
    options: tuple[str, ...] = ()  # of `collect`


DATASETS = {
    "pendulum-expert": Dataset(PENDULUM, medium=False),
    "pendulum-medium": Dataset(PENDULUM, medium=True),
    "pendulum-noisy": Dataset(PENDULUM, medium=False, options=("--epsilon=0.5",)),
    "pendulum-mixed": Dataset(PENDULUM, medium=False, options=("--random-share=0.5",)),
    "hopper-medium": Dataset(HOPPER, medium=True, options=("--weights=best",)),
    "cartpole-random": Dataset(CARTPOLE, medium=False, options=("--random-share=0.9",)),
}
ROWS = tuple(DATASETS)


def teacher(out: Path, dataset: Dataset) -> Path:
    task = dataset.task
    folder = (
        out / "teachers" / f"{task.presets[0].partition('_')[2]}-{'medium' if dataset.medium else 'expert'}"
    )
    train(folder, [*task.expert, *(task.medium if dataset.medium else ())])
    # How far one seed gets in so few steps depends on the processor's rounding.
    seeds = sorted(folder.glob("seed-*"))
    return max(seeds, key=lambda run: RunFolder(run).read_summary()["best_eval_return"], default=folder)


def collect(run: Path, dataset: Dataset, row: Path) -> Path:
    """The row's folder holds the dataset and all that is trained on it, so they are deleted together."""
    options, data = ["--weights=last", f"--steps={dataset.task.steps}", *dataset.options], row / "dataset"
    claim(row, [RunFolder(run).read_config(trust=True), options])
    if not (data / "data").exists():
        command("collect", run, "--out", data, *options)
    return data


def peer_scores(data: Path, run: Path, folder: Path, seeds: range = SEEDS) -> list[float]:
    """d3rlpy with `run`'s settings, for as many updates."""
    config, raw = config_of(run), RunFolder(run).read_config(trust=True)
    settings = {"agent": config.agent.kind, "env": config.env.id, "updates": config.trainer.max_opts}
    settings["ours"] = raw["agent"] | {
        "units": raw["network"]["units"],
        "layer_norm": raw["network"].get("layer_norm", False),
        "lr": raw["optimizer"]["lr"],
        "tau": raw.get("critic", {}).get("tau"),
        **PEERS_UNITS,
        **PEERS_EXCEPTIONS.get(run.parent.name, {}),
    }
    claim(folder, settings)
    paths = [folder / f"seed-{seed}.json" for seed in seeds]
    if missing := [seed for seed in seeds if not paths[seed].exists()]:
        run_peer("d3rlpy", data, json.dumps(settings), folder, *missing)
    return [read_result(path) for path in paths]


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        dataset, home = DATASETS[name], out / "offline" / name
        data = collect(teacher(out, dataset), dataset, home)
        level = fmean(episode.rewards.sum() for episode in minari.MinariDataset(data / "data"))
        for preset in dataset.task.presets:
            folder = home / preset
            overrides = [f"experiment={preset}", f"dataset.source='{data}'"]
            ours, run = Estimate.of(train_and_score(folder, overrides, len(SEEDS))), folder / "seed-0"
            row = [name, number(level, 0), f"`{preset}`", f"{config_of(run).trainer.max_opts:,}", str(ours)]
            if dataset.task is PENDULUM:
                theirs = Estimate.of(peer_scores(data, run, home / "d3rlpy" / preset))
                row += [str(theirs), ours.beside(theirs)]
            rows.append([*row, "", ""][:7])
    header = ["dataset", "its return", "experiment", "updates", "ours: IQM (95% interval)", "d3rlpy"]
    return table([*header, "our interval"], rows)
