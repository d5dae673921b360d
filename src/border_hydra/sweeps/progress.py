"""Shows a running sweep's progress. It reads the sweep folder, so it works with every launcher."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from border_hydra.console import log
from border_hydra.readable import show_number
from border_hydra.runs.status import RunStatus
from border_hydra.sweeps.folder import Manifest, SweepFolder
from border_hydra.sweeps.status import describe_counts, job_status, read_job_runs, share_done

BAR_SECONDS, LINE_SECONDS = 1.0, 10.0
_SHARE_OF_A_CORE = 0.02  # the most that reading the jobs' folders may use


class ProgressDisplay:
    """Draws a bar on a terminal, or logs a line now and then anywhere else, from a thread of its own."""

    def __init__(self, folder: SweepFolder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._ended: dict[int, list[RunStatus]] = {}  # by job number; these need not be read again
        self._first: tuple[float, float] | None = None  # the time and the share done, once jobs were training
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="sweep-display", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        if not sys.stderr.isatty():
            self._repeat(LINE_SECONDS, lambda share, text: log.info("Sweep %.0f%%: %s", 100 * share, text))
            return
        form = "Sweep {percentage:3.0f}%|{bar}| {desc}"
        bar: Any
        with tqdm(total=1.0, bar_format=form, dynamic_ncols=True, leave=False) as bar:

            def draw(share: float, text: str) -> None:
                bar.n = share
                bar.set_description_str(text)

            self._repeat(BAR_SECONDS, draw)

    def _repeat(self, seconds: float, show: Callable[[float, str], None]) -> None:
        pause = seconds
        while not self._done.wait(pause):
            began = time.thread_time()
            show(*self._read_progress())
            pause = max(seconds, (time.thread_time() - began) / _SHARE_OF_A_CORE)

    def _read_progress(self) -> tuple[float, str]:
        """Return the share of the sweep that is done, and the text to show beside it."""
        jobs, undrawn, amended = [], self._manifest.undrawn, bool(self._manifest.amendments)
        for job in self._manifest.jobs:
            if not (reported := self._folder.has_outcome(job)):  # a resume with overrides clears them
                self._ended.pop(job.number, None)
            runs = self._ended.get(job.number) or read_job_runs(self._folder, job, True, amended)
            jobs.append(runs)
            if reported and job_status(runs) in ("finished", "pruned"):
                self._ended[job.number] = runs
        share, text = share_done(jobs, undrawn), describe_counts(jobs, undrawn, True)
        running, now = [run for runs in jobs for run in runs if run.status == "running"], time.monotonic()
        if scores := [run.score for run in running if run.score is not None]:
            ends = dict.fromkeys(show_number(end(scores), 4) for end in (min, max))
            text += f"; latest score {' to '.join(ends)}"
        if self._first is None and running:
            self._first = now, share
        if self._first and share > self._first[1]:
            left = (now - self._first[0]) * (1 - share) / (share - self._first[1])
            text += f"; {tqdm.format_interval(left)} left"
        return share, text
