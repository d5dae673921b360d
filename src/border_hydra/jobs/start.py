"""The start of a fit: checking the Trainer, binding the engine, restoring, and opening the folders."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import LearningRateMonitor, WeightAveraging

from border_hydra.config.score import ESTIMATE, RETURN
from border_hydra.console import log, shell_path
from border_hydra.errors import InputError
from border_hydra.jobs.folders import PackFolders
from border_hydra.jobs.plan import Plan
from border_hydra.runs import provenance
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.policy import load_run_weights
from border_hydra.training import signals
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.callbacks.save import Save
from border_hydra.training.hardware import how_compiled
from border_hydra.training.lightning.flags import check_stock_callbacks, check_trainer
from border_hydra.training.lightning.hook_support import GradientHooks, check_hooks_are_called, runs_user_code
from border_hydra.training.lightning.internals import detects_anomalies, estimated_batches
from border_hydra.training.lightning.rate_monitor import monitor_each_member
from border_hydra.training.lightning.run_logger import RunLogger
from border_hydra.training.optimizers import Optimizers, single_or_list
from border_hydra.training.run import Run


class Start(RunCallback):
    """The first callback of a run. It does all that has to wait for Lightning's Trainer."""

    def __init__(self, run: Run, plan: Plan, folders: PackFolders, save: Save, evaluated: list[str]) -> None:
        super().__init__(run)
        self._plan, self._folders, self._save, self._evaluated = plan, folders, save, evaluated
        self.configured_trainer: pl.Trainer | None = None  # the one made from the config
        configure = [member.agent.configure_optimizers for member in run.members]
        run.module.configure_optimizers = partial(self._configure_optimizers, configure)  # type: ignore[method-assign]

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        run = self.run
        if pl_module is not run.module or stage != "fit" or hasattr(run, "trainer"):
            raise InputError(
                "A run's callbacks serve one call of trainer.fit(run.module, run.loader). "
                "To train on, build it again with resume=True."
            )
        check_trainer(trainer)
        check_stock_callbacks(trainer, self._evaluated, len(run.members))
        if run.config.lightning and trainer is not self.configured_trainer:
            keys = ", ".join(f"lightning.{name}" for name in run.config.lightning)
            log.info(f"{keys} reaches a Trainer of your own only if you pass it on. run.trainer() does.")
        # Wherever the user listed theirs, ours record before them, and flush and save after them.
        trainer.callbacks = sorted(trainer.callbacks, key=_place)  # type: ignore[attr-defined]
        run.attach(trainer)
        for logger in trainer.loggers:
            logger.log_hyperparams(self._plan.jobs[self._plan.named_member].raw)
        self._logger = RunLogger(run.logs.write, trainer.default_root_dir)
        trainer.loggers = [*trainer.loggers, self._logger]
        check_hooks_are_called(run)

    def on_load_checkpoint(self, *_: Any) -> None:
        raise InputError(
            "ckpt_path cannot continue a run: a .ckpt file has no buffer, environment or generators. "
            "Use border_hydra.build(cfg, resume=True), or `border-hydra resume RUN`."
        )

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        run, folders = self.run, self._folders
        signals.claim()  # Lightning's handler would leave with nothing saved
        hooks = GradientHooks(run)
        reason = hooks.first and f"{hooks.first} needs the gradients"
        if detects_anomalies(trainer):
            reason = reason or "detect_anomaly follows each operation"
        optimizers = [member.optimizers.optimizers for member in run.members]
        run.engine.bind(optimizers, hooks if hooks.first else None, reason, runs_user_code(run))
        inexact = self._restore() if folders.position else {}
        folders.claim()
        folders.open(run, inexact)
        run.engine.on_going_eager = self._record_eager_fallback
        self._announce(inexact)
        self._logger.tracker = run.live[0].recorder.tracker.lightning_logger
        run.logs.muted = folders.position is not None  # what is logged up to the first batch is on record
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, LearningRateMonitor) and len(run.members) > 1:
                monitor_each_member(callback, run)

    def _record_eager_fallback(self) -> None:
        for member in self.run.live:
            member.recorder.facts |= how_compiled(None)

    def _configure_optimizers(self, methods: list[Any]) -> Any:
        for member, configure in zip(self.run.members, methods, strict=True):
            with estimated_batches(self.run.module.trainer, self._planned_updates()):
                member.optimizers = own = Optimizers(member.agent, configure())
            if member.index:  # Lightning knows the first member's alone
                optimizers = single_or_list(own.optimizers)
                schedulers = single_or_list([config.scheduler for config in own.schedulers])
                vars(member.agent).update(
                    optimizers=lambda use_pl_optimizer=True, own=optimizers: own,
                    lr_schedulers=lambda own=schedulers: own,
                )
        return self.run.members[0].optimizers.for_lightning()

    def _planned_updates(self) -> int:
        trainer, config = self.run.module.trainer, self.run.config
        limits = [config.planned_opts * config.agent.n_updates_per_opt, trainer.max_steps]
        if (trainer.max_epochs or -1) > 0:
            limits.append(int(trainer.estimated_stepping_batches))
        return min(limit for limit in limits if limit >= 0)

    def _restore(self) -> dict[int, list[str]]:
        """Load the checkpoint. Returns, by member, the reasons why it will not go on exactly."""
        folders = self._folders
        inexact = self._save.restore(folders.states, keep_stop=not self._plan.callbacks_changed)
        for member, earlier in zip(self.run.members, folders.earlier, strict=True):
            if member.index in inexact:
                inexact[member.index] += self._changes_since(earlier)
            else:
                member.restore_as_ended(earlier)
                if member.status == "stopped":
                    load_run_weights(member.agent, RunFolder(folders.paths[member.index]), "last")
        return inexact

    def _changes_since(self, summary: dict[str, Any]) -> list[str]:
        """Return what has changed since that summary was written, and so alters the arithmetic."""
        run = self.run
        now = {"threads": run.config.threads, "versions": provenance.versions()}
        changes = [f"its {name} changed" for name, value in now.items() if summary.get(name, value) != value]
        if not summary.get("device", run.engine.device.type).startswith(run.engine.device.type):
            changes.append("its device changed")  # a sweep's job takes whichever GPU is free
        built_by = how_compiled(run.engine.compiler)["toolchain"]
        before = summary.get("compiler") if run.clock.updates or run.env_steps else None
        if before and not run.engine.compiled:
            changes.append("it was compiled, and now runs eagerly")
        elif before and before != run.engine.compiler:
            changes.append("its compiler changed")
        elif before and summary.get("toolchain") not in (None, built_by):
            changes.append("its C++ compiler or its processor's instructions changed")
        if any(isinstance(each, WeightAveraging) for each in run.trainer.callbacks):  # type: ignore[attr-defined]
            changes.append("WeightAveraging begins its average anew")
        return changes

    def _announce(self, inexact: dict[int, list[str]]) -> None:
        run, config, paths = self.run, self.run.config, self._folders.paths
        agent = config.agent_target or config.agent.kind
        task = config.env.id if config.online else config.dataset.source
        task = " and ".join(task) if isinstance(task, tuple) else task
        how = f"{run.engine.device}, {'compiled' if run.engine.compiled else 'eager'}"
        how += f", a pack of {len(paths)}" if len(paths) > 1 else ""
        verb = f"Resuming at opt {run.opt_steps:,}:" if self._folders.position else "Training"
        where = Path(os.path.commonpath([path.resolve() for path in paths]))
        if self._folders.position or not self._plan.sweep_options.quiet:
            log.info(f"{verb} {agent} on {task} ({how}) in {shell_path(where)}")
        for reason in dict.fromkeys(reason for reasons in inexact.values() for reason in reasons):
            log.warning(f"This resume is not exact: {reason}.")
        if config.env.id is None and config.evaluation.episodes > 0 and config.evaluation.score == RETURN:
            log.info(
                "The dataset names no environment, so this run cannot evaluate. Give env.id=NAME, or score "
                f"it from the data with evaluation.score={ESTIMATE}."
            )
        if (chosen := run.trainer.strategy.root_device).type != "cpu" and chosen != run.engine.device:
            log.info(f"The Trainer chose {chosen}, but the config's `device` places a run.")


def _place(callback: pl.Callback) -> int:
    return (2 if callback.last else 0) if isinstance(callback, RunCallback) else 1
