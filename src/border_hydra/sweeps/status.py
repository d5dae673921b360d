"""Works out how far a sweep and its jobs have got, from the sweep folder alone."""

from collections import Counter
from collections.abc import Sequence

from border_hydra.runs.status import RunStatus, read_status
from border_hydra.sweeps.folder import JobRecord, SweepFolder

ENDED = ("finished", "pruned", "failed", "refused")
_ORDER = (*ENDED, "running", "queued", "interrupted", "killed", "not started", "unreadable")


def read_job_runs(
    folder: SweepFolder, job: JobRecord, sweep_alive: bool | None, amended: bool
) -> list[RunStatus]:
    """Return the status of the job's run, or of each of its seeds. A job that has not begun gets one entry.

    `amended` says whether a resume has given overrides, which may have extended a finished run.
    """
    if not folder.has_begun(job):
        outcome = folder.outcome(job)
        waiting = sweep_alive and outcome.status == "not started"
        return [RunStatus(folder.run_dir(job), "queued" if waiting else outcome.status, cause=outcome.cause)]
    runs = [read_status(path) for path in folder.run_dirs(job)]
    can_continue = ("interrupted", "finished") if amended else ("interrupted",)
    for run in runs:
        if run.status == "killed" and (outcome := folder.outcome(job)).status == "failed":
            run.status, run.cause = "failed", outcome.cause
        elif run.status in can_continue and sweep_alive and not folder.has_outcome(job):
            if run.status == "finished":  # a resume extended it, and its folder has the old budget
                run.planned_opts = None
            run.status = "queued"
    return runs


def job_status(runs: Sequence[RunStatus]) -> str:
    """Return the status of the job's run that is furthest from having finished."""
    return max((run.status for run in runs), key=_rank)


def share_done(jobs: Sequence[Sequence[RunStatus]], undrawn: int) -> float:
    """Return the share of the sweep that is done, counting the `undrawn` jobs of a study."""
    shares = [sum(1 if r.status in ENDED else r.progress or 0 for r in runs) / len(runs) for runs in jobs]
    return sum(shares) / max(len(jobs) + undrawn, 1)


def describe_counts(jobs: Sequence[Sequence[RunStatus]], undrawn: int, sweep_alive: bool | None) -> str:
    """Return how many jobs have each status, as in "3 finished, 1 running"."""
    counts = Counter(map(job_status, jobs)) + Counter({"queued" if sweep_alive else "not started": undrawn})
    return ", ".join(f"{counts[status]:,} {status}" for status in sorted(counts, key=_rank))


def _rank(status: str) -> int:
    return _ORDER.index(status) if status in _ORDER else len(_ORDER)
