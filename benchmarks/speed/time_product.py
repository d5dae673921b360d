"""Trains one workload through `border_hydra.train`. Started by the benchmark."""

import sys
from functools import wraps
from pathlib import Path
from typing import Any

import border_hydra
from benchmarks.speed.overrides import overrides
from benchmarks.speed.stopwatch import Stopwatch
from benchmarks.speed.workloads import PACK_SIZE, WORKLOADS
from border_hydra.training.callbacks.progress import Progress


def main(way: str, name: str, steps: str, windows: str, folder: str, *more: str) -> int:
    stopwatch, show_progress = Stopwatch(int(steps), int(windows)), Progress.on_opt_end

    @wraps(show_progress)
    def tick(*arguments: Any) -> None:
        show_progress(*arguments)
        stopwatch.tick()

    # A callback of our own would count as the user's, for which a run seeds generators and checks changes.
    Progress.on_opt_end = tick
    result = border_hydra.train(
        [
            *overrides(WORKLOADS[name], stopwatch.total, Path(folder).parent),
            f"compile={way != 'eager'}",
            f"n_seeds={PACK_SIZE if way == 'packed' else 1}",
            f"threads={2 if way == 'threads' else 1}",
            f"hydra.run.dir='{folder}'",
            *more,
        ]
    )
    return result.exit_status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
