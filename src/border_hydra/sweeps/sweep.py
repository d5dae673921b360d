"""A live sweep: it takes jobs from a sweeper, records them, and has the launcher run them."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from border_hydra.config.compose import to_raw, translated_errors
from border_hydra.config.paths import pin_paths
from border_hydra.config.resolve import resolve
from border_hydra.config.trust import check_trusted
from border_hydra.errors import InputError
from border_hydra.runs.console import log, shell_path
from border_hydra.runs.folder import FORMAT_VERSION, MANIFEST, RunFolder, new_output_dir
from border_hydra.sweeps import launchers
from border_hydra.sweeps.dispatch import Dispatcher, path_override
from border_hydra.sweeps.folder import Manifest, Outcome, SweepFolder, SweepJob
from border_hydra.sweeps.packing import PackSettings, plan_packs
from border_hydra.sweeps.stopping import StopFile, stop_on_signal
from border_hydra.sweeps.task import Task, Unit
from border_hydra.sweeps.trust import check_sweep_trusted


@dataclass(frozen=True)
class Candidate:
    job: SweepJob
    raw: dict[str, Any] | None  # None: a trial whose values cannot go together
    refusal: str | None = None


class Sweep:
    """Its first jobs, or `reopen`, give it a folder; until then it only composes, and has written nothing."""

    folder: SweepFolder
    stop: StopFile

    def __init__(self, context: HydraContext, cfg: DictConfig, config_dirs: Sequence[Path]) -> None:
        self.context = context
        self.cfg = cfg
        folders = tuple(str(folder.absolute()) for folder in config_dirs)
        self.manifest = Manifest(FORMAT_VERSION, "", launchers.describe(cfg), folders)
        self.fresh = True
        self.trust = True
        self.is_open = False
        self._held = ExitStack()

    def __enter__(self) -> "Sweep":
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def compose(self, overrides: Sequence[str], number: int) -> Candidate:
        with translated_errors(list(overrides)):
            cfg = self.context.config_loader.load_sweep_config(self.cfg, list(overrides))
            with open_dict(cfg):
                cfg.hydra.job.num = cfg.hydra.job.id = number
            subdir = str(cfg.hydra.sweep.subdir)
            raw = to_raw(cfg)
        if not self.trust:
            check_trusted(raw, self.folder.path, False)
        resolve(raw)
        return Candidate(SweepJob(number, subdir, tuple(overrides)), pin_paths(raw))

    def add(self, candidates: Sequence[Candidate]) -> list[SweepJob]:
        """Record new jobs, with the packs they will run in, so that a resume finds them."""
        jobs = [candidate.job for candidate in candidates]
        SweepFolder.check_subdirs([job.subdir for job in (*self.manifest.jobs, *jobs)])
        raws = {c.job.number: c.raw for c in candidates if c.raw is not None}
        self._plan_packs(raws)
        if not self.is_open:
            self._create(jobs)
        elif taken := [job for job in jobs if self.folder.has_begun(job)]:
            raise InputError(f"{self.folder.run_dir(taken[0])} holds a run from outside this sweep. Move it.")
        for candidate in candidates:
            if candidate.raw is None:
                self.folder.write_outcome(candidate.job, Outcome("refused", cause=candidate.refusal))
            else:
                self.folder.write_config(candidate.job, candidate.raw)
                self.folder.clear_outcome(candidate.job)
        self.manifest.jobs += tuple(jobs)
        self.folder.write_manifest(self.manifest)
        return jobs

    def run(self, jobs: Sequence[SweepJob]) -> None:
        """Start or continue these jobs, each with the rest of its pack, and wait for them."""
        if not jobs or self.stop.get() is not None:
            return
        launchers.check_available(self.cfg)
        pack_of = {number: pack for pack in self.manifest.packs for number in pack}
        packs = dict.fromkeys(pack_of.get(job.number, (job.number,)) for job in jobs)
        units: list[Unit] = [tuple(self.manifest.jobs[number] for number in pack) for pack in packs]
        raws = (self.folder.read_config(unit[0], self.manifest.amendments) for unit in units)
        threads = max(resolve(raw).threads for raw in raws)
        for job in jobs:
            self.folder.clear_outcome(job)
        task = Task(
            self.folder,
            self.stop,
            self.manifest.group,
            self.trust,
            threads,
            import_dirs=self.manifest.config_dirs if self.trust else (),
            amendments=self.manifest.amendments,
            trust_datasets=self.trust and not self.fresh,
        )
        Dispatcher(self.context, self.cfg, task, self.fresh).run(units)

    def reopen(self, folder: SweepFolder, manifest: Manifest, trust: bool) -> None:
        manifest.launcher = launchers.describe(self.cfg)
        self.manifest, self.trust, self.fresh = manifest, trust, False
        self._held.enter_context(RunFolder(folder.path).locked())
        self._open(folder)

    @property
    def resume_command(self) -> str:
        command = f"border-hydra resume {self.shown_path}"
        try:
            check_sweep_trusted(self.folder, self.manifest)
        except InputError:
            return f"{command} --trust"
        return command

    @property
    def shown_path(self) -> str:
        return shell_path(self.folder.path)

    def _create(self, jobs: Sequence[SweepJob]) -> None:
        launchers.check_available(self.cfg)
        chosen = str(self.cfg.hydra.sweep.dir)
        if not chosen:
            raise InputError("hydra.sweep.dir is empty. Give it a folder, or leave it out for a new one.")
        folder = SweepFolder(new_output_dir("sweep") if chosen == "auto" else Path(chosen))
        _check_unused(folder, jobs)
        self._held.enter_context(RunFolder(folder.path).locked())
        _check_unused(folder, jobs)  # another process may have got here first
        # Two sweeps can have folders of one name, and must not share a W&B group.
        self.manifest.group = f"{folder.path.name[:100]}-{secrets.token_hex(3)}"
        self._open(folder)
        log.info("The sweep is in %s", self.shown_path)

    def _open(self, folder: SweepFolder) -> None:
        self.folder, self.is_open = folder, True
        # Launchers compose each job again from the overrides.
        self.cfg.hydra.overrides.hydra.append(path_override("hydra.sweep.dir", folder.path))
        self.cfg.hydra.sweep.dir = str(folder.path).replace("${", "\\${")
        self.stop = StopFile(folder.path / f".stop-{secrets.token_hex(4)}")
        self._held.enter_context(stop_on_signal(self.stop, lambda: self.resume_command))

    def _plan_packs(self, raws: dict[int, dict[str, Any]]) -> None:
        if launchers.name_of(self.cfg) != "packed" or not raws:
            return
        settings = PackSettings.of(self.cfg.hydra.launcher)
        workers = settings.workers(max(resolve(raw).threads for raw in raws.values()))
        packs = plan_packs(raws, workers, settings.memory(), settings.max_pack_size)
        self.manifest.packs += tuple(pack for pack in packs if len(pack) > 1)


def _check_unused(folder: SweepFolder, jobs: Sequence[SweepJob]) -> None:
    where = shell_path(folder.path)
    if (folder.path / MANIFEST).exists():
        raise InputError(
            f"{where} already holds a sweep. Choose another hydra.sweep.dir, "
            f"or continue that sweep: border-hydra resume {where}"
        )
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"{where} is a file. Give hydra.sweep.dir a folder.")
    if RunFolder(folder.path).holds_run() or any(map(folder.has_begun, jobs)):
        raise InputError(f"{where} already holds a run. Choose another hydra.sweep.dir.")
    if any(folder.config_file(job).exists() for job in jobs) and not (folder.path / ".lock").exists():
        raise InputError(f"{where} already has jobs/, which a sweep would overwrite. Choose another folder.")
