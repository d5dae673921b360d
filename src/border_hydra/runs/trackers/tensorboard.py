"""Writes TensorBoard's event files in the run folder, with `opt_steps` as the step."""

import shlex
import textwrap
import time
from pathlib import Path
from typing import Any

import yaml
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from border_hydra.runs.trackers.backend import TrackedRun


class TensorBoardBackend:
    def __init__(self, run: TrackedRun) -> None:
        folder = run.folder / "tensorboard"
        self._raw = run.raw
        self._step: int = run.state.get("opt_steps", 0)
        self._resuming = folder.exists()
        if self._resuming:
            # Readers take event files in the order of their names, which start with the whole second.
            time.sleep(1 - time.time() % 1)
        shown = run.folder.parent if run.is_one_of_seeds else folder
        self.hint = f"To see the curves: tensorboard --logdir {shlex.quote(str(shown))}"
        self.logger = TensorBoardLogger(folder, name="", version="", default_hp_metric=False, flush_secs=10)
        self._add_yaml("config", run.raw)

    def log(self, row: dict[str, float]) -> None:
        self._step = int(row["opt_steps"])
        if self._resuming:
            # Readers drop what the earlier process wrote from this event's step on. The row's own step is
            # spared, as it can also hold records from before the checkpoint.
            self._resuming = False
            restart = Event(session_log=SessionLog(status=SessionLog.START))
            self.logger.experiment.file_writer.add_event(restart, step=self._step + 1)
        self.logger.log_metrics({key: row[key] for key in row if key != "opt_steps"}, self._step)

    def log_video(self, path: Path, row: dict[str, float]) -> None:
        """Log the video's path, since TensorBoard plays no mp4."""
        self.logger.experiment.add_text("eval/video", f"    {path}", int(row["opt_steps"]))

    def state(self) -> dict[str, Any]:
        return {"opt_steps": self._step}

    def summarize(self, summary: dict[str, Any]) -> None:
        self._add_yaml("summary", summary)
        scores = {key: summary.get(key) for key in ("eval_return", "best_eval_return", "score")}
        known = {f"summary/{key}": score for key, score in scores.items() if score is not None}
        self.logger.log_hyperparams(self._raw, known, step=self._step)

    def log_weights(self, folder: Path) -> None:
        """Log the weights' path, since TensorBoard stores no files."""
        self.logger.experiment.add_text("weights", f"    {folder}", self._step)

    def close(self, status: str) -> None:
        self.logger.finalize(status)

    def _add_yaml(self, tag: str, data: dict[str, Any]) -> None:
        # Text is shown as Markdown, where an indented block stays as it is.
        text = textwrap.indent(yaml.safe_dump(data, sort_keys=False, allow_unicode=True), "    ")
        self.logger.experiment.add_text(tag, text, self._step)
