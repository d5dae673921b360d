"""Logs to the user's MLflow tracking server, or else to a database in the run folder."""

import json
import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import MLFlowLogger
from sqlalchemy import URL, make_url

from border_hydra.config.secrets import reveal
from border_hydra.runs.trackers.backend import COMPLETE, DEFAULT_PROJECT, TrackedRun

STATUSES = dict.fromkeys(COMPLETE, "FINISHED") | {"interrupted": "KILLED"}
# The user's own values win. MLflow's retries would hold a run up for minutes per call to a dead server.
PROCESS_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


class MLflowBackend:
    def __init__(self, run: TrackedRun) -> None:
        for variable, value in PROCESS_DEFAULTS.items():
            os.environ.setdefault(variable, value)
        server = reveal(run.config.tracking_uri) or os.environ.get("MLFLOW_TRACKING_URI")
        self._store = None if server and run.config.mode != "offline" else run.folder / "mlflow"
        if self._store:
            self._store.mkdir(parents=True, exist_ok=True)
        uri = _sqlite_uri(self._store / "mlflow.db") if self._store else server
        tags = dict.fromkeys(run.config.tags, "true") | ({"group": run.group} if run.group else {})
        with _restoring_global_settings():
            self.logger = MLFlowLogger(
                experiment_name=run.config.project or DEFAULT_PROJECT,
                run_name=run.name,
                tracking_uri=uri,
                tags=tags,
                artifact_location=(self._store / "artifacts").as_uri() if self._store else None,
                run_id=run.state.get("id"),
            )
            self._client = self.logger.experiment
        self._id = str(self.logger.run_id)
        self._step: int = run.state.get("opt_steps", 0)
        self._already_logged: set[tuple[str, int, float]] | None = None if run.state else set()
        if run.state:
            self._client.update_run(self._id, status="RUNNING")
        else:
            self.logger.log_hyperparams(run.raw)  # parameters can be set only once
        self.hint = (
            f"To see the curves: mlflow ui --backend-store-uri {shlex.quote(str(uri))}"
            if self._store
            else f"MLflow run: {self._id}"
        )

    def log(self, row: dict[str, float]) -> None:
        step = self._step = int(row["opt_steps"])
        if self._already_logged is None:
            self._already_logged = self._logged_since(step)
        new = {
            key: value
            for key, value in row.items()
            if key != "opt_steps" and (key, step, value) not in self._already_logged
        }
        self.logger.log_metrics(new, step)

    def log_video(self, path: Path, row: dict[str, float]) -> None:
        if self._can_store_files():
            self._client.log_artifact(self._id, str(path), f"videos/{int(row['opt_steps'])}")

    def state(self) -> dict[str, Any]:
        return {"id": self._id, "opt_steps": self._step}

    def summarize(self, summary: dict[str, Any]) -> None:
        numbers = {
            f"summary/{key}": value for key, value in summary.items() if isinstance(value, int | float)
        }
        self.logger.log_metrics(numbers, self._step)
        if self._can_store_files():
            self._client.log_text(self._id, json.dumps(summary, indent=2), "summary.json")

    def log_weights(self, folder: Path) -> None:
        if self._can_store_files():
            self._client.log_artifacts(self._id, str(folder), "best")

    def close(self, status: str) -> None:
        self._client.set_terminated(self._id, STATUSES.get(status, "FAILED"))

    def _logged_since(self, step: int) -> set[tuple[str, int, float]]:
        """Return the metrics logged from `step` on, so that a resumed run does not log them twice."""
        return {
            (key, metric.step, metric.value)
            for key in self._client.get_run(self._id).data.metrics
            for metric in self._client.get_metric_history(self._id, key)
            if metric.step >= step
        }

    def _can_store_files(self) -> bool:
        """Return False if the run folder has moved, since a local database still names its old path."""
        if self._store is None:
            return True
        location: str = self._client.get_run(self._id).info.artifact_uri
        ours = (self._store / "artifacts").as_uri() + "/"
        return location.startswith(ours) and ".." not in location.split("/")


def _sqlite_uri(path: Path) -> str:
    """Return the URI of a database file, refusing a path that this SQLAlchemy would read wrongly.

    SQLAlchemy 2.1 decodes the path in a URI, and 2.0 takes it as it stands, up to a question mark.
    """
    uri = URL.create("sqlite", database=str(path)).render_as_string()
    if make_url(uri).database != str(path):
        raise ValueError(f"this SQLAlchemy cannot open {path}. Run: pip install 'sqlalchemy>=2.1'")
    return uri


@contextmanager
def _restoring_global_settings() -> Iterator[None]:
    """Silence MLflow within the block, and restore the process's tracking URI afterwards.

    Lightning sets that URI for the whole process, which would send the next job to this run's database.
    """
    import mlflow

    variable = os.environ.get("MLFLOW_TRACKING_URI")
    previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    # These announce that they create the experiment and the database's tables.
    levels = {name: logging.getLogger(name).level for name in (MLFlowLogger.__module__, "mlflow")}
    for name in levels:
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        mlflow.set_tracking_uri(previous)  # type: ignore[arg-type]  # None unsets it
        if variable is None:
            os.environ.pop("MLFLOW_TRACKING_URI", None)
        else:
            os.environ["MLFLOW_TRACKING_URI"] = variable
