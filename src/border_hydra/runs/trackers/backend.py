"""Defines the interface that each tracking service implements."""

import re
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from border_hydra.config.run import LoggerConfig
from border_hydra.config.secrets import redact

if TYPE_CHECKING:
    from pytorch_lightning.loggers import Logger

DEFAULT_PROJECT = "border-hydra"
JOB_SCORE = "job_score"  # in the summary that a tracker gets: the final score, averaged over `n_seeds`
COMPLETE = ("finished", "stopped", "pruned")  # the statuses of a run that ended as it was meant to


def first_line(error: Exception) -> str:
    """Return the first line of the error's message, with secrets redacted."""
    return redact(str(error)).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def run_name(folder: Path, group: str | None) -> str:
    """Return the name that a tracker shows for a run: GROUP/FOLDER, or GROUP/JOB/seed-N for a job's seed."""
    folder = folder.resolve()
    if not group:
        return folder.name
    job = [folder.parent.name] if _is_seed(folder) and folder.parent.name != group else []
    return "/".join([group, *job, folder.name])


def _is_seed(folder: Path) -> bool:
    return re.fullmatch(r"seed-\d+", folder.name) is not None


@dataclass(frozen=True)
class TrackedRun:
    """What a backend needs to know about the run that it tracks."""

    config: LoggerConfig
    folder: Path  # absolute
    raw: dict[str, Any]
    name: str
    group: str | None
    state: dict[str, Any]  # what `Backend.state` gave before the resume; empty for a new run
    weight_files: Collection[str] = ()  # the names that a save of its weights can write
    job_type: str | None = None
    stop_request: threading.Event = field(default_factory=threading.Event)  # the service sets it

    @property
    def is_one_of_seeds(self) -> bool:
        """Whether the run is one seed of a job with `n_seeds`. A hint should then cover all the seeds."""
        return _is_seed(self.folder)


class Backend(Protocol):
    """Sends one run's records to one service. Any method may raise, since `Tracker` catches the error."""

    @property
    def logger(self) -> "Logger": ...

    @property
    def hint(self) -> str | None: ...

    def log(self, row: dict[str, float]) -> None: ...

    def log_video(self, path: Path, row: dict[str, float]) -> None: ...

    def state(self) -> dict[str, Any]: ...

    def summarize(self, summary: dict[str, Any]) -> None: ...

    def log_weights(self, folder: Path) -> None: ...

    def close(self, status: str) -> None: ...
