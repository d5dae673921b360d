"""Ends a sweep with a table of its jobs, the command to type next, and the exit status."""

import shlex
from collections import Counter
from typing import Any

from border_hydra.config.checks import seed_overrides
from border_hydra.config.compose.raw import value_at
from border_hydra.config.resolve import resolve
from border_hydra.config.score import ESTIMATE, LOSS_CAVEAT
from border_hydra.console import aligned, log
from border_hydra.readable import show_number
from border_hydra.runs.folder import RunFolder
from border_hydra.sweeps.folder import JobRecord, Outcome, SweepFolder, own_overrides
from border_hydra.sweeps.pbt.winner import print_winners
from border_hydra.sweeps.ranking import send_ranking
from border_hydra.sweeps.status import ENDED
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
    scored = [(o.score, job) for job, o in zip(jobs, outcomes, strict=True) if o.score is not None]
    if sweep.manifest.study and scored:
        _print_best_trial(sweep.folder, scored)
    if sweep.manifest.pbt:
        print_winners(sweep.folder, sweep.manifest)
    if counts["finished"]:
        finished = next(job for job, o in zip(jobs, outcomes, strict=True) if o.status == "finished")
        unscored = not scored and value_at(sweep.folder.read_config(finished), "dataset.source")
        log.info(
            "Compare the runs: border-hydra %s %s", "estimate" if unscored else "report", sweep.shown_path
        )
    if scored and sweep.stop.get() is None:  # a stopped sweep may have only seconds left
        send_ranking(sweep.folder, sweep.manifest, outcomes)

    signum = sweep.stop.clear()
    # A study explores, so some of its trials are expected to fail.
    done = set(ENDED) if sweep.manifest.study and scored else {"finished"}
    if signum is None and set(counts) <= done:
        return 0
    survived = scored and all(o.status == "finished" or o.diverged for o in outcomes)
    if signum is None and sweep.manifest.pbt and survived:
        return 0
    if signum is None and all(o.status in ("finished", "refused") or o.diverged for o in outcomes):
        return 2 if set(counts) == {"refused"} else 1  # a resume would end in the same way
    log.info("Continue with: %s", sweep.resume_command())
    return 1 if signum is None else 128 + signum


def describe_best(number: int, score: float, params: dict[str, Any]) -> str:
    """Return the line that names a study's best trial."""
    values = " ".join(f"{key}={value}" for key, value in params.items())
    return f"Best: job {number}, score {show_number(score, 6)}, with {values}"


def _print_best_trial(folder: SweepFolder, scored: list[tuple[float, JobRecord]]) -> None:
    sign = folder.score_sign(scored[0][1])
    score, best = max(scored, key=lambda pair: sign * pair[0])
    print(describe_best(best.number, score, best.params))
    config = resolve(folder.read_config(best))
    if config.evaluation.score == ESTIMATE:
        log.info("That is an estimate from the data. `border-hydra estimate` gives its interval.")
    elif sign < 0:
        log.info(LOSS_CAVEAT)
    log.info(
        "The best of many is partly luck. Confirm it: %s %s",
        RunFolder(folder.run_dir(best)).command("rerun"),
        shlex.join(seed_overrides(config.seed + 1000, 5, config.env.exclusive)),
    )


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
