"""The recipe for 100,000 env steps, on the three tasks that it was tuned on and on three that it was not."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.markdown import table
from benchmarks.results.runs import config_of, env_steps_of, train_and_score
from benchmarks.results.summary import Estimate, each, number, verdict
from border_hydra.runs.folder import RunFolder

FIRST_SEED = 15  # earlier ones had a part in choosing a recipe
# The papers repeat each action of DeepMind Control twice, and count both steps.
REPEATED = ("env.action_repeat=2", "trainer.max_opts=46000")


class Task(NamedTuple):
    env_id: str
    n_seeds: int
    mark: int | None = None  # for the mean, which the papers give
    overrides: tuple[str, ...] = ()


TASKS = {
    "hopper": Task("Hopper-v5", 5, 2800),
    "walker2d": Task("Walker2d-v5", 5, 3900),
    "halfcheetah": Task("HalfCheetah-v5", 5, 8000),
    "humanoid": Task("Humanoid-v5", 3),
    "cheetah-run": Task("dm_control/cheetah-run-v0", 3, overrides=REPEATED),
    "walker-run": Task("dm_control/walker-run-v0", 3, overrides=REPEATED),
}
ROWS = tuple(TASKS)


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        task, folder = TASKS[name], out / "efficient" / name
        overrides = ["experiment=sac_efficient", f"env.id={task.env_id}", *task.overrides]
        scores = train_and_score(folder, overrides, task.n_seeds, FIRST_SEED)
        first = folder / f"seed-{FIRST_SEED}"
        steps, mean = env_steps_of(first) * config_of(first).env.action_repeat, fmean(scores)
        mark = verdict(mean, task.mark)
        minutes = RunFolder(first).read_summary()["timings"]["wall_s"] / 60 / len(scores)  # of the whole pack
        figures = [number(mean, 0), mark, Estimate.of(scores).shown(0), each(scores), f"{minutes:.1f}"]
        rows.append([task.env_id, f"{steps:,}", *figures])
    header = ["task", "steps", "mean", "mark", "IQM (95% interval)", f"each seed, from {FIRST_SEED}"]
    return table([*header, "minutes a seed"], rows)
