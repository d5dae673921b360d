"""Continues a sweep from its folder, for `border-hydra resume SWEEP`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from border_hydra.config.compose.composer import apply_overrides
from border_hydra.config.compose.overrides import key_of, normalize_overrides, parse_override, path_override
from border_hydra.config.compose.raw import Raw, translated_errors, value_at
from border_hydra.config.paths import absolute
from border_hydra.config.resolve import resolve
from border_hydra.config.resuming import apply_resume_overrides, changed_keys
from border_hydra.config.schema import affects_learning, marks
from border_hydra.console import log
from border_hydra.errors import InputError, require
from border_hydra.jobs import resume
from border_hydra.runs.folder import RunFolder
from border_hydra.sweeps.folder import SweepFolder
from border_hydra.sweeps.launch import launchers
from border_hydra.sweeps.multirun import open_sweep
from border_hydra.sweeps.summary import finish_sweep
from border_hydra.sweeps.sweep import Sweep
from border_hydra.sweeps.trust import check_sweep_trusted

FOR_LAUNCHER = ("hydra/launcher=", "hydra.launcher.")
FOR_STUDY = ("hydra.sweeper.n_trials=", "hydra.sweeper.n_jobs=")


def resume_sweep(
    path: Path | str, overrides: Sequence[str] = (), trust: bool = False, config_dirs: Sequence[Path] = ()
) -> int:
    """Skip what finished, continue what stopped and start what never began. Returns the exit status."""
    folder = SweepFolder(Path(path))
    manifest = folder.read_manifest()
    manifest.config_dirs = tuple(dict.fromkeys([*map(str, config_dirs), *manifest.config_dirs]))
    for_launcher = [text for text in overrides if text.lstrip("+~").startswith(FOR_LAUNCHER)]
    for_study = [text for text in overrides if manifest.study and text.startswith(FOR_STUDY)]
    for_jobs = [text for text in overrides if text not in for_launcher + for_study]
    for text in for_jobs:
        if manifest.study:
            raise InputError(
                f"{text} cannot apply to a study, whose trials must stay comparable. It takes "
                "hydra.sweeper.n_trials, hydra.sweeper.n_jobs and the launcher's settings."
            )
        if text.lstrip("+~").startswith(("hydra.", "hydra/")):
            raise InputError(f"{text} cannot apply to a sweep that has begun. Only its launcher can change.")

    new_launcher = any(text.startswith("hydra/launcher=") for text in for_launcher)
    if not trust:
        # A launcher named on the command line drops the recorded one, which then needs no trust.
        check_sweep_trusted(
            folder, replace(manifest, launcher={"name": "basic"}) if new_launcher else manifest
        )
    importable = [Path(d) for d in manifest.config_dirs if trust and Path(d).is_dir()]
    recorded = [] if new_launcher else [f"hydra/launcher={manifest.launcher.get('name')}"]
    base = folder.read_base() if manifest.study and manifest.from_run else None
    if manifest.job_settings:
        log.info("This sweep began with %s, which a resume does not apply.", ", ".join(manifest.job_settings))

    with open_sweep(recorded + for_launcher, importable, base) as sweep:
        if not new_launcher:
            with translated_errors(for_launcher):
                launchers.restore(sweep.cfg, manifest.launcher, for_launcher)
        sweep.reopen(folder, manifest, trust)
        if manifest.study:
            require("optuna", "optuna", "hydra/sweeper=optuna")
            from border_hydra.sweeps.study.study import continue_study

            continue_study(sweep, manifest.study, for_study)
        else:
            _amend(sweep, for_jobs)
            sweep.run([job for job in manifest.jobs if folder.outcome(job).status != "finished"])
        return finish_sweep(sweep)


def _amend(sweep: Sweep, overrides: list[str]) -> None:
    """Check the overrides against every job, then record them, so that a later resume completes them."""
    folder, manifest = sweep.folder, sweep.manifest
    overrides = [_with_absolute_paths(text) for text in overrides]
    before = [folder.read_config(job, manifest.amendments) for job in manifest.jobs]
    after = [apply_resume_overrides(raw, overrides) for raw in before]
    _check_jobs_still_differ(sweep, before, after)
    for job, raw in zip(manifest.jobs, after, strict=True):
        resolve(raw)
        if overrides and folder.has_begun(job):
            summaries = [RunFolder(run).read_summary() for run in folder.run_dirs(job)]
            resume.nothing_left(summaries, raw, raw, folder.run_dir(job))  # refuses a spent budget
    if overrides and manifest.jobs:
        # An earlier override stays unless the new ones undo it, as a budget in other units does.
        kept = [
            text
            for text in manifest.amendments
            if text.startswith("~") or apply_overrides(raw, [text]) == raw
        ]
        manifest.amendments = (*kept, *overrides)
        for job in manifest.jobs:
            folder.clear_outcome(job)
    folder.write_manifest(manifest)


def _with_absolute_paths(override: str) -> str:
    """Make the override's paths absolute, since it also holds for later resumes from other directories."""
    key = key_of(override)
    if not marks(key).get("path") or override.startswith("~"):
        return override
    value = parse_override(*normalize_overrides([override], sweep=False)).value()
    if (pinned := absolute(value, Path())) == value:
        return override
    if isinstance(pinned, list):
        return f"{key}=[{','.join(path_override(key, path).partition('=')[2] for path in pinned)}]"
    return path_override(key, pinned)


def _check_jobs_still_differ(sweep: Sweep, before: list[Raw], after: list[Raw]) -> None:
    """Refuse overrides that would give every job the same value for a key that was swept."""
    for key in sorted({key for pair in zip(before, after, strict=True) for key in changed_keys(*pair)}):
        old, new = ({repr(value_at(raw, key)) for raw in raws} for raws in (before, after))
        if len(new) >= len(old):
            continue
        if marks(key).get("path"):
            raise InputError(
                f"This sweep's jobs differ in {key}, so one value would replace the data of some. Put the "
                "files back, or resume the job whose data has moved, and then the sweep: "
                f"border-hydra resume {sweep.shown_path}/JOB {key}=PATH"
            )
        if affects_learning(key):
            raise InputError(
                f"This sweep's jobs differ in {key}, and one value would make them the same experiment. "
                f"Resume each job with a value of its own: border-hydra resume {sweep.shown_path}/JOB "
                f"{key}=VALUE"
            )
