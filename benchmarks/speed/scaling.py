"""What scaling the observations and rewards adds to a step."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.markdown import table
from benchmarks.speed.contender import launch
from benchmarks.speed.workloads import WORKLOADS

WORKLOAD, TURNS = "sac-small", 41
UNSCALED = ["env.normalize_obs=false", "env.normalize_reward=false"]


def time_scaling(ways: list[str], scratch: Path) -> str:
    """The two runs take turns, and each window is compared with its neighbour."""
    rows = []
    for way in ways:
        steps = WORKLOADS[WORKLOAD].window(way) // 4
        with ExitStack() as stack:
            runs = []
            for overrides in (UNSCALED, []):
                run, _ = stack.enter_context(launch(way, WORKLOAD, steps, TURNS, scratch, None, overrides))
                run.report()
                runs.append(run)
            seconds = np.array([[run.take_turn()[0] for run in runs] for _ in range(TURNS)])
        low, added, high = np.percentile(seconds[:, 1] / seconds[:, 0] - 1, [25, 50, 75])
        times = [f"{ms:.3f}" for ms in 1000 * np.median(seconds, axis=0) / steps]
        rows.append([way, *times, f"{added:.1%} ({low:.1%} to {high:.1%})"])
    return table(["way", "ms per step, unscaled", "scaled", "added: median (quartiles)"], rows)
