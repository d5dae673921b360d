"""The recipe for 100,000 env steps on two MuJoCo tasks, beside plain SAC, with the time that each takes."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.runs import env_steps_of, train_and_score
from benchmarks.results.summary import Estimate, each, verdict
from border_hydra.runs.folder import RunFolder

MARKS = {"hopper": 2300, "walker2d": 2500}
SEEDS = {"sac_efficient": 5, "sac_hopper_100k": 3}
FIRST_SEED = 5  # those before it had a part in choosing the recipe
ROWS = ("sac_efficient/hopper", "sac_efficient/walker2d", "sac_hopper_100k/walker2d")


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name, _, task in (row.partition("/") for row in names):
        folder = out / "efficient" / f"{name}-{task}"
        scores = train_and_score(folder, [f"experiment={name}", f"env={task}"], SEEDS[name], FIRST_SEED)
        estimate, first = Estimate.of(scores), folder / f"seed-{FIRST_SEED}"
        minutes = RunFolder(first).read_summary()["timings"]["wall_s"] / 60 / len(scores)  # of the whole pack
        mark = verdict(estimate, MARKS[task] if name == "sac_efficient" else None)
        rows.append(
            [
                task,
                f"`{name}`",
                f"{env_steps_of(first):,}",
                estimate.shown(0),
                mark,
                each(scores),
                f"{minutes:.1f}",
            ]
        )
    header = [
        "task",
        "experiment",
        "env steps",
        "IQM (95% interval)",
        "mark",
        f"each seed, from {FIRST_SEED}",
    ]
    return table([*header, "minutes a seed"], rows)
