"""Logs a sweep's ranking as a table, in a W&B run of its own beside those of the sweep's jobs."""

import hashlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import wandb

from border_hydra.config.run import LoggerConfig
from border_hydra.runs.trackers.backend import TrackedRun
from border_hydra.runs.trackers.wandb_limits import within_limits
from border_hydra.runs.trackers.wandb_start import brief_session, start_run


def log_ranking(
    rows: list[dict[str, Any]], folder: Path, sweep: str, config: LoggerConfig, beside: dict[str, Any]
) -> str | None:
    """Log the rows, and return a line that says where they are.

    `config` and `beside` are the logger's config and the tracker's state of one of the sweep's jobs.
    """
    # The id follows from the sweep's name, so a resumed sweep replaces its table.
    state = {"id": f"ranking-{hashlib.sha256(sweep.encode()).hexdigest()[:8]}"}
    state |= {key: beside[key] for key in ("project", "entity", "group") if key in beside}
    config = replace(within_limits(config)[0], name=f"{sweep}/ranking")
    columns: list[Any] = list(dict.fromkeys(name for row in rows for name in row))
    data = [[row.get(name) for name in columns] for row in rows]
    folder.mkdir(exist_ok=True)
    tracked = TrackedRun(config, folder, {}, sweep, sweep, state, job_type="ranking")
    with brief_session(), start_run(tracked, lambda: None) as run:
        run.log({"ranking": wandb.Table(columns=columns, data=data, allow_mixed_types=True)})
        if run.disabled:
            return None
        if run.offline:
            return f"To upload the ranking to W&B: wandb sync {shlex.quote(run.settings.sync_dir)}"
        return f"The ranking in W&B: {run.url}"
