"""The clock inside a contender's process. It trains one window at a time, when it is given its turn."""

import resource
import sys
import time

MARK = "stopwatch:"


class Stopwatch:
    """Reports, in order: its first step, the end of settling, and each window's seconds."""

    def __init__(self, steps: int, windows: int) -> None:
        self._steps = steps
        self._windows = windows
        self._ticks = 0
        self._started = 0.0
        # An untimed window comes first, for caches and lazily compiled code.
        self.total = 1 + (steps * (windows + 1) if windows else 0)

    def tick(self) -> None:
        """Call once for every update."""
        window, rest = divmod(self._ticks, self._steps)
        self._ticks += 1
        if rest or self._ticks > self.total:
            return
        seconds = time.perf_counter() - self._started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"\n{MARK} {seconds} {peak / (2**20 if sys.platform == 'darwin' else 2**10)}", flush=True)
        if window and not sys.stdin.readline() and window <= self._windows:
            raise SystemExit("The benchmark has stopped.")
        self._started = time.perf_counter()
