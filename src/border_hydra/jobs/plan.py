"""Decides which jobs train together, in which folders, and whether they start anew or resume."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from border_hydra.config.compose.raw import Raw, rebase, value_at
from border_hydra.config.parse import parse_value
from border_hydra.config.paths import pin_paths
from border_hydra.config.population import Lineage, PbtSettings
from border_hydra.config.resolve import enabled_callbacks
from border_hydra.config.resuming import changed_keys, check_changes, keep_warmup, with_stored
from border_hydra.config.schema import with_defaults, with_own_defaults
from border_hydra.config.trust import check_links
from border_hydra.config.values import Count
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.jobs.job import Job
from border_hydra.jobs.result import RunResult, combine_seeds
from border_hydra.jobs.resume import nothing_left
from border_hydra.runs import migrate
from border_hydra.runs.artifacts import keep_pinned_init, pin_init
from border_hydra.runs.folder import RunFolder
from border_hydra.training.pruner import Pruner


@dataclass(frozen=True)
class SweepOptions:
    """Holds what a sweep changes in how its jobs run: their output, their pruning and their evolution."""

    quiet: bool = False  # the sweep shows their progress and their results
    pruner: Pruner | None = None
    pbt: PbtSettings | None = None


@dataclass(frozen=True)
class Plan:
    """Lists the jobs that train together as one pack, and says how they start."""

    jobs: list[Job]  # the pack's members
    parent: Job | None = None  # the job with `n_seeds` that they come from
    named_member: int = 0  # without a parent, the index of the member that the user named
    resume: bool = False
    done: bool = False  # a resume that has nothing left to train
    callbacks_changed: bool = False  # if a resume changes the callbacks, their early stop no longer holds
    sweep_options: SweepOptions = SweepOptions()
    stored_pbt: PbtSettings | None = None  # so that a population also evolves when resumed without its sweep

    @property
    def pbt(self) -> PbtSettings | None:
        """The settings of population-based training, if the members are a population."""
        return self.sweep_options.pbt or self.stored_pbt

    def result(self, members: list[RunResult]) -> RunResult:
        """Return the mean over the seeds, or the result of the member that the user named."""
        return combine_seeds(self.parent.run_dir, members) if self.parent else members[self.named_member]


def plan_new(job: Job) -> Plan:
    """Plan a new run, with one member for each seed."""
    if (raw := pin_init(job.raw, {})) is not job.raw:
        job = replace(job, raw=raw, resolved=None)
    if job.config.n_seeds == 1:
        return Plan([job])
    RunFolder(job.run_dir).check_unused()
    return Plan(job.seeds(), job)


def plan_resume(
    run_dir: str | Path, changed: Callable[[Raw], Raw], trust: bool, live: Raw | None = None
) -> Plan:
    """Plan the resume of a run, an `n_seeds` folder, or the pack that a run is a member of.

    `changed` edits each member's saved config. `live` is the config that the calling program composed, if
    any: code that it names needs no trust.
    """
    folder = RunFolder(run_dir)
    raw = _read(folder.path, trust, live)
    parent = None
    if parse_value(Count, raw.get("n_seeds", 1), "n_seeds") > 1:
        parent = Job(keep_warmup(raw, changed(raw)), folder.path, trust=trust)
        paths = [job.run_dir for job in parent.seeds()]
        begun = [member for member in map(RunFolder, paths) if member.holds_run()]
        if begun:
            _pack_folders(begun[0])  # refuses a pack that has lost a member
        if not all(RunFolder(path).holds_run() for path in paths):  # it died before they had their configs
            return Plan(parent.seeds(), parent, resume=True)
    else:
        paths = _pack_folders(folder)
    raws = [_read(path, trust, live) for path in paths]
    jobs = [
        Job(keep_warmup(own, changed(own)), path, trust=trust) for own, path in zip(raws, paths, strict=True)
    ]
    summaries = [RunFolder(path).read_summary() for path in paths]
    return Plan(
        jobs,
        parent,
        named_member=0 if parent else paths.index(folder.path),
        resume=True,
        done=nothing_left(summaries, raws[0], jobs[0].raw, folder.path),
        callbacks_changed=enabled_callbacks(raws[0]) != jobs[0].config.callbacks,
        stored_pbt=next((lineage.settings for lineage in map(Lineage.of, summaries) if lineage), None),
    )


def plan_resume_from_config(job: Job) -> Plan:
    """Plan the resume of the run in the job's folder, with the job's config in place of overrides.

    The two configs may differ only in what a resume can change.
    """
    stored, asked = _read(job.run_dir, job.trust, job.raw), pin_paths(job.raw)
    stored, asked = (with_own_defaults(raw, job.config.agent) for raw in (stored, asked))
    asked["vars"] = stored.get("vars", {})  # what they change shows in the keys that refer to them
    if "variables" in stored:
        waived = {name: None for name, value in asked.get("variables", {}).items() if value is None}
        asked["variables"] = stored["variables"] | waived
    asked = _keep_original_defaults(keep_pinned_init(asked, stored), stored, job.run_dir)
    if value_at(asked, "trainer.warmup_period") is None:  # a resume may have fixed it
        asked["trainer"] = asked["trainer"] | {"warmup_period": value_at(stored, "trainer.warmup_period")}
    if job.config.dataset.source is not None:  # the folder also holds what the run took from its dataset
        if job.config.dataset.ref_min_score is None:
            for name in ("ref_min_score", "ref_max_score"):
                asked["dataset"][name] = stored["dataset"].get(name)
        if not job.config.env.id:
            asked["env"] = stored["env"]
    check_changes(stored, asked)
    # The members of a pack differ, so each gets only what has changed.
    return plan_resume(job.run_dir, lambda member: rebase(asked, stored, member), job.trust, job.raw)


def _keep_original_defaults(asked: Raw, stored: Raw, run_dir: Path) -> Raw:
    """Undo the differences in `asked` that come from defaults which a release has changed since."""
    recorded = [*run_dir.glob("spaces.json"), *run_dir.glob("seed-*/spaces.json")]
    if not recorded:
        return asked
    outdated = migrate.outdated_defaults(RunFolder(recorded[0].parent).stored_spaces(), asked)
    keys = [key for key in changed_keys(with_defaults(stored), with_defaults(asked)) if key in outdated]
    if keys:
        log.info(f"The run keeps the values that it began with: {', '.join(keys)}.")
    return with_stored(asked, stored, keys)


def _read(run_dir: Path, trust: bool, live: Raw | None) -> Raw:
    """Read a run's saved config, and make the checks that an untrusted folder needs."""
    folder = RunFolder(run_dir)
    raw = folder.read_config(trust) if trust or live is None else folder.read_config_like(live)
    check_links(folder.path, trust or live is not None)
    return raw


