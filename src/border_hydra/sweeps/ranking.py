"""Ranks a sweep's jobs by their scores, and sends that table to W&B if the jobs logged there."""

from collections.abc import Sequence
from typing import Any

from border_hydra.config.compose.overrides import key_of, parse_override
from border_hydra.config.parse import parse
from border_hydra.config.run import LoggerConfig
from border_hydra.console import log
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.trackers.backend import first_line
from border_hydra.sweeps.folder import JobRecord, Manifest, Outcome, SweepFolder
from border_hydra.sweeps.pbt.winner import ending_values
from border_hydra.sweeps.study.scores import contenders

FOLDER = ".ranking"  # hidden, or the config.yaml that W&B writes in it would pass for a run's


def send_ranking(folder: SweepFolder, manifest: Manifest, outcomes: Sequence[Outcome]) -> None:
    """Log the ranking where the first job that used W&B did. A failure is a warning."""
    try:
        for job in filter(folder.has_begun, manifest.jobs):
            state = RunFolder(folder.run_dir(job)).job_summary().get("tracker") or {}
            if state.get("kind") != "wandb" or "id" not in state:
                continue
            config = parse(LoggerConfig, folder.read_config(job, manifest.amendments).get("logger"), "logger")
            if config.kind != "wandb" or config.mode == "disabled":
                continue
            from border_hydra.runs.trackers.wandb_ranking import log_ranking

            rows = ranking(
                manifest.jobs, outcomes, standings_of(folder, manifest, outcomes, folder.score_sign(job))
            )
            if manifest.pbt:  # a member's overrides hold only the values that it began with
                ended = {each.subdir: ending_values(folder, each) for each in manifest.jobs}
                rows = [row | ended[row["job"]] for row in rows]
            if hint := log_ranking(rows, folder.path / FOLDER, manifest.group, config, state):
                log.info("%s", hint)
            return
    except Exception as error:
        log.warning("The sweep's ranking could not be sent to W&B: %s.", first_line(error))


def standings_of(
    folder: SweepFolder, manifest: Manifest, outcomes: Sequence[Outcome], sign: int
) -> list[float | None]:
    """Return what ranks each job, the lowest first: its score, or on several tasks its trial's mean rank."""
    if manifest.jobs_per_trial == 1:
        return [None if outcome.score is None else -sign * outcome.score for outcome in outcomes]
    ranks = contenders(folder, manifest)
    return [ranks.get(job.number // manifest.jobs_per_trial) for job in manifest.jobs]


def ranking(
    jobs: Sequence[JobRecord], outcomes: Sequence[Outcome], standings: Sequence[float | None]
) -> list[dict[str, Any]]:
    """Return a row for each job, the best first, with a column for each key in which the jobs differ.

    Equal standings share a rank. Jobs without one come last, and have none.
    """
    shared = set.intersection(*(set(job.overrides) for job in jobs))
    ranks: dict[float, int] = {}
    rows: list[dict[str, Any]] = []
    for job, outcome, standing in sorted(
        zip(jobs, outcomes, standings, strict=True), key=lambda row: (row[2] is None, row[2] or 0)
    ):
        rank = None if standing is None else ranks.setdefault(standing, len(rows) + 1)
        values = {key_of(text): _value(text) for text in job.overrides if text not in shared}
        rows.append(
            {"rank": rank, "job": job.subdir, "status": outcome.status, "score": outcome.score} | values
        )
    return rows


def _value(override: str) -> Any:
    """Return a number or a switch as such, so that W&B can sort and plot it, and anything else as text."""
    value = parse_override(override).value()
    return value if isinstance(value, int | float | str | None) else override.partition("=")[2]
