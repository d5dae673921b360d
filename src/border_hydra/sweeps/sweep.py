"""Holds `Sweep`, which takes jobs from a sweeper, records them, and has the launcher run them."""

import os
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig

from border_hydra.config.compose.composer import is_chosen, output_dir
from border_hydra.config.compose.raw import Raw
from border_hydra.config.resolve import resolve
from border_hydra.config.run import RunConfig
from border_hydra.config.trust import check_trusted
from border_hydra.config.unused_keys import Caution, cautions
from border_hydra.console import log, shell_path
from border_hydra.errors import InputError
from border_hydra.runs.folder import MANIFEST, RunFolder, check_not_within_a_save, new_output_dir
from border_hydra.runs.migrate import FORMAT_VERSION
from border_hydra.sweeps.composer import ComposedJob, Composer
from border_hydra.sweeps.folder import BASE, JobRecord, Manifest, Outcome, SweepFolder
from border_hydra.sweeps.launch import launchers
from border_hydra.sweeps.launch.dispatch import Dispatcher, pin_folder
from border_hydra.sweeps.launch.hydra_jobs import MAX_NESTED
from border_hydra.sweeps.launch.packing import PackSettings, plan_packs
from border_hydra.sweeps.launch.runner import JobRunner
from border_hydra.sweeps.progress import ProgressDisplay
from border_hydra.sweeps.stopping import StopFile, stop_on_signal
from border_hydra.sweeps.trust import resume_command


