"""The online presets, over seeds."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.protocol import MARKS
from benchmarks.results.runs import config_of, env_steps_of, train_and_score
from benchmarks.results.summary import Estimate, each, number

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
    rows = []
    for name in names:
        scores, run = preset_scores(out, name)
        estimate, mark = Estimate.of(scores), MARKS.get(config_of(run).env.id)
        verdict = (
            "" if mark is None else f"{number(mark, 0)}, {'met' if estimate.value >= mark else '**missed**'}"
        )
        rows.append([f"`{name}`", f"{env_steps_of(run):,}", str(estimate), verdict, each(scores)])
    return table(["experiment", "env steps", "IQM (95% interval)", "mark", "each seed, from 0"], rows)
