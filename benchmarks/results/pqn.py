"""PQN's presets over seeds, and DQN beside it on MinAtar, with the CPU time that each takes."""

import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.protocol import read_result, write_result
from benchmarks.results.runs import env_steps_of, score, train
from benchmarks.results.summary import Estimate, each, verdict
from border_hydra.runs.folder import RunFolder

MARKS = {"pqn_cartpole": 490, "pqn_minatar": None, "dqn_minatar": None}
ROWS = tuple(MARKS)
SEEDS = 5


def cpu_seconds(run: Path, overrides: Sequence[str]) -> float | None:
    """Train the run, and return the time that took. None: it was begun before, so that is not known."""
    fresh, start = not RunFolder(run).holds_run(), time.process_time()
    train(run, overrides)
    if fresh:
        write_result(run / "cpu_seconds.json", time.process_time() - start)
    return read_result(run / "cpu_seconds.json")


def page(out: Path, names: Sequence[str]) -> str:
    runs = {name: [out / "pqn" / name / f"seed-{seed}" for seed in range(SEEDS)] for name in names}
    seconds: dict[str, list[float | None]] = {name: [] for name in names}
    for seed in range(SEEDS):  # in turn, so that a busy spell slows all alike
        for name in names:
            given = [f"experiment={name}", f"seed={seed}", "compile=true", "trainer.eval_interval=null"]
            seconds[name].append(cpu_seconds(runs[name][seed], given))
    rows = []
    for name in names:
        scores, known = [score(run) for run in runs[name]], [s for s in seconds[name] if s is not None]
        estimate, spent = Estimate.of(scores), f"{sum(known) / len(known):.0f}" if known else ""
        cells = [str(estimate), verdict(estimate.value, MARKS[name]), each(scores, 0 if MARKS[name] else 1)]
        rows.append([f"`{name}`", f"{env_steps_of(runs[name][0]):,}", spent, *cells])
    header = ["experiment", "env steps", "CPU seconds a seed", "IQM (95% interval)", "mark"]
    return table([*header, "each seed, from 0"], rows)
