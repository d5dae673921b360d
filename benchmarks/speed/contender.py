"""One library training one workload, in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.peers import ENVIRONMENTS, ROOT, install
from benchmarks.speed.stopwatch import MARK
from benchmarks.speed.workloads import WAYS

CACHING = ("compiled", "packed", "rltools")  # they keep what they compile for the next launch


@dataclass
class Figures:
    start_s: float = 0.0  # from launching the process to its first update
    cold_start_s: float | None = None
    peak_mb: float = 0.0
    step_ms: list[float] = field(default_factory=list)  # per window, for one run


def environment(cache: Path | None) -> dict[str, str]:
    """One thread for every library. With `cache`, compilers keep everything there."""
    env = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    env |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}
    if cache:
        programs = cache / "border-hydra"
        programs.mkdir(parents=True, exist_ok=True)
        env["BORDER_HYDRA_CACHE_DIR"] = str(programs)
        # Inductor's precompiled headers go by TMPDIR, whatever its cache is set to. So do RLtools' builds.
        env |= {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TMPDIR": str(cache)}
    return env


class Contender:
    def __init__(self, process: "subprocess.Popen[str]", log: Path) -> None:
        self._process = process
        self._log = log

    def report(self) -> tuple[float, float]:
        """Wait for the stopwatch's next seconds and peak megabytes."""
        assert self._process.stdout
        for line in self._process.stdout:
            if line.startswith(MARK):
                seconds, peak = line.split()[1:]
                return float(seconds), float(peak)
        raise SystemExit(f"{self._process.args!r} ended early:\n{self._log.read_text()[-3000:]}")

    def take_turn(self) -> tuple[float, float]:
        print(file=self._process.stdin, flush=True)
        return self.report()


@contextmanager
def launch(
    name: str,
    workload: str,
    steps: int,
    windows: int,
    scratch: Path,
    cache: Path | None,
    overrides: list[str],
) -> Iterator[tuple[Contender, float]]:
    """A contender that has made its first update, and the seconds that took."""
    python = install(name) if name in ENVIRONMENTS else sys.executable
    module = "product" if name in WAYS else "mm" if name == "products" else ENVIRONMENTS[name]
    folder = Path(tempfile.mkdtemp(dir=scratch))
    log = folder.with_suffix(".log")
    command = [python, "-m", f"benchmarks.speed.time_{module}", name, workload, steps, windows, folder]
    command += overrides if name in WAYS else []
    started = time.perf_counter()
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            [str(word) for word in command],
            cwd=ROOT,
            env=environment(cache),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            preexec_fn=partial(pin_to_cores, 2 if name == "threads" else 1),
        ) as process,
    ):
        contender = Contender(process, log)
        contender.report()
        yield contender, time.perf_counter() - started
        process.communicate()
    if process.returncode:
        raise SystemExit(f"{name} failed on {workload}:\n{log.read_text()[-3000:]}")


def pin_to_cores(count: int = 1) -> None:
    """JAX has no switch that limits all of its threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])
