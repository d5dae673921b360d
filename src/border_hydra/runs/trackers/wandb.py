"""Logs to Weights & Biases.

Its client hands every record to a service process, which holds them in memory for a while and dies on
the SIGTERM that Slurm sends to all of a job's processes. So the records are also kept in a journal.
"""

import json
import re
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import wandb
from pytorch_lightning.loggers import WandbLogger

from border_hydra.config.compose.raw import value_at
from border_hydra.config.parse import parse
from border_hydra.config.run import DatasetConfig
from border_hydra.console import log
from border_hydra.runs import artifacts
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.trackers.backend import COMPLETE, JOB_SCORE, TrackedRun, first_line
from border_hydra.runs.trackers.wandb_limits import within_limits
from border_hydra.runs.trackers.wandb_start import SERVICE_LOST, is_down, note_timeout, start_run

VIDEO = "eval/video"
CONFIRM_SECONDS = 30


class _Logger(WandbLogger):
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with suppress(*SERVICE_LOST):  # a callback that logs must not keep a stopping run from saving
            super().log_metrics(metrics, step)


class WandbBackend:
    def __init__(self, run: TrackedRun) -> None:
        self._tracked = replace(run, config=within_limits(run.config)[0])
        dataset = parse(DatasetConfig, run.raw.get("dataset"), "dataset")
        self._by_env_steps = ("episode/", "eval/") if dataset.source is None or dataset.online else ()
        self._final_calls: list[Callable[[], object]] = []  # the calls that the journal does not hold
        self._model: tuple[wandb.Artifact, str] | None = None  # and the folder that it is uploaded from
        self._open(self._tracked)
        self._journal = tempfile.TemporaryFile("w+", dir=run.folder)  # noqa: SIM115 (`_close` closes it)
        for key in ("project", "entity"):
            asked, used = getattr(self._tracked.config, key), self._state.get(key)
            if asked and used and asked != used:
                log.info("logger.%s=%s has no effect: this W&B run belongs to %s.", key, asked, used)
        if artifacts.is_address(origin := value_at(run.raw, "init.run")) and self._is_online:
            try:
                self._run.use_artifact(artifacts.Address.parse(origin).in_wandb)
            except Exception as error:  # raising would start a second run
                log.warning("W&B's lineage will not show init.run=%s: %s.", origin, first_line(error))

    def log(self, row: dict[str, Any]) -> None:
        row = {**row, "_timestamp": time.time()}
        self._call_if_service_alive(lambda: self._send(row))
        print(json.dumps(row), file=self._journal)

    def log_video(self, path: Path, row: dict[str, float]) -> None:
        self.log({key: row[key] for key in ("opt_steps", "env_steps") if key in row} | {VIDEO: str(path)})

    def state(self) -> dict[str, Any]:
        return self._state

    def summarize(self, summary: dict[str, Any]) -> None:
        if JOB_SCORE in summary and self._state.get("sweep_id"):  # a sweep's charts read the records
            self.log({key: summary[key] for key in ("opt_steps", "env_steps", JOB_SCORE)})
        self._send_at_close(lambda: self._run.summary.update(summary))

    def log_weights(self, folder: Path) -> None:
        """Store the run that these weights are of, as the next version of its model."""
        if self._run.disabled:
            return
        # An offline run uploads when it is synced, and by then a resumed run may have replaced best/.
        copy = tempfile.mkdtemp(prefix="model-", dir=self._tracked.folder / "wandb")
        artifacts.pack(RunFolder(folder.parent), self._tracked.weight_files, Path(copy))
        name = "model-" + re.sub(r"[^a-zA-Z0-9_.-]", "-", self._run.id)

        def send() -> None:
            artifact = wandb.Artifact(name, type="model", metadata=RunFolder(copy).read_summary())
            artifact.add_dir(copy, skip_cache=True, policy="immutable")
            self._model = self._run.log_artifact(artifact, aliases=["best", "latest"]), copy

        self._send_at_close(send)

    def close(self, status: str) -> None:
        # W&B shows a run as finished for 0, killed for 255 and failed for the rest.
        code = 0 if status in COMPLETE else 255 if status == "interrupted" else 1
        if not self._run.offline and is_down(self._run.settings):
            threading.Thread(target=self._close, args=(code,)).start()  # Python waits for it at exit
        else:
            self._close(code)

    @property
    def _is_online(self) -> bool:
        return not (self._run.offline or self._run.disabled)

    def _open(self, tracked: TrackedRun) -> None:
        run = self._run = start_run(tracked, tracked.stop_request.set)
        self._service_lost = False
        fields = ("id", "project", "entity", "name", "group", "sweep_id")
        # A disabled run has only placeholders for these.
        self._state = tracked.state if run.disabled else {name: getattr(run, name) for name in fields}
        # Given no run, the logger would join any other that is live in this process.
        self.logger = _Logger(experiment=run, save_dir=tracked.folder)
        self.hint: str | None = self._make_hint()
        # W&B's own step may never go back, as it does after a resume; axes of our own may.
        run.define_metric("opt_steps")
        run.define_metric("env_steps")
        run.define_metric("*", step_metric="opt_steps")
        self._defined: set[str] = set()

    def _send(self, row: dict[str, Any]) -> None:
        # By name, because W&B does not say which of two matching patterns wins.
        for name in row.keys() - self._defined:
            self._defined.add(name)
            if name.startswith(self._by_env_steps):
                self._run.define_metric(name, step_metric="env_steps")
        if VIDEO in row:
            row = row | {VIDEO: wandb.Video(row[VIDEO], format="mp4")}
        self._run.log(row)

    def _send_at_close(self, call: Callable[[], object]) -> None:
        """Make the call now, and again at the end if W&B's service process has died by then."""
        self._call_if_service_alive(call)
        self._final_calls.append(call)

    def _call_if_service_alive(self, call: Callable[[], object]) -> None:
        try:
            if not self._service_lost:
                call()
        except SERVICE_LOST:
            # Starting again now could spend the seconds that a stopping run has for its checkpoint.
            self._service_lost = True
            log.warning("W&B's service process has died. The records will be sent when the run ends.")

    def _send_again(self) -> None:
        """Go on with the same run in a new service, from the last record that the server has."""
        tracked = replace(self._tracked, state=self._state)
        if self._run.offline:
            # The file ends at some unknown record, so a whole one takes its place.
            cut = Path(self._run.settings.sync_dir)
            cut.rename(cut.with_name(f"cut-{cut.name}"))
            tracked = replace(tracked, config=replace(tracked.config, mode="offline"))
        self._open(tracked)
        received = self._run.summary.get("_timestamp", 0.0)
        self._journal.seek(0)
        for row in map(json.loads, self._journal):
            if row["_timestamp"] > received:
                self._send(row)
        for call in self._final_calls:
            call()

    def _close(self, code: int) -> None:
        try:
            try:
                self._run.finish(code)
            except SERVICE_LOST:
                self._send_again()
                self._run.finish(code)
        except Exception as error:
            settings = self._run.settings
            if self._run.offline:
                raise
            if isinstance(error, TimeoutError):
                note_timeout(settings)
            log.warning(
                "W&B may lack the end of this run (%s). To send it: wandb sync --no-skip-online %s",
                first_line(error),
                shlex.quote(settings.sync_dir),
            )
        finally:
            self._journal.close()
        if self._model and self._is_online:
            self._confirm_model(*self._model)

    def _confirm_model(self, artifact: wandb.Artifact, copy: str) -> None:
        """Add the model's address to the hint. W&B reports a failed upload only to one who waits for it."""
        try:
            artifact.wait(timeout=1 if is_down(self._run.settings) else CONFIRM_SECONDS)
        except Exception as error:  # `wandb sync` does not send an online run's artifacts
            name = f"{self._state['entity']}/{self._state['project']}/{artifact.name}"
            command = f"wandb artifact put -t model -a best -a latest -n {shlex.join([name, copy])}"
            log.warning("W&B may lack the model (%s). To send it: %s", first_line(error), command)
            return
        self.hint = f"{self.hint}\nModel: {artifacts.SCHEME}{artifact.qualified_name}"
        shutil.rmtree(copy, ignore_errors=True)

    def _make_hint(self) -> str | None:
        if self._run.disabled:
            return None
        if self._run.offline:
            folders = shlex.quote(str(self._tracked.folder))
            if self._tracked.is_one_of_seeds:
                folders = f"{shlex.quote(str(self._tracked.folder.parent))}/seed-*"
            return f"W&B ran offline. To upload: wandb login && wandb sync {folders}/wandb/offline-run-*"
        return f"W&B: {self._run.url}"
