"""Reads and writes the sweep folder, which lists the jobs, their configs and how each ended.

sweep.json     the manifest
jobs/N.yaml    job N's resolved config, written before any job starts
jobs/N.json    how job N ended, written by the process that ran it
jobs/N.scores.json   in a study with a pruner, job N's evaluations
N/             job N's run folder
base.yaml      in a sweep that `rerun` began, the config that its jobs vary
"""

import copy
import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from border_hydra.config.compose.composer import apply_overrides
from border_hydra.config.parse import parse
from border_hydra.config.population import PbtSettings
from border_hydra.config.resuming import keep_warmup
from border_hydra.config.score import RETURN, sign_of
from border_hydra.config.values import Count, Natural, Range
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.errors import InputError
from border_hydra.runs import migrate
from border_hydra.runs.atomic import write_atomic
from border_hydra.runs.folder import MANIFEST, RunFolder
from border_hydra.sweeps.grid import MAX_JOBS

BASE = "base.yaml"
_WRITERS = 32  # threads; the disk flushes many files at once in about the time of one
_AMENDED: dict[tuple[str, tuple[str, ...]], dict[str, Any]] = {}


@dataclass(frozen=True)
class JobRecord:
    """One job's entry in sweep.json."""

    number: Natural
    subdir: str
    overrides: tuple[str, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)  # what a study or a population drew for it


PackRecords = tuple[JobRecord, ...]  # the jobs that train together; a job alone is a pack of one


@dataclass(frozen=True)
class Outcome:
    """How a job ended, as jobs/N.json stores it."""

    status: Literal["finished", "pruned", "failed", "refused", "interrupted", "not started"]
    score: float | None = None
    cause: str | None = None
    diverged: bool = False

    @classmethod
    def pruned_at(cls, opts: int) -> "Outcome":
        return cls("pruned", cause=f"behind at opt {opts:,}")


@dataclass(frozen=True)
class StudySettings:
    """Configures a study, under `hydra/sweeper=optuna` or `+search=AGENT`."""

    n_trials: Annotated[int, Range(1, MAX_JOBS)] = 20
    """The trials in all, failed ones included."""
    n_jobs: Count = 1
    """The trials handed to the launcher at once. Raise it for a parallel or the packed launcher."""
    sampler: Literal["tpe", "random"] = "tpe"
    """How values are drawn."""
    n_startup_trials: Natural = 8
    """The random trials before TPE takes over."""
    seed: Natural = 0
    """The sampler's seed."""
    pruner: Literal["none", "median", "asha"] = "none"
    """`asha` ends a trial that is not in the better half at evaluation `prune_after`, or at twice, four
    times that and so on. `median` ends one that has never reached the finished trials' median, once there
    are five."""
    prune_after: Count = 2
    """The first evaluation at which a trial can be pruned. Those within the warm-up do not count."""
    params: dict[str, Any] = field(default_factory=dict)
    """The search space: a sweep for each key, in Hydra's grammar."""
    start: dict[str, Any] = field(default_factory=dict)
    """The first trial's values, as in `{optimizer.lr:1e-3}`."""


@dataclass(frozen=True)
class StudyRecord:
    """What sweep.json stores so that a study can draw more trials after a resume."""

    settings: StudySettings
    overrides: tuple[str, ...]  # those of the command line
    tasks: tuple[tuple[str, ...], ...] = ((),)  # the overrides of each; a trial is a job on each, in turn


