"""Putting a run together. All that can refuse the user's input does so here, before anything is written."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pytorch_lightning as pl

from border_hydra.engine import Engine
from border_hydra.envs.batched.evaluate import make_evaluator
from border_hydra.errors import InputError
from border_hydra.jobs.folders import PackFolders
from border_hydra.jobs.plan import Plan
from border_hydra.jobs.result import RunResult, from_summary
from border_hydra.jobs.start import Start
from border_hydra.jobs.variants import check_train_wrappers, open_variants
from border_hydra.runs.artifacts import run_folder
from border_hydra.training import hardware, signals
from border_hydra.training.callbacks.diagnostics import RecordDiagnostics
from border_hydra.training.callbacks.end import End
from border_hydra.training.callbacks.evaluate import Evaluate
from border_hydra.training.callbacks.evolve import Evolve
from border_hydra.training.callbacks.progress import Progress
from border_hydra.training.callbacks.prune import Prune
from border_hydra.training.callbacks.records import FlushRecords, RecordAgentInfo, RecordComputeCost
from border_hydra.training.callbacks.save import Save
from border_hydra.training.callbacks.schedulers import StepSchedulers
from border_hydra.training.callbacks.schedules import FollowSchedules
from border_hydra.training.clock import Clock
from border_hydra.training.lightning.loader import UpdateLoader
from border_hydra.training.lightning.trainer import make_trainer, quiet_lightning, user_callbacks
from border_hydra.training.member import Member
from border_hydra.training.run import Run
from border_hydra.training.task import Task


class BuiltRun:
    """What `border_hydra.build` yields: fit `module` on `loader`, with `callbacks` among the Trainer's.

    `run_dir` is its folder and, after the fit, `result` is its `RunResult`.
    """

    def __init__(self, plan: Plan, run: Run, folders: PackFolders, evaluate: Evaluate) -> None:
        users = user_callbacks(run.config.callbacks)
        cost, flush = RecordComputeCost(run), FlushRecords(run)
        save = Save(run, {"compute_cost": cost, **users}, folders.paths)
        self._start = Start(run, plan, folders, save, evaluate.prefixes)
        self._end = End(run, save, evaluate, flush)
        self._plan, self._run, self._folders = plan, run, folders
        self._signal: int | None = None
        self.run_dir = (plan.parent or plan.jobs[plan.named_member]).run_dir
        self.module: pl.LightningModule = run.module
        self.loader = UpdateLoader(run, bool(evaluate.prefixes))
        self.callbacks: list[pl.Callback] = [
            self._start,
            self._end,
            RecordAgentInfo(run),
            RecordDiagnostics(run),
            cost,
            evaluate,
            *([FollowSchedules(run, [job.raw for job in plan.jobs])] if run.config.schedules else []),
            *users.values(),
            StepSchedulers(run),
            flush,
            self._end.stop_members,
            *([Prune(run, pruner, self._end.stop_members)] if (pruner := plan.sweep_options.pruner) else []),
            *([Evolve(run, plan.pbt, [job.raw for job in plan.jobs])] if plan.pbt else []),
            save,
            *([] if plan.sweep_options.quiet else [Progress(run)]),
        ]

    def trainer(self, *callbacks: pl.Callback) -> pl.Trainer:
        """Make the command line's Trainer, from the config's `lightning` and these further callbacks."""
        run = self._run
        trainer = make_trainer(run.config.lightning, [*self.callbacks, *callbacks], run.module, self.run_dir)
        self._start.configured_trainer = trainer
        return trainer

    def fit(self) -> None:
        """Train with `trainer()`. An error after training has begun goes into the result, unraised."""
        with quiet_lightning():
            trainer = self.trainer()
            try:
                trainer.fit(self.module, self.loader)
            except (Exception, SystemExit):
                if not self._folders.all_open:
                    raise
        if not self.fitted:
            raise InputError(
                f"Lightning ran no batch with lightning={self._run.config.lightning}. Raise the limit."
            )

    @property
    def fitted(self) -> bool:
        return self._folders.all_open

    @property
    def members(self) -> list[RunResult]:
        if not self.fitted:
            raise InputError("The run has no result yet. Call trainer.fit(run.module, run.loader) first.")
        summaries = [member.summary(self._end.status) for member in self._run.members]
        signal = self._signal or signals.requested()
        return [
            from_summary(path, each, signal)
            for path, each in zip(self._folders.paths, summaries, strict=True)
        ]

    @property
    def result(self) -> RunResult:
        return self._plan.result(self.members)

    def close(self) -> None:
        self._signal = signals.requested()
        self._folders.close(self._end.status)
        self._run.close()


@contextmanager
def build_run(plan: Plan, task: Task) -> Iterator[BuiltRun]:
    """Build the members, the engine and the evaluator, and close them all when the context ends."""
    configs = [replace(job.config, env=task.config.env) for job in plan.jobs]  # it may be the dataset's
    config, clock = configs[0], Clock()
    with ExitStack() as stack:
        folders = stack.enter_context(PackFolders(plan, task))
        stack.enter_context(hardware.repeatable_torch(config.threads, config.cudnn_tf32))
        wanted = hardware.wanted_device(config, task.spaces, len(configs), folders.earlier[0])
        device = stack.enter_context(hardware.on_device(wanted))
        check_train_wrappers(config, task.spaces)
        members = [stack.enter_context(closing(Member(i, c, task, clock))) for i, c in enumerate(configs)]
        if folders.position is None:  # there is no checkpoint to resume from
            for member in members:
                if config.init.run:
                    member.start_from(run_folder(config.init.run), config.init.weights)
                if task.dataset:
                    member.statistics.start_from(task.dataset)
        compile = hardware.choose_compile(config, len(members), folders.earlier[0])
        run = Run(members, Engine([member.agent for member in members], device, compile), task, clock)
        evaluator = None
        if config.env.id is not None and config.evaluation.episodes > 0:
            evaluator = stack.enter_context(
                closing(make_evaluator(config.env, config.evaluation, members[0].env_spaces))
            )
            evaluator.open()
        evaluate = Evaluate(run, evaluator, stack.enter_context(open_variants(config, task.spaces)))
        yield stack.enter_context(closing(BuiltRun(plan, run, folders, evaluate)))
