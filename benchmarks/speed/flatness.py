"""Whether a step costs the same, in time and memory, in a run that is ten times longer."""

from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.markdown import table
from benchmarks.speed.contender import launch

WORKLOAD, WINDOW, WINDOWS = "sac-small", 250, 9


def time_flatness(ways: list[str], scratch: Path) -> str:
    """The longer run gets a head start, and then the two take turns until both end."""
    short = WINDOWS + 1  # with the untimed one
    header = ["way", f"ms per step, {short * WINDOW:,} steps", f"{10 * short * WINDOW:,} steps"]
    rows = []
    for way in ways:
        with launch(way, WORKLOAD, WINDOW, 0, scratch, None, []):
            pass  # fills the compile cache, or compiling would set the first run's peak
        with ExitStack() as stack:
            runs = []
            for windows in (10 * short - 1, WINDOWS):
                run, _ = stack.enter_context(launch(way, WORKLOAD, WINDOW, windows, scratch, None, []))
                run.report()
                for _ in range(windows - WINDOWS):
                    run.take_turn()
                runs.insert(0, run)
            turns = [[run.take_turn() for run in runs] for _ in range(WINDOWS)]
        times = [f"{1000 * median(turn[i][0] for turn in turns) / WINDOW:.2f}" for i in (0, 1)]
        rows.append([way, *times, *(f"{peak:.0f}" for _, peak in turns[-1])])
    return table([*header, "peak MB, shorter", "longer"], rows)