def check_no_leftovers(run_dir: Path) -> None:
    """Refuse a folder that holds files which a new run would overwrite."""
    if (run_dir / ".lock").exists() and (run_dir / "spaces.json").exists():
        return  # left by a run that was killed before it wrote its config
    for name in ("best", "last", "checkpoints", "metrics.jsonl", "summary.json", "spaces.json"):
        if (run_dir / name).exists():
            raise InputError(
                f"{run_dir} already has {name}, which a run would overwrite. Choose another folder."
            )


def _pack_folders(folder: RunFolder) -> list[Path]:
    """Return the folders of the run's pack in order, and refuse a pack that has lost a member."""
    pack = folder.read_summary().get("pack") or {}
    if pack.get("size", 1) == 1:
        return [folder.path]
    paths = [Path(os.path.normpath(folder.path.resolve() / relative)) for relative in pack["members"]]
    paths[pack["index"]] = folder.path
    for index, path in enumerate(paths):
        theirs = RunFolder(path).read_summary().get("pack") or {}
        if (theirs.get("id"), theirs.get("index")) != (pack["id"], index):
            raise InputError(
                f"{folder.path} was trained in a pack of {pack['size']} and resumes with it, "
                f"but member {index} is not at {path}. Put it back there."
            )
        if not RunFolder(path).holds_run():
            RunFolder(path).adopt_staged_config()
    return paths
