"""Ends a sweep with a table of its jobs, the command to type next, and the exit status."""

from collections import Counter

from border_hydra.config.compose.raw import value_at
from border_hydra.console import aligned, log
from border_hydra.readable import show_number
from border_hydra.sweeps.folder import JobRecord, Outcome, own_overrides
from border_hydra.sweeps.pbt.winner import print_winners
from border_hydra.sweeps.ranking import send_ranking
from border_hydra.sweeps.status import ENDED
from border_hydra.sweeps.study.best import print_best_trial
from border_hydra.sweeps.sweep import Sweep

MAX_CAUSE = 240


def finish_sweep(sweep: Sweep) -> int:
    """Print the sweep's results and return its exit status."""
    sweep.display.close()
    jobs = sweep.manifest.jobs
    outcomes = [sweep.folder.outcome(job) for job in jobs]
    counts = Counter(outcome.status for outcome in outcomes)
    print(_table(jobs, outcomes))
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + f" in {sweep.shown_path}")
    scored = any(outcome.score is not None for outcome in outcomes)
    has_best_trial = sweep.manifest.study is not None and print_best_trial(sweep.folder, sweep.manifest)
    if sweep.manifest.pbt:
        print_winners(sweep.folder, sweep.manifest)
    if counts["finished"]:
        finished = next(job for job, o in zip(jobs, outcomes, strict=True) if o.status == "finished")
        unscored = not scored and value_at(sweep.folder.read_config(finished), "dataset.source")
        # A trial that was pruned on one task has a score only on the others.
        how = " --per-task" if sweep.manifest.jobs_per_trial > 1 and counts["pruned"] else ""
        command = f"estimate {sweep.shown_path}" if unscored else f"report {sweep.shown_path}{how}"
        log.info("Compare the runs: border-hydra %s", command)
    if scored and sweep.stop.get() is None:  # a stopped sweep may have only seconds left
        send_ranking(sweep.folder, sweep.manifest, outcomes)

    signum = sweep.stop.clear()
    # A study explores, so some of its trials are expected to fail.
    done = set(ENDED) if has_best_trial else {"finished"}
    if signum is None and set(counts) <= done:
        return 0
    survived = scored and all(o.status == "finished" or o.diverged for o in outcomes)
    if signum is None and sweep.manifest.pbt and survived:
        return 0
    if signum is None and all(o.status in ("finished", "refused") or o.diverged for o in outcomes):
        return 2 if set(counts) == {"refused"} else 1  # a resume would end in the same way
    log.info("Continue with: %s", sweep.resume_command())
    return 1 if signum is None else 128 + signum


def _table(jobs: tuple[JobRecord, ...], outcomes: list[Outcome]) -> str:
    rows = [("job", "status", "score", "overrides", "cause" if any(o.cause for o in outcomes) else "")]
    for job, outcome, own in zip(jobs, outcomes, own_overrides(jobs), strict=True):
        score = "-" if outcome.score is None else show_number(outcome.score, 6)
        rows.append((job.subdir, outcome.status, score, own, _shortened(outcome.cause or "")))
    return aligned(rows)


def _shortened(text: str) -> str:
    """Cut out the middle of a long cause. The end is kept because a traceback names its error last."""
    text = " ".join(text.split())
    half = MAX_CAUSE // 2
    return text if len(text) <= MAX_CAUSE else f"{text[:half]} … {text[-half:]}"
