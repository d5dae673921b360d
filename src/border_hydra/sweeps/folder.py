"""The sweep folder: which jobs there are, their configs and how each ended.

sweep.json     the manifest
jobs/N.yaml    job N's resolved config, written before any job starts
jobs/N.json    how job N ended, written by the process that ran it
N/             job N's run folder
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from border_hydra.config.compose import apply_overrides
from border_hydra.config.parse import parse
from border_hydra.config.values import Count, Natural
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.errors import InputError
from border_hydra.runs.atomic import write_atomic
from border_hydra.runs.folder import MANIFEST, RunFolder, check_format


@dataclass(frozen=True)
class SweepJob:
    number: Natural
    subdir: str
    overrides: tuple[str, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)  # what a study drew for this trial


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "failed", "refused", "interrupted", "not started"]
    score: float | None = None
    cause: str | None = None


@dataclass(frozen=True)
class StudySettings:
    n_trials: Count = 20
    n_jobs: Count = 1
    sampler: Literal["tpe", "random"] = "tpe"
    n_startup_trials: Natural = 8
    seed: Natural = 0
    params: dict[str, Any] = field(default_factory=dict)
    start: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StudyRecord:
    settings: StudySettings
    overrides: tuple[str, ...]  # the command line's


@dataclass
class Manifest:
    format_version: int
    group: str
    launcher: dict[str, Any]  # see launchers.describe
    config_dirs: tuple[str, ...] = ()
    jobs: tuple[SweepJob, ...] = ()
    packs: tuple[tuple[Natural, ...], ...] = ()  # job numbers
    amendments: tuple[str, ...] = ()  # the overrides given to `resume`, which hold from then on
    study: StudyRecord | None = None


class SweepFolder:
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
        check_format(file, version)
        try:
            manifest: Manifest = parse(Manifest, data)
            if [job.number for job in manifest.jobs] != list(range(len(manifest.jobs))):
                raise InputError("Its jobs are not numbered from 0 in order.")
            if any(number >= len(manifest.jobs) for pack in manifest.packs for number in pack):
                raise InputError("A pack names a job that is not there.")
            self.check_subdirs([job.subdir for job in manifest.jobs])
        except InputError as error:
            raise InputError(f"{file} is damaged. {error}") from error
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomic(self.path / MANIFEST, json.dumps(asdict(manifest), indent=1) + "\n")

    @staticmethod
    def check_subdirs(subdirs: list[str]) -> None:
        """Each job needs a folder of its own, inside the sweep so that it moves with it."""
        seen: set[Path] = set()
        for path in map(Path, subdirs):
            if path.is_absolute() or ".." in path.parts or path.parts[:1] in ((), ("jobs",)) or path in seen:
                raise InputError(
                    f"hydra.sweep.subdir gives '{path}', but each job needs a folder of its own inside the "
                    "sweep's, other than jobs/. Leave it unset to number them."
                )
            seen.add(path)

    def run_dir(self, job: SweepJob) -> Path:
        return self.path / job.subdir

    def has_begun(self, job: SweepJob) -> bool:
        return RunFolder(self.run_dir(job)).holds_run()

    def config_file(self, job: SweepJob) -> Path:
        return self.path / "jobs" / f"{job.number}.yaml"

    def read_config(self, job: SweepJob, amendments: tuple[str, ...] = ()) -> dict[str, Any]:
        raw = read_yaml(self.config_file(job))
        if not isinstance(raw, dict):
            raise InputError(f"{self.config_file(job)} holds no config. Restore it from a copy of the sweep.")
        return apply_overrides(raw, amendments) if amendments else raw

    def write_config(self, job: SweepJob, raw: dict[str, Any]) -> None:
        self.config_file(job).parent.mkdir(exist_ok=True)
        write_atomic(self.config_file(job), dump_yaml(raw))

    def write_outcome(self, job: SweepJob, outcome: Outcome) -> None:
        self._outcome_file(job).parent.mkdir(exist_ok=True)
        write_atomic(self._outcome_file(job), json.dumps(asdict(outcome)) + "\n")

    def clear_outcome(self, job: SweepJob) -> None:
        self._outcome_file(job).unlink(missing_ok=True)

    def reported(self, job: SweepJob) -> bool:
        return self._outcome_file(job).exists()

    def outcome(self, job: SweepJob) -> Outcome:
        """What the job reported, or else what its folder shows. A job whose run was deleted starts anew."""
        begun = self.has_begun(job)
        try:
            outcome: Outcome = parse(Outcome, json.loads(self._outcome_file(job).read_bytes()))
        except (OSError, ValueError):
            return Outcome("interrupted" if begun else "not started")
        return Outcome("not started") if outcome.status == "finished" and not begun else outcome

    def _outcome_file(self, job: SweepJob) -> Path:
        return self.config_file(job).with_suffix(".json")
