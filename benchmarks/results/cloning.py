"""Flow cloning beside BC: on a task with two ways, and on Hopper's data, which has one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.markdown import table
from benchmarks.results import offline
from benchmarks.results.runs import train_and_score
from benchmarks.results.summary import Estimate, each
from benchmarks.results.tasks import Wall

WALL = ("env._target_=benchmarks.results.tasks.Wall", "network.units=[64,64]", "trainer.max_opts=3000")
RUNS = {
    "wall": [("agent=bc", *WALL), ("agent=flow_bc", *WALL), ("agent=flow_bc agent.chunk=2", *WALL)],
    "hopper-medium": [("experiment=bc_hopper",), ("experiment=flow_bc_hopper",)],
}
ROWS = tuple(RUNS)
SEEDS = 5


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        if name == "wall":
            (out / "cloning").mkdir(parents=True, exist_ok=True)
            np.savez(data := out / "cloning/wall.npz", **Wall.demonstrations(200))
        else:
            dataset = offline.DATASETS[name]
            data = offline.collect(offline.teacher(out, dataset), dataset, out / "offline" / name)
        for number, (shown, *others) in enumerate(RUNS[name]):
            given = [*shown.split(), *others, f"dataset.source='{data}'", "trainer.eval_interval=null"]
            scores, digits = (
                train_and_score(out / "cloning" / f"{name}-{number}", given, SEEDS),
                2 * (name == "wall"),
            )
            rows.append([name, f"`{shown}`", Estimate.of(scores).shown(digits), each(scores, digits)])
    return table(["data", "overrides", "IQM (95% interval)", "each seed, from 0"], rows)
