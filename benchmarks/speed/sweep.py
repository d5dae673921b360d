"""A whole sweep of sac-small, start to finish on two cores, against Stable-Baselines3 in two processes."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.peers import ROOT, install
from benchmarks.speed.contender import environment
from benchmarks.speed.overrides import overrides
from benchmarks.speed.workloads import PACK_SIZE, WORKLOADS


def time_sweep(steps: int, scratch: Path) -> str:
    ours = [
        *(sys.executable, "-m", "border_hydra", "-m", "hydra/launcher=packed", "hydra.launcher.n_jobs=2"),
        *overrides(WORKLOADS["sac-small"], steps, scratch),
        f"seed=range({PACK_SIZE})",
        f"hydra.sweep.dir='{scratch / 'sweep'}'",
    ]
    sb3 = [str(install("sb3")), "-m", "benchmarks.speed.time_sb3", "sweep", "sac-small", str(steps)]
    halves = [[*sb3, *map(str, range(first, PACK_SIZE, 2))] for first in (0, 1)]
    packed, peer = _seconds([ours], scratch / "sweep-cache"), _seconds(halves, None)
    return (
        f"A sweep of {PACK_SIZE} sac-small jobs of {steps:,} updates took {packed:.0f} s from a cold cache. "
        f"SB3 in two processes took {peer:.0f} s, {peer / packed:.1f} times as long."
    )


def _seconds(commands: list[list[str]], cache: Path | None) -> float:
    started = time.perf_counter()
    processes = [subprocess.Popen(c, cwd=ROOT, env=environment(cache), stdout=sys.stderr) for c in commands]
    if any([process.wait() for process in processes]):
        raise SystemExit(f"{commands[0]} failed.")
    return time.perf_counter() - started
