"""Trains one job of a sweep, or one pack of jobs, in whichever process the launcher has chosen."""

import math
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from border_hydra.config.compose.overrides import path_override
from border_hydra.config.population import PbtSettings
from border_hydra.config.secrets import redact, with_variables
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.jobs.plan import SweepOptions
from border_hydra.jobs.result import RunResult, from_summary
from border_hydra.jobs.train import Job, resume_run, run_pack
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.gpu_assignment import GpuSharing
from border_hydra.sweeps.folder import JobRecord, Outcome, PackRecords, StudySettings, SweepFolder
from border_hydra.sweeps.launch.worker import as_worker, labelled
from border_hydra.sweeps.stopping import StopFile, recording_signals, stop_run_when
from border_hydra.training.signals import handling

WARNING_SECONDS = 3  # how long after SIGTERM submitit's warning may still arrive


@dataclass
class JobRunner:
    """The task function that a launcher calls for each pack.

    It is pickled into the workers, reads the jobs' configs from the sweep folder and writes their outcomes
    there.
    """

    folder: SweepFolder
    stop: StopFile
    group: str
    trust: bool  # whether the code that the jobs' configs name may run
    threads: int  # the most that any job uses
    import_dirs: tuple[str, ...] = ()
    amendments: tuple[str, ...] = ()
    packs: dict[int, PackRecords] = field(default_factory=dict)  # by `hydra.job.num`
    trust_datasets: bool = False
    recompose: bool = False  # whether to compose each job from its overrides, for its `hydra` settings
    study: StudySettings | None = None
    pbt: PbtSettings | None = None
    in_process: bool = False
    requeues: bool = False  # whether submitit runs the job, and can requeue it
    gpu_sharing: GpuSharing = field(default_factory=GpuSharing)
    cwd: Path = field(default_factory=Path.cwd)

    def __call__(self, cfg: DictConfig) -> float:
        """Run the job that Hydra has reached, and return its score: NaN when it has none."""
        pack = self.packs[int(HydraConfig.get().job.num)]
        self.run(pack)
        return self.folder.return_value(pack[0])

    def overrides(self, job: JobRecord) -> list[str]:
        """Return the overrides from which a launcher composes the job's Hydra config."""
        return [*(job.overrides if self.recompose else ()), path_override("hydra.sweep.subdir", job.subdir)]

    def run(self, pack: PackRecords) -> None:
        """Set up this process for the pack, train it, and record each job's outcome."""
        if self.in_process:
            with labelled(_label(pack)):
                if signums := self._attempt(pack, self.stop.get):
                    self.stop.set(signums[0])
        else:
            changed_dir = HydraConfig.initialized() and HydraConfig.get().job.chdir
            with as_worker(
                Path.cwd() if changed_dir else self.cwd, self.import_dirs, _label(pack), self.gpu_sharing
            ):
                if self.requeues:
                    self._run_requeuing(pack)
                else:
                    self._attempt(pack, self.stop.get)

    def _attempt(self, pack: PackRecords, stop_wanted: Callable[[], int | None]) -> list[int]:
        """Run or continue the pack and record how it ended. Return the stop signals that arrived."""
        signums: list[int] = []
        if stop_wanted() is not None:
            return signums
        # Only the sweep's closing table goes to stdout.
        with recording_signals(signums), stop_run_when(stop_wanted), redirect_stdout(sys.stderr):
            try:
                outcomes = [_outcome(result) for result in self._train(pack)]
            except InputError as error:
                log.error("%s", redact(str(error)))
                outcomes = [Outcome("refused", cause=redact(str(error)))] * len(pack)
            except (Exception, SystemExit) as error:  # an environment may call sys.exit()
                log.error("Training failed.\n%s", redact(traceback.format_exc().rstrip()))
                outcomes = [
                    self.folder.failure(job, redact(f"{type(error).__name__}: {error}")) for job in pack
                ]
            for job, outcome in zip(pack, outcomes, strict=True):
                # A job that had already ended keeps its outcome when the rest of its pack is refused.
                ended = self.folder.outcome(job).status in ("finished", "pruned")
                if outcome.status != "refused" or not ended:
                    self.folder.write_outcome(job, outcome)
        return signums

    def _train(self, pack: PackRecords) -> list[RunResult]:
        paths, sweep_options = [self.folder.run_dir(job) for job in pack], self._oversight(pack)
        if begun := [path for path in paths if RunFolder(path).holds_run()]:
            result = resume_run(
                begun[0], self.amendments, self.trust, sweep_options
            )  # and the rest of its pack
            if len(pack) == 1:
                return [result]
            return [from_summary(path, RunFolder(path).read_summary(), result.signal) for path in paths]
        raws = {self.folder.run_dir(job): self.folder.read_config(job, self.amendments) for job in pack}
        if self.recompose:  # Hydra has set the job's variables, which may depend on its place in the batch
            raws = {path: with_variables(raw, raw.get("variables") or ()) for path, raw in raws.items()}
        return run_pack(
            [Job(raw, path, self.group, self.trust_datasets) for path, raw in raws.items()], sweep_options
        )

    def _oversight(self, pack: PackRecords) -> SweepOptions:
        quiet = not self.requeues  # submitit gives each job a log file of its own
        if self.study is None or self.study.pruner == "none":
            return SweepOptions(quiet, pbt=self.pbt)
        from border_hydra.sweeps.study.pruning import TrialPruner

        return SweepOptions(quiet, TrialPruner(self.folder, self.study, pack))

    def _run_requeuing(self, pack: PackRecords) -> None:
        """Hold back submitit's warning signal until the run has saved, then let it requeue the job.

        Slurm may send SIGTERM ahead of that signal. Ending there would count as completion and nothing
        would be requeued, so the run saves and goes on, unless Slurm is about to kill it.
        """
        from submitit import JobEnvironment

        from border_hydra.sweeps.launch.slurm_queue import is_ending_this_job

        warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        warned: list[int] = []

        def stop_wanted() -> int | None:
            return signal.SIGTERM if warned else self.stop.get()

        def unfinished() -> bool:
            statuses = {self.folder.outcome(job).status for job in pack}
            return self.stop.get() is None and bool(statuses & {"interrupted", "not started"})

        with handling((warning,), lambda signum, _: warned.append(signum)):
            while signal.SIGTERM in self._attempt(pack, stop_wanted) and unfinished():
                if not warned and is_ending_this_job():
                    time.sleep(WARNING_SECONDS)
                    if not warned:
                        raise SystemExit(128 + signal.SIGTERM)  # with no result, as Slurm may yet requeue it
        if warned and unfinished():
            signal.raise_signal(warning)


def _label(pack: PackRecords) -> str:
    numbers = ", ".join(str(job.number) for job in pack)
    if len(pack) > 8:
        numbers = f"{pack[0].number}, {pack[1].number} and {len(pack) - 2} more"
    return f"job {numbers}" if len(pack) == 1 else f"jobs {numbers}"


def _outcome(result: RunResult) -> Outcome:
    if result.status == "finished":
        finite = result.score is not None and math.isfinite(result.score)
        doubts = " ".join(
            f"No estimate: {doubt}" for doubt in result.score_doubts[:1] if result.score is None
        )
        return Outcome("finished", result.score if finite else None, doubts or None)
    if result.status == "pruned":
        return Outcome.pruned_at(result.opt_steps)
    if result.status == "interrupted":
        cause = f"stopped by {signal.Signals(result.signal).name}" if result.signal else None
        return Outcome("interrupted", cause=cause)
    return Outcome("failed", cause=result.error, diverged=result.diverged)
