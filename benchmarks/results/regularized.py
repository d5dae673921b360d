"""TD3+BC, ReBRAC and CQL beside d3rlpy's with the same settings."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results import offline
from benchmarks.results.runs import train_and_score
from benchmarks.results.summary import Estimate

SEEDS = range(5)
ROWS = tuple(
    f"{agent}/{dataset}"
    for dataset in ("pendulum-noisy", "pendulum-mixed", "hopper-medium")
    for agent in ("td3_bc", "rebrac", "cql")
)


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for agent, _, name in (row.partition("/") for row in names):
        dataset, home = offline.DATASETS[name], out / "offline" / name
        data = offline.collect(offline.teacher(out, dataset), dataset, home)
        preset = f"{agent}_{name.partition('-')[0]}"
        overrides = [f"experiment={preset}", f"dataset.source='{data}'"]
        ours = Estimate.of(train_and_score(home / preset, overrides, len(SEEDS)))
        run = home / preset / "seed-0"
        theirs = Estimate.of(offline.peer_scores(data, run, home / "d3rlpy" / preset, SEEDS))
        rows.append([name, f"`{preset}`", str(ours), str(theirs), ours.beside(theirs)])
    return table(["dataset", "experiment", "ours: IQM (95% interval)", "d3rlpy", "our interval"], rows)