class Sweep:
    """A running sweep. Its user calls `compose` for each job, `add` to record them, and then `run`.

    It writes nothing, and has no `folder`, `stop` or `display`, until the first `add` or `reopen`.
    """

    folder: SweepFolder
    stop: StopFile
    display: ProgressDisplay

    def __init__(
        self, context: HydraContext, cfg: DictConfig, config_dirs: Sequence[Path], saved: Raw | None
    ) -> None:
        """`saved` is the config that takes the place of conf/, in a sweep around an earlier run."""
        self.saved = saved
        self.context = context
        self.cfg = cfg
        folders = tuple(str(folder.absolute()) for folder in config_dirs)
        self.manifest = Manifest(FORMAT_VERSION, "", launchers.to_record(cfg), folders, from_run=bool(saved))
        self.resumed = False
        self.trust = True  # whether the code that the jobs' configs name may run
        self.trust_datasets = False  # the same for the code that their datasets name
        self.is_open = False
        self._composer = Composer(context, cfg)
        self._roots: set[Path] = set()  # hydra.sweep.dir, in each job so far
        self._root = Path()
        self._cautions: list[dict[str, Caution]] = []  # of each job that was composed, by key
        self._configs: dict[int, RunConfig] = {}  # of the jobs that this process added, by number
        with suppress(InputError):  # fixes `${now:...}` for every job; another key may be one that they add
            output_dir(cfg, "sweep")
        self._held = ExitStack()  # the folder's lock, the signal handlers and the display

    def close(self) -> None:
        self._held.close()

    def compose(self, overrides: Sequence[str], number: int) -> ComposedJob:
        """Compose and check one job's config, without writing anything."""
        composed = self._composer.compose(overrides, number)
        if not self.trust:
            check_trusted(composed.raw, self.folder.path, False)
        found = cautions(composed.raw or {}, composed.to_train.config, composed.set_by_user)
        self._cautions.append(
            {each.key: each._replace(text=f"In job {number}, {each.text}") for each in found}
        )
        self._roots.add(composed.root)
        return composed

    def add(self, composed_jobs: Sequence[ComposedJob]) -> list[JobRecord]:
        """Record new jobs, with the packs they will run in, so that a resume finds them."""
        if not self.is_open:
            self._check_cautions()
            self._check_exclusive(composed_jobs)
            # Where hydra.sweep.dir differs between jobs, the sweep is in the part they share.
            self._root = Path(os.path.commonpath(self._roots or [output_dir(self.cfg, "sweep").absolute()]))
        jobs = [self._relative_to_root(composed) for composed in composed_jobs]
        SweepFolder.check_subdirs([job.subdir for job in (*self.manifest.jobs, *jobs)])
        accepted = [composed for composed in composed_jobs if composed.raw is not None]
        used = (key for composed in accepted for key in composed.job_settings)
        self.manifest.job_settings = tuple(sorted({*self.manifest.job_settings, *used}))
        self._plan_packs(accepted)
        if not self.is_open:
            named = any(self._root.name in repr(composed.raw) for composed in accepted)
            self._create(jobs, keep_name=named or is_chosen(self.cfg, "sweep"))
        elif taken := [job for job in jobs if self.folder.has_begun(job)]:
            raise InputError(f"{self.folder.run_dir(taken[0])} holds a run from outside this sweep. Move it.")
        self.folder.write_configs([(composed.job, composed.raw or {}) for composed in accepted])
        for composed in composed_jobs:
            if composed.raw is None:
                self.folder.write_outcome(composed.job, Outcome("refused", cause=composed.refusal))
            else:
                self._configs[composed.job.number] = composed.to_train.config
                self.folder.clear_outcome(composed.job)
        self.manifest.jobs += tuple(jobs)
        self.folder.write_manifest(self.manifest)
        return jobs

    def run(self, jobs: Sequence[JobRecord]) -> None:
        """Start or continue these jobs, each with the rest of its pack, and wait for them."""
        if not jobs or self.stop.get() is not None:
            return
        launchers.check_available(self.cfg, self._root)
        pack_of = {number: pack for pack in self.manifest.packs for number in pack}
        numbers = dict.fromkeys(pack_of.get(job.number, (job.number,)) for job in jobs)
        packs = [tuple(self.manifest.jobs[number] for number in pack) for pack in numbers]
        configs = [self._config(pack[0]) for pack in packs]
        threads = max(config.threads for config in configs)
        for job in jobs:
            self.folder.clear_outcome(job)
        runner = JobRunner(
            self.folder,
            self.stop,
            self.manifest.group,
            self.trust,
            threads,
            import_dirs=self.manifest.config_dirs if self.trust else (),
            amendments=self.manifest.amendments,
            trust_datasets=self.trust_datasets,
            study=self.manifest.study.settings if self.manifest.study else None,
            pbt=self.manifest.pbt,
            # By the time of a resume, the jobs' overrides may no longer compose.
            recompose=not self.resumed and bool(self.manifest.job_settings),
        )
        Dispatcher(self.context, self.cfg, runner, {config.device for config in configs}).run(packs)

    def reopen(self, folder: SweepFolder, manifest: Manifest, trust: bool) -> None:
        """Take over an existing sweep's folder in order to resume it."""
        manifest.launcher = launchers.to_record(self.cfg)
        self.manifest, self._root, self.resumed = manifest, folder.path, True
        self.trust = self.trust_datasets = trust
        pin_folder(self.cfg, folder.path)
        self._held.enter_context(RunFolder(folder.path).locked())
        self._open(folder)

    def resume_command(self) -> str:
        # A job's config does not show its dataset's code, so the files alone may not call for --trust.
        return resume_command(self.folder, self.trust_datasets)

    @property
    def shown_path(self) -> str:
        return shell_path(self.folder.path)

    def _check_cautions(self) -> None:
        """Refuse a key that no job reads. A key that only some jobs ignore is usual, and is just logged."""
        of_first_job = {key: own[key] for own in reversed(self._cautions) for key in own}
        for key, first in of_first_job.items():
            if all(key in own and own[key].refused for own in self._cautions):
                raise InputError(first.text)
            log.info("%s", first.text)

    def _check_exclusive(self, jobs: Sequence[ComposedJob]) -> None:
        one_at_a_time = launchers.name_of(self.cfg) == "basic" or self.cfg.hydra.launcher.get("n_jobs") == 1
        if not one_at_a_time and sum(job.to_train.config.env.exclusive for job in jobs if job.raw) > 1:
            raise InputError(
                "env.exclusive=true allows one instance, and this launcher runs several jobs at once. Use "
                "hydra/launcher=basic. If each process has an instance of its own, leave env.exclusive out: "
                "a job finds that it can have only one."
            )

    def _config(self, job: JobRecord) -> RunConfig:
        known = self._configs.get(job.number)
        return known or resolve(self.folder.read_config(job, self.manifest.amendments))

    def _relative_to_root(self, composed: ComposedJob) -> JobRecord:
        if composed.raw is None or composed.root == self._root:
            return composed.job
        below = os.path.relpath(composed.root, self._root)
        return replace(composed.job, subdir=os.path.join(below, composed.job.subdir))

    def _create(self, jobs: Sequence[JobRecord], keep_name: bool) -> None:
        """Make the sweep folder and lock it. Without `keep_name`, it gets a new name under outputs/."""
        launchers.check_available(self.cfg, self._root)
        if not keep_name:
            self._root = new_output_dir("sweep")
            pin_folder(self.cfg, self._root)
        folder = SweepFolder(self._root)
        _check_unused(folder, jobs)
        self._held.enter_context(RunFolder(folder.path).locked())
        _check_unused(folder, jobs)  # another process may have got here first
        if folder.was_refused():
            folder.remove_records()
        # Two sweeps can have folders of one name, and must not share a W&B group.
        self.manifest.group = f"{folder.path.name[:100]}-{secrets.token_hex(3)}"
        if self.saved:
            folder.write_base(self.saved)
        self._open(folder)
        log.info("The sweep is in %s", self.shown_path)

    def _open(self, folder: SweepFolder) -> None:
        self.folder, self.is_open = folder, True
        self.stop = self._held.enter_context(stop_on_signal(folder.path, self.resume_command))
        self.display = self._held.enter_context(closing(ProgressDisplay(folder, self.manifest)))

    def _plan_packs(self, jobs: Sequence[ComposedJob]) -> None:
        if launchers.name_of(self.cfg) != "packed" or not jobs or self.manifest.pbt:
            return
        to_train = {composed.job.number: composed.to_train for composed in jobs}
        process_key = {composed.job.number: composed.process_key for composed in jobs}
        settings = PackSettings.of(self.cfg.hydra.launcher)
        workers = settings.workers(max(job.config.threads for job in to_train.values()))
        largest = settings.max_pack_size
        if self.manifest.job_settings:
            largest = min(largest or MAX_NESTED, MAX_NESTED)
        packs = plan_packs(to_train, workers, settings.memory(), largest, process_key)
        self.manifest.packs += tuple(pack for pack in packs if len(pack) > 1)


def _check_unused(folder: SweepFolder, jobs: Sequence[JobRecord]) -> None:
    where = shell_path(folder.path)
    if (folder.path / MANIFEST).exists() and not folder.was_refused():
        raise InputError(
            f"{where} already holds a sweep. Choose another hydra.sweep.dir, "
            f"or continue that sweep: {resume_command(folder)}"
        )
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"{where} is a file. Give hydra.sweep.dir a folder.")
    if RunFolder(folder.path).holds_run() or any(map(folder.has_begun, jobs)):
        raise InputError(f"{where} already holds a run. Choose another hydra.sweep.dir.")
    if not (folder.path / ".lock").exists():  # with a lock, these are from a sweep killed as it began
        for path in (folder.path / BASE, *(folder.path / "jobs").glob("[0-9]*")):
            if path.exists():
                raise InputError(
                    f"{where} already has {path.relative_to(folder.path)}, which a sweep would overwrite. "
                    "Choose another folder."
                )
    check_not_within_a_save(folder.path)
