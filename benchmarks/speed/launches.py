"""How long a short run takes from launch to exit, eager and compiled."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.markdown import spread, table
from benchmarks.peers import ROOT
from benchmarks.speed.contender import environment, pin_to_cores
from benchmarks.speed.overrides import overrides
from benchmarks.speed.workloads import WORKLOADS

WORKLOAD, OPTS = "sac-small", 20
EAGER, WARM, COLD = "eager", "compiled, warm cache", "compiled, cold cache"


def time_launches(repeats: int, cold: bool, scratch: Path) -> str:
    """The cases take turns. Each round's cold launch fills the cache for its warm one."""
    seconds: dict[str, list[float]] = {EAGER: [], WARM: [], **({COLD: []} if cold else {})}
    if not cold:
        _launch(True, scratch, None)  # the usual cache may not have this run yet
    for repeat in range(repeats):
        print(f"launch to exit: round {repeat + 1} of {repeats}", file=sys.stderr)
        cache = Path(tempfile.mkdtemp(dir=scratch)) if cold else None
        if cold:
            seconds[COLD].append(_launch(True, scratch, cache))
        seconds[WARM].append(_launch(True, scratch, cache))
        seconds[EAGER].append(_launch(False, scratch, cache))
    return render(seconds)


def render(seconds: dict[str, list[float]]) -> str:
    eager = median(seconds[EAGER])
    rows = [[case, spread(own, 1), f"{median(own) / eager:.2f}"] for case, own in seconds.items()]
    title = f"Launch to exit of a {OPTS}-opt {WORKLOAD} run: median (least–most)"
    return f"{title}:\n\n{table(['way', 'seconds', 'over eager'], rows)}"


def _launch(compiled: bool, scratch: Path, cache: Path | None) -> float:
    command = [
        *(sys.executable, "-m", "border_hydra"),
        *overrides(WORKLOADS[WORKLOAD], OPTS, scratch),
        f"compile={compiled}",
        f"hydra.run.dir='{tempfile.mkdtemp(dir=scratch)}'",
    ]
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=ROOT, env=environment(cache), capture_output=True, text=True, preexec_fn=pin_to_cores
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started