@dataclass
class Manifest:
    """The content of sweep.json."""

    format_version: int
    group: str  # the name under which the trackers group its runs
    launcher: dict[str, Any]  # see launchers.to_record
    config_dirs: tuple[str, ...] = ()
    jobs: tuple[JobRecord, ...] = ()
    packs: tuple[tuple[Natural, ...], ...] = ()  # job numbers
    amendments: tuple[str, ...] = ()  # the overrides given to `resume`, which hold from then on
    study: StudyRecord | None = None
    pbt: PbtSettings | None = None  # with these, each pack is a population
    from_run: bool = False  # whether `rerun` began the sweep, which then has a base.yaml
    job_settings: tuple[str, ...] = ()  # the jobs' keys under `hydra`, which a resume does not apply

    @property
    def jobs_per_trial(self) -> int:
        return len(self.study.tasks) if self.study else 1

    @property
    def trials(self) -> list[tuple[JobRecord, ...]]:
        """The jobs of each of a study's trials."""
        size = self.jobs_per_trial
        return [self.jobs[first : first + size] for first in range(0, len(self.jobs), size)]

    @property
    def undrawn(self) -> int:
        """The number of jobs that the study has yet to add, which is 0 for any other sweep."""
        planned = self.study.settings.n_trials * self.jobs_per_trial if self.study else 0
        return max(planned - len(self.jobs), 0)


