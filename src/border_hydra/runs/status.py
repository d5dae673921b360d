"""Works out how far a run has got, from its folder alone."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from border_hydra.config.run import TrainerConfig
from border_hydra.config.yaml_file import read_yaml
from border_hydra.errors import InputError
from border_hydra.runs.folder import RunFolder

_TAIL_BYTES = 2**14  # of metrics.jsonl, over which the rate is taken


@dataclass
class RunStatus:
    """A run's state and progress, as `border-hydra status` shows them."""

    run: Path
    status: str  # the summary's, or killed, queued, not started, refused or unreadable
    alive: bool | None = False  # whether a process is training it; None where that cannot be told
    started: str | None = None
    opt_steps: int = 0
    planned_opts: int | None = None
    opts_per_s: float | None = None
    score: float | None = None  # the latest evaluation's
    cause: str | None = None

    @property
    def progress(self) -> float | None:
        return min(self.opt_steps / self.planned_opts, 1.0) if self.planned_opts else None

    @property
    def seconds_left(self) -> float | None:
        if self.status != "running" or not self.opts_per_s or self.planned_opts is None:
            return None
        return max(self.planned_opts - self.opt_steps, 0) / self.opts_per_s


def read_status(path: Path) -> RunStatus:
    """Return the status of the run in this folder. A damaged folder gives the status "unreadable"."""
    try:
        return _read(RunFolder(path))
    except (InputError, OSError) as error:
        return RunStatus(path, "unreadable", None, cause=str(error))
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        return RunStatus(path, "unreadable", None, cause=f"its summary or config is damaged ({error})")


def iso_date(seconds: float) -> str:
    """Format a Unix time as an ISO date in the local time zone."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _read(folder: RunFolder) -> RunStatus:
    summary = folder.read_summary()
    alive: bool | None = False
    if summary.get("status", "running") == "running" and not (alive := folder.in_use()):
        summary = folder.read_summary()  # it may have ended just now
    status, opts = str(summary.get("status", "not started")), int(summary.get("opt_steps", 0))
    score = summary.get("score", summary.get("eval_return"))
    seconds = summary.get("timings", {}).get("wall_s")
    found = RunStatus(
        run=folder.path,
        status="killed" if status == "running" and alive is False else status,
        alive=alive,
        started=str(summary.get("started") or iso_date((folder.path / "config.yaml").stat().st_mtime)),
        opt_steps=opts,
        planned_opts=int(summary.get("planned_opts") or _planned_opts(folder, summary)),
        opts_per_s=opts / seconds if seconds and status != "running" else None,
        score=float(score) if score is not None and math.isfinite(score) else None,
        cause=summary.get("error") and str(summary["error"]),
    )
    if status == "running" and (points := list(_latest_records(folder.path))):
        (first, began), (last, ended) = points[0], points[-1]
        found.opt_steps = max(opts, last)
        if last > first and ended > began:
            found.opts_per_s = (last - first) / (ended - began)
    return found


def _planned_opts(folder: RunFolder, summary: dict[str, Any]) -> int:
    """Return the run's budget in opts, for a summary that does not have it."""
    # Parsing a config is slow, and a finished run has done just what it planned.
    if summary.get("status") == "finished" and not summary.get("stopped_early"):
        return int(summary.get("opt_steps", 0))
    given = read_yaml(folder.path / "config.yaml").get("trainer", {})
    trainer = TrainerConfig(**{name: value for name, value in given.items() if value is not None})
    by_steps = trainer.max_env_steps and trainer.opts_within(trainer.max_env_steps)
    return min(filter(None, (trainer.max_opts, by_steps)), default=0)


def _latest_records(path: Path) -> Iterator[tuple[int, float]]:
    """Yield the opts and the wall-clock seconds of the last rows of metrics.jsonl."""
    with suppress(OSError), open(path / "metrics.jsonl", "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        for line in file:
            with suppress(ValueError, KeyError, TypeError):  # cut by the seek, or being written
                record = json.loads(line)
                if record["opt_steps"]:  # the warm-up says nothing of the rate
                    yield int(record["opt_steps"]), float(record["time/wall_s"])
