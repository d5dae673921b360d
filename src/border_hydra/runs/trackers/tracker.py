"""Holds the tracker that training logs to. Whatever goes wrong in a service, the run goes on."""

import functools
import time
from collections import deque
from collections.abc import Callable, Collection
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from border_hydra.config.run import LoggerConfig
from border_hydra.console import log
from border_hydra.errors import InputError, missing_extra
from border_hydra.runs.trackers.backend import Backend, TrackedRun, first_line
from border_hydra.runs.trackers.wandb_limits import within_limits

if TYPE_CHECKING:
    from pytorch_lightning.loggers import Logger


EXTRA_MODULES = {"tensorboard": ("tensorboard",), "mlflow": ("mlflow", "sqlalchemy", "alembic")}
# A server that is down makes every call wait for its timeout, so calls pause after a failure, for twice as
# long each time and for at least ten times what the failure took.
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0  # seconds
TRIES = 3  # failures in a row, after which the record itself may be the cause


class Tracker:
    """Sends one run's records to its service, and retries those that fail.

    No method raises, and only the first failure is reported.
    """

    def __init__(self, run: TrackedRun) -> None:
        self._run = run
        self._backend: Backend | None = None
        self._unsent: deque[Callable[[Backend], None]] = deque()
        self._warned = False
        self._failures = 0  # in a row
        self._paused_until = 0.0
        self._closed = not _is_on(run.config)
        self._send()

    @property
    def lightning_logger(self) -> "Logger | None":
        return self._backend.logger if self._backend else None

    @property
    def hint(self) -> str | None:
        """Says where to see the curves, and any model that was stored."""
        return self._backend.hint if self._backend else None

    @property
    def stop_requested(self) -> bool:
        """Whether someone has pressed the service's Stop button for this run."""
        return self._run.stop_request.is_set()

    def log(self, row: dict[str, float]) -> None:
        """Send one row of metrics.jsonl."""
        self._send(lambda backend: backend.log(row))

    def log_video(self, path: Path, row: dict[str, float]) -> None:
        """Send an mp4 file, placed at the row's `opt_steps` and `env_steps`."""
        self._send(lambda backend: backend.log_video(path, row))

    def state(self) -> dict[str, Any]:
        """Return what `make_tracker` needs to go on with the same curves after a resume."""
        if self._backend is None:
            return self._run.state
        return {"kind": self._run.config.kind, **self._backend.state()}

    def finish(self, summary: dict[str, Any], status: str, best_dir: Path | None) -> None:
        """Send the missed records, the summary and, with `log_model`, the best weights, then end the run."""
        if self._closed:
            return
        self._paused_until, self._failures = 0.0, TRIES
        self._send()
        self._closed = True
        if self._unsent:
            kind = self._run.config.kind
            log.warning("logger=%s lacks %d records, which are in metrics.jsonl.", kind, len(self._unsent))
        if backend := self._backend:
            self._attempt("log the summary", lambda: backend.summarize({**summary, "status": status}))
            if self._run.config.log_model and best_dir is not None and best_dir.is_dir():
                self._attempt("log the best weights", lambda: backend.log_weights(best_dir))
            self._attempt("finish", lambda: backend.close(status))

    def _send(self, *calls: Callable[[Backend], None]) -> None:
        """Make these calls after those that the service has missed, unless calls are paused."""
        if self._closed:
            return
        self._unsent.extend(calls)
        if time.monotonic() < self._paused_until:
            return
        if self._backend is None and not self._attempt("start", self._start):
            return
        while self._unsent:
            if self._send_one(0):
                continue
            # If the service takes the next record and still refuses this one, it never will.
            if self._failures <= TRIES or len(self._unsent) < 2 or not self._send_one(1):
                return
            if not self._send_one(0):
                self._unsent.popleft()
                self._paused_until, self._failures = 0.0, TRIES

    def _send_one(self, index: int) -> bool:
        assert self._backend
        if sent := self._attempt("log a record", functools.partial(self._unsent[index], self._backend)):
            del self._unsent[index]
        return sent

    def _start(self) -> None:
        self._backend = _start_backend(self._run)

    def _attempt(self, action: str, call: Callable[[], None]) -> bool:
        """Make the call and return whether it worked. A failure pauses later calls."""
        began = time.monotonic()
        try:
            call()
        except Exception as error:
            now = time.monotonic()
            pause = min(FIRST_PAUSE * 2 ** min(self._failures, 20), LONGEST_PAUSE)
            self._failures, self._paused_until = self._failures + 1, now + max(pause, 10 * (now - began))
            if not self._warned:
                self._warned = True
                log.warning(
                    "logger=%s could not %s: %s. The run goes on, and what is missed is sent later.",
                    *(self._run.config.kind, action, first_line(error)),
                )
            return False
        self._failures, self._paused_until = 0, 0.0
        return True


def check_tracker(config: LoggerConfig) -> None:
    """Refuse a logger that cannot work, and say what it will change, without importing it."""
    if _has_password(config.tracking_uri):
        raise InputError(
            "logger.tracking_uri holds a password, which would be saved in the run folder. "
            "Leave the key out and set the environment variable MLFLOW_TRACKING_URI instead."
        )
    if _is_on(config) and any(find_spec(name) is None for name in EXTRA_MODULES.get(config.kind, ())):
        raise missing_extra(config.kind, f"logger={config.kind}")
    if _is_on(config) and config.kind == "wandb":
        for change in within_limits(config)[1]:
            _log_once(change)


def make_tracker(
    config: LoggerConfig,
    run_dir: Path,
    raw: dict[str, Any],
    *,
    name: str,
    group: str | None,
    state: dict[str, Any] | None,
    weight_files: Collection[str] = (),
) -> Tracker:
    """Start tracking a run, or go on from `state`. The config's name and group win over these."""
    check_tracker(config)
    if state is None or state.get("kind") != config.kind:
        state = {}
    name, group = config.name or name, config.group or group
    return Tracker(TrackedRun(config, run_dir.absolute(), raw, name, group, state, weight_files))


@functools.cache
def _log_once(message: str) -> None:
    log.info(message)


def _is_on(config: LoggerConfig) -> bool:
    return config.kind != "none" and config.mode != "disabled"


def _has_password(uri: str | None) -> bool:
    try:
        return bool(uri and urlsplit(uri).password)
    except ValueError as error:
        raise InputError(f"logger.tracking_uri is not a URI: {error}. Try http://HOST:PORT.") from None


def _start_backend(run: TrackedRun) -> Backend:
    from pytorch_lightning.utilities import rank_zero_only

    # Every job is a whole run, but Lightning's loggers fall silent where SLURM_PROCID or RANK is not 0.
    rank_zero_only.rank = 0  # type: ignore[attr-defined]
    if run.config.kind == "wandb":
        from border_hydra.runs.trackers.wandb import WandbBackend

        return WandbBackend(run)
    if run.config.kind == "tensorboard":
        from border_hydra.runs.trackers.tensorboard import TensorBoardBackend

        return TensorBoardBackend(run)
    from border_hydra.runs.trackers.mlflow import MLflowBackend

    return MLflowBackend(run)