class SweepFolder:
    """Reads and writes the files of one sweep. The sweep's process and its workers all use it."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()

    def read_manifest(self) -> Manifest:
        file = self.path / MANIFEST
        try:
            data = json.loads(file.read_bytes())
            version = int(data["format_version"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{file} is not a sweep's manifest ({error}). Restore it, or resume each job's folder alone."
            ) from error
        migrate.check_format(file, version)
        try:
            manifest: Manifest = parse(Manifest, data)
            if [job.number for job in manifest.jobs] != list(range(len(manifest.jobs))):
                raise InputError("Its jobs are not numbered from 0 in order.")
            if any(number >= len(manifest.jobs) for pack in manifest.packs for number in pack):
                raise InputError("A pack names a job that is not there.")
            if not manifest.jobs_per_trial or len(manifest.jobs) % manifest.jobs_per_trial:
                raise InputError("Its trials do not each have a job for every task.")
            self.check_subdirs([job.subdir for job in manifest.jobs])
        except InputError as error:
            raise InputError(f"{file} is damaged. {error}") from error
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomic(self.path / MANIFEST, json.dumps(migrate.stamped(asdict(manifest)), indent=1) + "\n")

    @staticmethod
    def check_subdirs(subdirs: list[str]) -> None:
        """Refuse job folders that are shared, or that lie outside the sweep and would not move with it."""
        seen: set[Path] = set()
        for path in map(Path, subdirs):
            if path.is_absolute() or ".." in path.parts or path.parts[:1] in ((), ("jobs",)) or path in seen:
                raise InputError(
                    f"hydra.sweep.subdir gives '{path}', but each job needs a folder of its own inside the "
                    "sweep's, other than jobs/. Leave it unset to number them."
                )
            seen.add(path)

    def run_dir(self, job: JobRecord) -> Path:
        return self.path / job.subdir

    def has_begun(self, job: JobRecord) -> bool:
        return RunFolder(self.run_dir(job)).holds_run()

    def was_refused(self) -> bool:
        """Return whether this holds a sweep whose every job was refused before it wrote anything."""
        with suppress(InputError):
            jobs = self.read_manifest().jobs
            return bool(jobs) and all(
                self.outcome(j).status == "refused" and not self.has_begun(j) for j in jobs
            )
        return False

    def remove_records(self) -> None:
        """Delete the sweep's own files, so that another can take the folder."""
        for job in self.read_manifest().jobs:
            self.config_file(job).unlink(missing_ok=True)
            self.clear_outcome(job)
        (self.path / BASE).unlink(missing_ok=True)
        (self.path / MANIFEST).unlink()

    def run_dirs(self, job: JobRecord) -> list[Path]:
        """Return the job's run folder, or with `n_seeds` the folder of each seed."""
        path = self.run_dir(job)
        return sorted(file.parent for file in path.glob("seed-*/config.yaml")) or [path]

    def failure(self, job: JobRecord, cause: str) -> Outcome:
        """Return the outcome of a job whose pack has crashed: failed, unless it was already pruned."""
        with suppress(InputError):
            summaries = [RunFolder(run).read_summary() for run in self.run_dirs(job)]
            if all(summary.get("status") == "pruned" for summary in summaries):
                return Outcome.pruned_at(summaries[0]["opt_steps"])
        return Outcome("failed", cause=cause)

    def record_lost(self, pack: PackRecords, cause: str) -> None:
        """Record a failure for each job of the pack whose process ended without writing an outcome."""
        for job in pack:
            if not self.has_outcome(job):
                self.write_outcome(job, self.failure(job, cause))

    def config_file(self, job: JobRecord) -> Path:
        return self.path / "jobs" / f"{job.number}.yaml"

    def scores_file(self, job: JobRecord) -> Path:
        return self.config_file(job).with_suffix(".scores.json")

    def score_sign(self, job: JobRecord) -> int:
        """Return 1 if a higher score is better for this job, and −1 if a lower one is."""
        return sign_of((self.read_config(job).get("evaluation") or {}).get("score", RETURN))

    def read_config(self, job: JobRecord, amendments: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return the job's config with `amendments`, the overrides given to `resume`, applied."""
        raw = _read_config(self.config_file(job))
        if not amendments:
            return raw
        key = (repr(raw), amendments)  # composing takes a tenth of a second, and a resume asks many times
        if key not in _AMENDED:
            _AMENDED[key] = keep_warmup(raw, apply_overrides(raw, amendments))
        return copy.deepcopy(_AMENDED[key])

    def read_base(self) -> dict[str, Any]:
        return _read_config(self.path / BASE)

    def write_base(self, raw: dict[str, Any]) -> None:
        write_atomic(self.path / BASE, dump_yaml(migrate.stamped(raw)))

    def write_configs(self, jobs: Sequence[tuple[JobRecord, dict[str, Any]]]) -> None:
        # PyYAML is slow and the jobs share most sections, so each distinct section is dumped once.
        sections: dict[str, str] = {}
        texts = {}
        for job, raw in jobs:
            parts = {repr(item): dict([item]) for item in migrate.stamped(raw).items()}
            sections |= {name: dump_yaml(part) for name, part in parts.items() if name not in sections}
            texts[self.config_file(job)] = "".join(sections[name] for name in parts)
        if texts:
            (self.path / "jobs").mkdir(exist_ok=True)
        with ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(write_atomic, texts, texts.values()))

    def write_outcome(self, job: JobRecord, outcome: Outcome) -> None:
        self._outcome_file(job).parent.mkdir(exist_ok=True)
        write_atomic(self._outcome_file(job), json.dumps(asdict(outcome)) + "\n")

    def clear_outcome(self, job: JobRecord) -> None:
        self._outcome_file(job).unlink(missing_ok=True)

    def has_outcome(self, job: JobRecord) -> bool:
        return self._outcome_file(job).exists()

    def outcome(self, job: JobRecord) -> Outcome:
        """Return the outcome that the job wrote, or else the one that its run folder implies.

        A finished or pruned job whose run folder was deleted counts as not started.
        """
        begun = self.has_begun(job)
        try:
            outcome: Outcome = parse(Outcome, json.loads(self._outcome_file(job).read_bytes()))
        except (OSError, ValueError):
            return Outcome("interrupted" if begun else "not started")
        deleted = outcome.status in ("finished", "pruned") and not begun
        return Outcome("not started") if deleted else outcome

    def return_value(self, job: JobRecord) -> float:
        """Return the job's score as Hydra's callbacks and sweepers get it: NaN if there is none."""
        score = self.outcome(job).score
        return math.nan if score is None else score

    def _outcome_file(self, job: JobRecord) -> Path:
        return self.config_file(job).with_suffix(".json")


def own_overrides(jobs: Sequence[JobRecord]) -> list[str]:
    """Return each job's overrides as one string, without those that all the jobs share."""
    shared = set.intersection(*(set(job.overrides) for job in jobs)) if jobs else set()
    return [" ".join(text for text in job.overrides if text not in shared) for job in jobs]


def _read_config(file: Path) -> dict[str, Any]:
    raw = read_yaml(file)
    if not isinstance(raw, dict):
        raise InputError(f"{file} holds no config. Restore it from a copy of the sweep.")
    return migrate.config(raw, file)
