"""Names a study's best trial, and the commands that confirm it."""

import shlex
from collections.abc import Sequence
from typing import Any

from border_hydra.config.checks import seed_overrides
from border_hydra.config.resolve import resolve
from border_hydra.config.score import ESTIMATE, LOSS_CAVEAT
from border_hydra.console import log
from border_hydra.readable import show_number
from border_hydra.runs.folder import RunFolder
from border_hydra.sweeps.folder import Manifest, SweepFolder
from border_hydra.sweeps.study.scores import contenders


def print_best_trial(folder: SweepFolder, manifest: Manifest) -> bool:
    """Return whether there is one."""
    if not (ranks := contenders(folder, manifest)):
        return False
    best = min(ranks, key=ranks.__getitem__)
    jobs = manifest.trials[best]
    value = ranks[best] if len(jobs) > 1 else folder.return_value(jobs[0])
    print(describe_best([job.number for job in jobs], value, jobs[0].params))
    if (tied := list(ranks.values()).count(ranks[best])) > 1:
        log.info("It is the first of %d trials that tie.", tied)
    if pruned := sum(folder.outcome(job).status == "pruned" for job in jobs):
        log.info("It was pruned on %d of the %d tasks.", pruned, len(jobs))
    config = resolve(folder.read_config(jobs[0]))
    if config.evaluation.score == ESTIMATE:
        log.info("That is an estimate from the data. `border-hydra estimate` gives its interval.")
    elif folder.score_sign(jobs[0]) < 0:
        log.info(LOSS_CAVEAT)
    seeds = shlex.join(seed_overrides(config.seed + 1000, 5, config.env.exclusive))
    reruns = [f"{RunFolder(folder.run_dir(job)).command('rerun')} {seeds}" for job in jobs]
    log.info("The best of many is partly luck. Confirm it: %s", "; ".join(reruns))
    return True


def describe_best(jobs: Sequence[int], value: float, params: dict[str, Any]) -> str:
    """Return the line that names the best trial. `value` is one job's score, or the mean rank of several."""
    which = f"job {jobs[0]}, score" if len(jobs) == 1 else f"jobs {jobs[0]} to {jobs[-1]}, mean rank"
    drawn = " ".join(f"{key}={each}" for key, each in params.items())
    return f"Best: {which} {show_number(value, 6)}, with {drawn}"
