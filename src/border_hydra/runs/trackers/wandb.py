"""Weights & Biases: online for a user who has logged in, offline otherwise, and never a prompt."""

import logging
import netrc
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import wandb
from pytorch_lightning.loggers import WandbLogger

from border_hydra.config.parse import parse
from border_hydra.config.run import DatasetConfig
from border_hydra.runs.trackers.backend import DEFAULT_PROJECT, TrackedRun

log = logging.getLogger("border_hydra")

# W&B shows a run as finished for 0, killed for 255 and failed for the rest.
EXIT_CODES = {"finished": 0, "interrupted": 255}
# W&B reads these once per process, before any run has settings. The user's own values win.
PROCESS_DEFAULTS = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB_INIT_TIMEOUT": "30",
    "WANDB_FINISH_TIMEOUT": "300",
}


class WandbBackend:
    def __init__(self, run: TrackedRun) -> None:
        for variable, value in PROCESS_DEFAULTS.items():
            os.environ.setdefault(variable, value)
        self._folder = run.folder
        self._run = _start(run)
        self._id = self._run.id
        # Given no run, the logger would join any other that is live in this process.
        self.logger = WandbLogger(experiment=self._run, save_dir=run.folder)
        self.hint = self._describe(run)

        # W&B's own step may never go back, as it does after a resume; axes of our own may.
        self._run.define_metric("opt_steps")
        self._run.define_metric("env_steps")
        self._run.define_metric("*", step_metric="opt_steps")
        dataset = parse(DatasetConfig, run.raw.get("dataset"), "dataset")
        self._by_env_steps = ("episode/", "eval/") if dataset.source is None or dataset.online else ()
        self._defined: set[str] = set()

    def log(self, row: dict[str, float]) -> None:
        # By name, because W&B does not say which of two matching patterns wins.
        for name in row.keys() - self._defined:
            self._defined.add(name)
            if name.startswith(self._by_env_steps):
                self._run.define_metric(name, step_metric="env_steps")
        self.logger.log_metrics(row)

    def log_video(self, path: Path, row: dict[str, float]) -> None:
        axes: dict[str, Any] = {key: row[key] for key in ("opt_steps", "env_steps") if key in row}
        self._run.log({**axes, "eval/video": wandb.Video(str(path), format="mp4")})

    def state(self) -> dict[str, Any]:
        return {"id": self._id}

    def summarize(self, summary: dict[str, Any]) -> None:
        self._run.summary.update(summary)

    def log_weights(self, folder: Path) -> None:
        # An offline run uploads when it is synced, and by then a resumed run may have replaced best/.
        copy = tempfile.mkdtemp(prefix="weights-", dir=self._folder / "wandb")
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        artifact = wandb.Artifact(f"weights-{self._id}", type="model")
        artifact.add_dir(copy, skip_cache=True, policy="immutable")
        self._run.log_artifact(artifact, aliases=["best"])

    def close(self, status: str) -> None:
        self._run.finish(exit_code=EXIT_CODES.get(status, 1))

    def _describe(self, run: TrackedRun) -> str | None:
        if self._run.disabled:
            return None
        if self._run.offline:
            folders = shlex.quote(str(run.folder))
            if run.is_one_of_seeds:
                folders = f"{shlex.quote(str(run.folder.parent))}/seed-*"
            return f"W&B ran offline. To upload: wandb login && wandb sync {folders}/wandb/offline-run-*"
        return f"W&B: {self._run.url}"


def _start(run: TrackedRun) -> wandb.Run:
    session = wandb.setup().settings
    if run.state:
        session.sweep_id = None  # under a sweep agent W&B would ignore the id of the run to go on with
    try:
        return _start_in_best_mode(run, session)
    finally:
        # A sweep agent names one run per process. Further jobs here, such as a pack's other seeds,
        # would otherwise be written into that run.
        session.sweep_id = session.run_id = None


def _start_in_best_mode(run: TrackedRun, session: wandb.Settings) -> wandb.Run:
    wanted = run.config.mode
    if wanted == "auto" and session.mode == "disabled":
        return _init(run, session, "disabled")
    if wanted == "offline" or (wanted == "auto" and session.mode in ("offline", "dryrun")):
        return _init(run, session, "offline")
    try:
        if _logged_in(session):
            return _init(run, session, "online")
        if wanted == "online":
            log.warning("logger.mode=online needs `wandb login` or WANDB_API_KEY. Logging offline instead.")
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        log.warning("W&B could not start online: %s. Logging offline instead.", cause)
    return _init(run, session, "offline")


def _logged_in(session: wandb.Settings) -> bool:
    """Looks where `wandb login` writes. Calling `wandb.login` would rewrite the user's settings file."""
    if session.api_key or session.identity_token_file:
        return True
    host = urlsplit(session.base_url).netloc
    for name in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
        if (path := Path(name).expanduser()).is_file():
            entry = netrc.netrc(path).hosts.get(host)
            return bool(entry and entry[2])
    return False


def _init(
    run: TrackedRun, session: wandb.Settings, mode: Literal["online", "offline", "disabled"]
) -> wandb.Run:
    in_sweep = bool(session.sweep_id)  # the sweep then decides the project and the entity
    return wandb.init(
        dir=run.folder,
        project=None if in_sweep else run.config.project or session.project or DEFAULT_PROJECT,
        entity=None if in_sweep else run.config.entity,
        id=run.state.get("id"),
        resume="allow" if run.state else None,
        name=run.name,
        group=run.group,
        tags=run.config.tags or None,
        config=run.raw,
        allow_val_change=True,  # a resume can extend the budget
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(
            console="off",  # the members of a pack share one console
            symlink=False,  # links would dangle once the run folder is moved
            # Probing the machine asks cloud metadata services, and records the command line.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
        ),
    )
