"""How far a sweep and its jobs have got, from its folder alone."""

from collections import Counter
from collections.abc import Sequence

from border_hydra.runs.status import Standing, standing_of
from border_hydra.sweeps.folder import JobRecord, SweepFolder

ENDED = ("finished", "pruned", "failed", "refused")
_ORDER = (*ENDED, "running", "queued", "interrupted", "killed", "not started", "unreadable")


def runs_of(folder: SweepFolder, job: JobRecord, sweep_alive: bool | None, amended: bool) -> list[Standing]:
    """The job's run, each of its seeds', or one that stands for a job that has not begun."""
    if not folder.has_begun(job):
        outcome = folder.outcome(job)
        waiting = sweep_alive and outcome.status == "not started"
        return [Standing(folder.run_dir(job), "queued" if waiting else outcome.status, cause=outcome.cause)]
    runs = [standing_of(path) for path in folder.runs_of(job)]
    may_go_on = ("interrupted", "finished") if amended else ("interrupted",)
    for run in runs:
        if run.status == "killed" and (outcome := folder.outcome(job)).status == "failed":
            run.status, run.cause = "failed", outcome.cause
        elif run.status in may_go_on and sweep_alive and not folder.reported(job):
            if run.status == "finished":  # and now extended, to a budget that its folder does not yet show
                run.planned_opts = None
            run.status = "queued"
    return runs


def job_status(runs: Sequence[Standing]) -> str:
    """That of the run which is furthest from having finished."""
    return max((run.status for run in runs), key=_place)


def share_done(jobs: Sequence[Sequence[Standing]], undrawn: int) -> float:
    """`undrawn` are the trials that a study has yet to draw."""
    shares = [sum(1 if r.status in ENDED else r.progress or 0 for r in runs) / len(runs) for runs in jobs]
    return sum(shares) / max(len(jobs) + undrawn, 1)


def tally(jobs: Sequence[Sequence[Standing]], undrawn: int, sweep_alive: bool | None) -> str:
    counts = Counter(map(job_status, jobs)) + Counter({"queued" if sweep_alive else "not started": undrawn})
    return ", ".join(f"{counts[status]:,} {status}" for status in sorted(counts, key=_place))


def _place(status: str) -> int:
    return _ORDER.index(status) if status in _ORDER else len(_ORDER)
