"""Composes the config of each job of a sweep, before anything is written."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig

from border_hydra.config.compose.composer import job_settings, output_dir, raw_for_folder, set_by_user
from border_hydra.config.compose.overrides import key_of, normalize_overrides, parse_override
from border_hydra.config.compose.raw import (
    Raw,
    as_written,
    resolving,
    translated_errors,
    value_at,
    with_value,
)
from border_hydra.config.paths import pin_paths
from border_hydra.jobs.job import Job
from border_hydra.runs.artifacts import pin_init
from border_hydra.sweeps.folder import JobRecord
from border_hydra.sweeps.launch.hydra_jobs import HydraJobs

# Any interpolation but `now`, whose value in the sweep's folder is the same for all jobs.
_VARYING_FOLDER = re.compile(r"\$\{(?!now:)")


@dataclass(frozen=True)
class ComposedJob:
    """One job of a sweep, with its config and its folder."""

    job: JobRecord
    raw: Raw | None  # None: a trial whose values cannot go together
    root: Path = Path()  # its hydra.sweep.dir
    job_settings: tuple[str, ...] = ()  # the `hydra` keys that are set for it, such as hydra.job.chdir
    process_key: str = ""  # jobs may share a process only if this is equal
    refusal: str | None = None  # why `raw` is None
    set_by_user: frozenset[str] = frozenset()

    @cached_property
    def to_train(self) -> Job:
        return Job(self.raw or {}, self.root / self.job.subdir)


class Composer:
    """Composes a sweep's jobs, using earlier jobs as templates where it can.

    Most jobs differ from an earlier one in a few numbers. Setting those in a copy is twenty times as fast as
    going through Hydra, even with the merged files that `ProjectLoader` caches.
    """

    def __init__(self, context: HydraContext, master: DictConfig) -> None:
        self._hydra = HydraJobs(context, master)
        self._templates: dict[tuple[str, ...], ComposedJob | None] = {}  # None: each needs Hydra
        self._versions: dict[str, str] = {}  # what each alias in `init.run` stands for

    def compose(self, overrides: Sequence[str], number: int) -> ComposedJob:
        """Compose the job with these overrides and this number."""
        pattern, numbers = _split_numbers(overrides)
        # Hydra's own overrides change when the sweep has made its folder.
        pattern += tuple(as_written(self._hydra.master.hydra.overrides.hydra))
        if (template := self._templates.get(pattern)) is not None:
            raw = template.raw or {}
            for key, value in numbers.items():
                raw = with_value(raw, key, value)
            return replace(template, job=JobRecord(number, str(number), tuple(overrides)), raw=raw)
        with translated_errors(list(overrides)):
            cfg = self._hydra.compose(overrides, number)
        composed = self._read(cfg, overrides, number)
        if pattern not in self._templates:
            self._templates[pattern] = composed if _can_be_template(cfg, composed, numbers) else None
        return composed

    def _read(self, cfg: DictConfig, overrides: Sequence[str], number: int) -> ComposedJob:
        root = Path(os.path.abspath(output_dir(cfg, "sweep")))
        with resolving(cfg):
            subdir = str(cfg.hydra.sweep.subdir)
        raw = pin_init(pin_paths(raw_for_folder(cfg, root / subdir)), self._versions)
        used = job_settings(cfg)
        needs_own_process = "hydra.job.chdir" in used or "hydra.job_logging" in used
        process_key = repr(number if needs_own_process else used.get("hydra.job.env_set"))
        given = frozenset(set_by_user(self._hydra.context.config_loader))
        job = JobRecord(number, subdir, tuple(overrides))
        return ComposedJob(job, raw, root, tuple(used), process_key, set_by_user=given)


def _split_numbers(overrides: Sequence[str]) -> tuple[tuple[str, ...], dict[str, float]]:
    """Split the overrides into a pattern and the numbers that fill it.

    A number is taken out only if no other override touches its key. The pattern keeps all that composing can
    depend on: the number's type, and whether it is 0.
    """
    texts = normalize_overrides(overrides, sweep=False)
    keys = [key_of(text) for text in texts]
    # Brackets are another way to name a part of a key.
    paths = [re.sub(r"\[(\w*)\]", r".\1", key) + "." for key in keys]
    pattern, numbers = [], {}
    for text, key, path in zip(texts, keys, paths, strict=True):
        parsed = parse_override(text)
        value = None if parsed.is_delete() or parsed.is_hydra_override() else parsed.value()
        alone = sum(path.startswith(other) or other.startswith(path) for other in paths) == 1
        if alone and isinstance(value, int | float) and not isinstance(value, bool):
            numbers[key] = value
            text = f"{text.partition('=')[0]} {type(value).__name__} {bool(value)}"
        pattern.append(text)
    return tuple(pattern), numbers


def _can_be_template(cfg: DictConfig, composed: ComposedJob, numbers: dict[str, float]) -> bool:
    """Return whether other jobs can be made from this one just by replacing its numbers.

    Each must be in the config as it was given, and nothing may depend on it or on the job's number.
    """
    written = as_written(cfg)
    folders = written.pop("hydra")["sweep"]
    return (
        folders["subdir"] == "${hydra.job.num}"
        and not composed.job_settings
        and not _VARYING_FOLDER.search(str(folders["dir"]))
        and "${" not in repr(written)
        and all(repr(value_at(composed.raw, key)) == repr(value) for key, value in numbers.items())
    )
