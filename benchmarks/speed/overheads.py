"""What scaling and diagnostics, which are on by default, each add to a step."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.markdown import table
from benchmarks.speed.contender import launch

WORKLOAD, TURNS = "sac-small", 81
STEPS = 2000  # in a window, which so holds one record of diagnostics
WITHOUT = {
    "scaling": ["env.normalize_obs=false", "env.normalize_reward=false"],
    "diagnostics": ["trainer.diagnostics_interval=null"],
}


def time_overheads(ways: list[str], scratch: Path) -> str:
    """The runs take turns, and each window is compared with that of the default run in its turn."""
    rows = []
    for way in ways:
        with ExitStack() as stack:
            runs = []
            for overrides in ([], *WITHOUT.values()):
                run, _ = stack.enter_context(launch(way, WORKLOAD, STEPS, TURNS, scratch, None, overrides))
                run.report()
                runs.append(run)
            default, *others = np.array([[run.take_turn()[0] for run in runs] for _ in range(TURNS)]).T
        for part, without in zip(WITHOUT, others, strict=True):
            low, added, high = np.percentile(default / without - 1, [25, 50, 75])
            times = [f"{1000 * np.median(each) / STEPS:.3f}" for each in (without, default)]
            rows.append([way, part, *times, f"{added:.1%} ({low:.1%} to {high:.1%})"])
    return table(["way", "part", "ms per step without it", "with it", "added: median (quartiles)"], rows)
