"""The online presets, over seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.protocol import MARKS
from benchmarks.results.runs import env_steps_of, train_and_score
from benchmarks.results.summary import Estimate, each, verdict
from border_hydra.config.compose.composer import compose

SEEDS = {
    "dqn_cartpole": 10,
    "dqn_acrobot": 10,
    "dqn_mountaincar": 10,
    "dqn_lunarlander": 10,
    "iqn_cartpole": 10,
    "sac_pendulum": 10,
    "awac_pendulum": 10,
    "sac_hopper_100k": 3,
}
ROWS = tuple(SEEDS)


def preset_scores(out: Path, name: str) -> tuple[list[float], Path]:
    """Each seed's score, and the first seed's run."""
    folder = out / "online" / name
    return train_and_score(folder, [f"experiment={name}"], SEEDS[name]), folder / "seed-0"


def page(out: Path, names: Sequence[str]) -> str:
    marks = {name: MARKS.get(compose([f"experiment={name}"])["env"]["id"]) for name in names}
    return preset_table(out / "online", {name: (SEEDS[name], marks[name]) for name in names})


def preset_table(folder: Path, seeds_and_marks: Mapping[str, tuple[int, float | None]]) -> str:
    rows = []
    for name, (n_seeds, mark) in seeds_and_marks.items():
        scores = train_and_score(folder / name, [f"experiment={name}"], n_seeds)
        estimate = Estimate.of(scores)
        steps = env_steps_of(folder / name / "seed-0")
        rows.append([f"`{name}`", f"{steps:,}", str(estimate), verdict(estimate.value, mark), each(scores)])
    return table(["experiment", "env steps", "IQM (95% interval)", "mark", "each seed, from 0"], rows)
