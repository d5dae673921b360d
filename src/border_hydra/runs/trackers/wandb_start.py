"""Starts a W&B run without ever prompting: online for a user who has logged in, and offline otherwise."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import wandb
from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

from border_hydra.console import log
from border_hydra.runs.folder import MANIFEST
from border_hydra.runs.trackers.backend import DEFAULT_PROJECT, TrackedRun, first_line

# W&B reads these once per process, before any run has settings. The user's own values win.
PROCESS_DEFAULTS = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB_INIT_TIMEOUT": "30",
    "WANDB_FINISH_TIMEOUT": "300",
}
RETRY_SECONDS = 600
# What a call raises once W&B's service process has died. The last two have no public name.
SERVICE_LOST = (ConnectionError, HandleAbandonedError, MailboxClosedError)

_timed_out_at: dict[str, float] = {}  # by server


def note_timeout(settings: wandb.Settings) -> None:
    _timed_out_at[settings.base_url] = time.monotonic()


def is_down(settings: wandb.Settings) -> bool:
    """Return whether the server has just timed out, so that a pack's other members need not wait for it."""
    since = _timed_out_at.get(settings.base_url)
    return since is not None and time.monotonic() - since < RETRY_SECONDS


def start_run(run: TrackedRun, on_stop: Callable[[], None]) -> wandb.Run:
    """Start or continue the W&B run. `on_stop` is called when someone presses its Stop button."""
    _set_process_defaults()
    try:
        return _start(run, on_stop)
    except SERVICE_LOST:  # W&B starts a new service process only after a teardown
        with suppress(*SERVICE_LOST):
            wandb.teardown()
        return _start(run, on_stop)


@contextmanager
def brief_session() -> Iterator[None]:
    """Use W&B outside a job, and end its service process afterwards if that was started for this.

    A sweep's workers would otherwise inherit its address, even on other machines.
    """
    _set_process_defaults()
    was_running = "WANDB_SERVICE" in os.environ
    try:
        yield
    finally:
        if not was_running:
            with suppress(*SERVICE_LOST):
                wandb.teardown()


def _set_process_defaults() -> None:
    for variable, value in PROCESS_DEFAULTS.items():
        os.environ.setdefault(variable, value)


def _start(run: TrackedRun, on_stop: Callable[[], None]) -> wandb.Run:
    session = wandb.setup().settings

    def release_id() -> None:
        # WANDB_RUN_ID, which a sweep agent sets too, names one run. Every other job would be written into it.
        session.sweep_id = session.run_id = session.resume = None

    if "id" in run.state or (session.run_id and not _first_in_sweep(run.folder, session.run_id)):
        release_id()
    try:
        return _start_in_best_mode(run, session, on_stop)
    finally:
        release_id()


def _first_in_sweep(folder: Path, run_id: str) -> bool:
    """Claim WANDB_RUN_ID for this job, and return False if another job of its sweep already has.

    A launcher's workers all inherit the variable, and share nothing but the sweep's folder.
    """
    sweep = next((parent for parent in folder.parents if (parent / MANIFEST).is_file()), None)
    try:
        if sweep:
            (sweep / f".wandb-{run_id}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _start_in_best_mode(run: TrackedRun, session: wandb.Settings, on_stop: Callable[[], None]) -> wandb.Run:
    wanted = run.config.mode
    if wanted == "auto" and session.mode == "disabled":
        return _init(run, session, "disabled", on_stop)
    offline = wanted == "offline" or (wanted == "auto" and session.mode in ("offline", "dryrun"))
    if offline or is_down(session):
        return _init(run, session, "offline", on_stop)
    began = time.monotonic()
    try:
        if logged_in(session):
            return _init(run, session, "online", on_stop)
        if wanted == "online":
            log.warning("logger.mode=online needs `wandb login` or WANDB_API_KEY. Logging offline instead.")
    except SERVICE_LOST:
        raise
    except Exception as error:
        if time.monotonic() - began >= session.init_timeout:
            note_timeout(session)
        log.warning("W&B could not start online: %s. Logging offline instead.", first_line(error))
    return _init(run, session, "offline", on_stop)


def logged_in(session: wandb.Settings) -> bool:
    """Return whether the user has a key, without prompting for one."""
    # `wandb.login` returns False while the user has a run of their own open, so look for a key first.
    if session.api_key or session.identity_token_file:
        return True
    # It also returns False under WANDB_MODE=offline, which logger.mode overrides.
    mode, session.mode = session.mode, "online"
    try:
        return wandb.login(prompt=False, verify=False)
    finally:
        session.mode = mode


def _init(
    run: TrackedRun,
    session: wandb.Settings,
    mode: Literal["online", "offline", "disabled"],
    on_stop: Callable[[], None],
) -> wandb.Run:
    config, earlier = run.config, run.state
    # An id means the same run only within its project and entity. Under an agent, its sweep decides both.
    project = earlier.get("project") or config.project or session.project or DEFAULT_PROJECT
    entity = earlier.get("entity") or config.entity
    settings = wandb.Settings(
        console="off",  # the members of a pack share one console
        symlink=False,  # links would dangle once the run folder is moved
        stop_fn=on_stop,  # or the Stop button sends SIGINT, which ends the whole pack or sweep
        finish_timeout_raises=True,
        sweep_id=earlier.get("sweep_id") or session.sweep_id,
        # Probing the machine asks cloud metadata services, and records the command line.
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
    )
    return wandb.init(
        dir=run.folder,
        project=None if session.sweep_id else project,
        entity=None if session.sweep_id else entity,
        id=earlier.get("id"),
        resume="allow" if "id" in earlier else None,
        name=config.name or earlier.get("name") or session.run_name or run.name,
        group=config.group or earlier.get("group") or session.run_group or run.group,
        job_type=run.job_type,
        tags=config.tags or None,
        config=run.raw,
        allow_val_change=True,  # a resume can extend the budget
        mode=mode,
        reinit="create_new",
        settings=settings,
    )
