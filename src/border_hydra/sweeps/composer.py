"""Composing the jobs of a sweep, before anything of them is written."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig

from border_hydra.config.compose.composer import job_settings, output_dir, raw_in, set_by_user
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
from border_hydra.sweeps.folder import JobRecord
from border_hydra.sweeps.launch.hydra_jobs import HydraJobs

# Any interpolation but `now`, whose value in the sweep's folder is the same for all jobs.
_VARYING_FOLDER = re.compile(r"\$\{(?!now:)")


@dataclass(frozen=True)
class ComposedJob:
    job: JobRecord
    raw: Raw | None  # None: a trial whose values cannot go together
    root: Path = Path()  # its hydra.sweep.dir
    job_settings: tuple[str, ...] = ()  # the keys under `hydra` that act on it
    surroundings: str = ""  # equal for jobs that those keys let share a process
    refusal: str | None = None
    set_by_user: frozenset[str] = frozenset()

    @cached_property
    def to_train(self) -> Job:
        return Job(self.raw or {}, self.root / self.job.subdir)


class Composer:
    """Most of a large sweep's jobs differ from an earlier one in a few numbers, and are made from that."""

    def __init__(self, context: HydraContext, master: DictConfig) -> None:
        self._hydra = HydraJobs(context, master)
        self._models: dict[tuple[str, ...], ComposedJob | None] = {}  # None: each needs Hydra

    def compose(self, overrides: Sequence[str], number: int) -> ComposedJob:
        form, numbers = _form_and_numbers(overrides)
        form += tuple(as_written(self._hydra.master.hydra.overrides.hydra))  # these gain the sweep's folder
        if (model := self._models.get(form)) is not None:
            raw = model.raw or {}
            for key, value in numbers.items():
                raw = with_value(raw, key, value)
            return replace(model, job=JobRecord(number, str(number), tuple(overrides)), raw=raw)
        with translated_errors(list(overrides)):
            cfg = self._hydra.compose(overrides, number)
        composed = self._read(cfg, overrides, number)
        if form not in self._models:
            self._models[form] = composed if _numbers_stay_put(cfg, composed, numbers) else None
        return composed

    def _read(self, cfg: DictConfig, overrides: Sequence[str], number: int) -> ComposedJob:
        root = Path(os.path.abspath(output_dir(cfg, "sweep")))
        with resolving(cfg):
            subdir = str(cfg.hydra.sweep.subdir)
        raw = pin_paths(raw_in(cfg, root / subdir))
        used = job_settings(cfg)
        needs_own_process = "hydra.job.chdir" in used or "hydra.job_logging" in used
        surroundings = repr(number if needs_own_process else used.get("hydra.job.env_set"))
        given = frozenset(set_by_user(self._hydra.context.config_loader))
        job = JobRecord(number, subdir, tuple(overrides))
        return ComposedJob(job, raw, root, tuple(used), surroundings, set_by_user=given)


def _form_and_numbers(overrides: Sequence[str]) -> tuple[tuple[str, ...], dict[str, float]]:
    """The overrides without the numbers that they give to keys which no other one touches, and those.

    The form keeps all that composing can ask of a number: its type, and whether it is 0.
    """
    texts = normalize_overrides(overrides, sweep=False)
    keys = [key_of(text) for text in texts]
    # Brackets are another way to name a part of a key.
    paths = [re.sub(r"\[(\w*)\]", r".\1", key) + "." for key in keys]
    form, numbers = [], {}
    for text, key, path in zip(texts, keys, paths, strict=True):
        parsed = parse_override(text)
        value = None if parsed.is_delete() or parsed.is_hydra_override() else parsed.value()
        alone = sum(path.startswith(other) or other.startswith(path) for other in paths) == 1
        if alone and isinstance(value, int | float) and not isinstance(value, bool):
            numbers[key] = value
            text = f"{text.partition('=')[0]} {type(value).__name__} {bool(value)}"
        form.append(text)
    return tuple(form), numbers


def _numbers_stay_put(cfg: DictConfig, composed: ComposedJob, numbers: dict[str, float]) -> bool:
    """Whether each is in the config as it was given, and nothing can depend on it or on the job's number."""
    written = as_written(cfg)
    folders = written.pop("hydra")["sweep"]
    return (
        folders["subdir"] == "${hydra.job.num}"
        and not composed.job_settings
        and not _VARYING_FOLDER.search(str(folders["dir"]))
        and "${" not in repr(written)
        and all(repr(value_at(composed.raw, key)) == repr(value) for key, value in numbers.items())
    )
