"""How long a large sweep takes to start its first job."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.peers import ROOT
from benchmarks.speed.contender import environment, pin_to_cores
from benchmarks.speed.overrides import overrides
from benchmarks.speed.workloads import WORKLOADS

JOBS = 1000
GRIDS = {
    "1,000 seeds": ["seed=range(1000)"],
    "10 rates × 2 batch sizes × 50 seeds": [
        f"optimizer.lr={','.join(f'{n}e-4' for n in range(1, 11))}",
        "agent.batch_size=128,256",
        "seed=range(50)",
    ],
}


def time_first_jobs(scratch: Path) -> str:
    rows = []
    for name, grid in GRIDS.items():
        print(f"first job: {name}", file=sys.stderr)
        rows.append([name, f"{seconds_to_first_job(grid, Path(tempfile.mkdtemp(dir=scratch))):.1f}"])
    title = f"Launch to the start of the first job, in a sweep of {JOBS:,} sac-small jobs"
    return f"{title}:\n\n{table(['jobs', 'seconds'], rows)}"


def seconds_to_first_job(grid: list[str], folder: Path) -> float:
    """Launch a sweep into `folder`, and stop it once job 0 has a run folder.

    The job writes its config.yaml itself, so imports that a sweep puts off until then are counted.
    """
    swept = {word.partition("=")[0] for word in grid}
    fixed = overrides(WORKLOADS["sac-small"], 20_000, folder)
    command = [
        *(sys.executable, "-m", "border_hydra", "-m"),
        *(word for word in fixed if word.partition("=")[0] not in swept),
        *grid,
        "compile=false",  # or the stop would wait for the compiler
        f"hydra.sweep.dir='{folder}'",
    ]
    log, sign = folder.with_suffix(".log"), folder / "0" / "config.yaml"
    started = time.perf_counter()
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=ROOT, env=environment(None), stdout=output, stderr=output, preexec_fn=pin_to_cores
        ) as process,
    ):
        try:
            while process.poll() is None and not sign.exists():
                time.sleep(0.02)
            seconds = time.perf_counter() - started
        finally:
            process.terminate()
    if process.returncode != 128 + signal.SIGTERM:
        raise SystemExit(f"{command} ended with status {process.returncode}:\n{log.read_text()[-3000:]}")
    return seconds
