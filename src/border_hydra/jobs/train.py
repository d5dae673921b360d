"""Starts and resumes jobs. Importing this imports no torch, so a config is checked before that wait."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_hydra import supplied
from border_hydra.config.resolve import resolve
from border_hydra.config.resuming import apply_resume_overrides
from border_hydra.config.run import BatchedConfig
from border_hydra.config.secrets import check_variables
from border_hydra.console import configure_logging, ignoring_output_errors, log
from border_hydra.errors import InputError
from border_hydra.jobs.job import Job
from border_hydra.jobs.plan import Plan, SweepOptions, check_no_leftovers, plan_new, plan_resume
from border_hydra.jobs.result import RunResult, closing_summary, from_summary
from border_hydra.runs.folder import RunFolder, new_output_dir
from border_hydra.runs.trackers import check_tracker
from border_hydra.training import signals

if TYPE_CHECKING:
    from border_hydra.jobs.build import BuiltRun

__all__ = ["Job", "RunResult", "member_bytes", "resume_run", "run_job", "run_new", "run_pack"]

_NO_SWEEP = SweepOptions()


def run_new(job: Job, trust: bool) -> RunResult:
    """Train a job from the start. With `trust`, code that its dataset names may be imported."""
    return run_job(replace(job, trust=trust))


def run_job(job: Job, sweep_options: SweepOptions = _NO_SWEEP) -> RunResult:
    """Train a job; with `n_seeds` above 1, as a pack in seed-N/ folders."""
    plan = replace(plan_new(job), sweep_options=sweep_options)
    return report_result(plan, _train(plan))


def run_pack(jobs: list[Job], sweep_options: SweepOptions = _NO_SWEEP) -> list[RunResult]:
    """Train jobs together as a pack. They must have the same `pack_key`, and one seed each."""
    if len(jobs) == 1:
        return [run_job(jobs[0], sweep_options)]
    keys = {job.pack_key for job in jobs}
    if len(keys) > 1 or any(job.config.n_seeds > 1 for job in jobs):
        raise InputError(
            "Jobs share a pack only if they have n_seeds=1 and differ in seeds and scalars alone."
        )
    return _train(Plan(jobs, sweep_options=sweep_options))


def resume_run(
    run_dir: str | Path,
    overrides: Sequence[str] = (),
    trust: bool = False,
    sweep_options: SweepOptions = _NO_SWEEP,
) -> RunResult:
    """Continue a run, an `n_seeds` folder, or the pack that a run is a member of."""
    configure_logging()
    plan = replace(
        plan_resume(run_dir, lambda raw: apply_resume_overrides(raw, overrides), trust),
        sweep_options=sweep_options,
    )
    if not plan.done:
        return report_result(plan, _train(plan))
    summaries = {job.run_dir: RunFolder(job.run_dir).read_summary() for job in plan.jobs}
    if all(summary.get("status") == "pruned" for summary in summaries.values()):
        log.info("Its study pruned it. To train it in full: %s", RunFolder(run_dir).command("rerun"))
    elif all(summary.get("stopped_early") or summary.get("error") for summary in summaries.values()):
        log.info("It was stopped early. To go on, change what stopped it, under `callbacks` or `lightning`.")
    else:
        log.info("Nothing is left to train. To go on, raise the budget: trainer.max_opts=N.")
    return report_result(plan, [from_summary(path, summary) for path, summary in summaries.items()])


def member_bytes(raw: dict[str, Any]) -> int:
    """Estimate the memory that one more member with this config adds to a pack."""
    from border_hydra.envs.batched.identify import identified
    from border_hydra.jobs import memory, prepare

    with identified(resolve(raw).env) as env:
        config, spaces, _ = prepare.describe(resolve(raw, env=env), trust=False)
    return 0 if spaces is None else sum(memory.bytes_needed(config, spaces))


@contextmanager
def new_job(raw: dict[str, Any], run_dir: Path | None, trust: bool) -> Iterator[Job]:
    """Yield a job in `run_dir`, or in a new folder under outputs/ that is removed if it stays empty."""
    config = resolve(raw)
    folder = run_dir or new_output_dir(config.label)
    try:
        yield Job(raw, folder, trust=trust, resolved=config)
    finally:
        if run_dir is None:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def open_run(plan: Plan) -> Iterator["BuiltRun"]:
    """Build the plan's run, ready to be fitted. The checks that need no torch come before its import."""
    from border_hydra.envs.batched.identify import identified
    from border_hydra.jobs import memory, prepare

    configure_logging()
    with signals.graceful_stop(), ignoring_output_errors(), ExitStack() as stack:
        for job in plan.jobs:
            if not plan.resume:
                RunFolder(job.run_dir).check_unused()
                check_no_leftovers(job.run_dir)
            check_tracker(job.config.logger)
            check_variables(job.config.variables)
        if isinstance(env := stack.enter_context(identified(plan.jobs[0].config.env)), BatchedConfig):
            plan = replace(plan, jobs=[job.with_env(env) for job in plan.jobs])
        first = plan.jobs[0]
        resumed = RunFolder(first.run_dir) if plan.resume else None
        shared = prepare.prepare(first.config, first.trust, resumed, len(plan.jobs))
        memory.check_fits(first.config, shared.spaces, len(plan.jobs))

        from border_hydra.jobs.build import build_run

        with build_run(plan, shared) as run:
            yield run


def report_result(plan: Plan, members: list[RunResult]) -> RunResult:
    """Print the closing summary, unless a sweep does that, and return the plan's result."""
    result, raw = plan.result(members), plan.jobs[0].raw
    if not plan.sweep_options.quiet:
        summary = closing_summary(result, RunFolder(result.run_dir).needs_trust(), supplied.arguments(raw))
        with ignoring_output_errors():
            print(summary, flush=True)
    return result


def _train(plan: Plan) -> list[RunResult]:
    with open_run(plan) as run:
        run.fit()
    return run.members
