"""Decides whether a resume has anything left to train."""

from pathlib import Path
from typing import Any

from border_hydra.config.budget import parse_trainer
from border_hydra.config.resolve import enabled_callbacks
from border_hydra.errors import InputError
from border_hydra.runs.folder import RunFolder


def nothing_left(
    summaries: list[dict[str, Any]], stored: dict[str, Any], asked: dict[str, Any], run_dir: Path
) -> bool:
    """Return whether the pack has already ended under the `asked` config. Refuse a budget that it is past."""
    if any("imported_from" in summary for summary in summaries):
        raise InputError(
            f"{run_dir} was imported, so there is no training to resume. "
            f"Train it with: {RunFolder(run_dir).command('rerun')}"
        )
    if not (summaries := [summary for summary in summaries if summary.get("status") != "pruned"]):
        return True
    before, now = parse_trainer(stored), parse_trainer(asked)
    for key, counter in (("max_opts", "opt_steps"), ("max_env_steps", "env_steps")):
        budget, reached = getattr(now, key), max(summary.get(counter, 0) for summary in summaries)
        if budget is not None and budget < reached:
            raise InputError(
                f"trainer.{key}={budget} is below the {reached} that {run_dir} has already done."
            )
    # A member that stopped alone says nothing of how the rest of its pack ended.
    furthest = max(summary.get("opt_steps", 0) for summary in summaries)
    summaries = [
        each for each in summaries if not (each.get("stopped_early") and each["opt_steps"] < furthest)
    ]
    finished = [summary for summary in summaries if summary.get("status") == "finished"]
    if not finished or any(summary.get("status") not in ("finished", "failed") for summary in summaries):
        return False
    if all(summary.get("stopped_early") for summary in finished):
        return _stop_conditions(stored) == _stop_conditions(asked)
    return (before.max_opts, before.max_env_steps) == (now.max_opts, now.max_env_steps)


def _stop_conditions(raw: dict[str, Any]) -> tuple[Any, Any]:
    return enabled_callbacks(raw), raw.get("lightning") or {}
