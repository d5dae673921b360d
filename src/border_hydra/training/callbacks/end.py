"""How an epoch, a member and the run end."""

from typing import Any

import pytorch_lightning as pl
import torch

from border_hydra.agents.core.base import Tensors
from border_hydra.console import log
from border_hydra.networks import named_weights
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.callbacks.evaluate import Evaluate
from border_hydra.training.callbacks.records import FlushRecords
from border_hydra.training.callbacks.save import Save
from border_hydra.training.callbacks.schedulers import step_schedulers
from border_hydra.training.divergence import check_weights
from border_hydra.training.lightning.internals import LeaveFit
from border_hydra.training.member import Member, Status
from border_hydra.training.run import Run


class End(RunCallback):
    """Ends epochs and the run, so that other callbacks get one `on_train_epoch_end` per evaluation.

    A checkpoint may fall between the two, so it says how far the epoch had got, and a resume goes on there.
    """

    def __init__(self, run: Run, save: Save, evaluate: Evaluate, flush: FlushRecords) -> None:
        super().__init__(run)
        self.status = "failed"  # until the fit has ended well
        self.stop_members = StopMembers(run, evaluate)
        self._save, self._evaluate, self._flush = save, evaluate, flush
        self._final: list[Tensors] = []  # each live member's weights when the run finished
        self._fitting = True
        self._epoch_ending = False  # other callbacks' `on_train_epoch_end` has begun
        self._cut_short = False  # the epoch ended with the run, and would go on in a longer one

    def on_train_epoch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        run, clock = self.run, self.run.clock
        self._close_epoch()
        self._save.restore_stop()
        if clock.epoch == "new":
            if run.epoch_over or run.finished:
                raise LeaveFit
            clock.epoch, run.logs.muted = "running", False
        else:
            run.undo_epoch_start = self._save.snapshot()

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        run = self.run
        run.end_repeated_start()
        run.finish_batch()
        if run.finished and run.live:
            self._cut_short = run.clock.epoch != "evaluated"
            self._finish()
        if run.interrupted or not run.live:
            raise LeaveFit
        run.logs.end_epoch()
        self._epoch_ending = True

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        run = self.run
        self._close_epoch()
        self._save.restore_stop()
        if not run.finished:
            self._save.save()
            self.status = "interrupted"
            return
        self._finish()
        self._flush.flush(closing=True)
        if not run.budget_spent:
            log.info(f"Stopped early, at opt {run.opt_steps:,} of {run.config.planned_opts:,}.")
        self.status = "finished" if run.budget_spent else "stopped"
        self._final = [_copy_weights(member) for member in run.live]

    def on_fit_end(self, *_: Any) -> None:
        """Evaluate and save again if an `on_train_end` has changed the weights, as averaging does."""
        run = self.run
        if any(map(_weights_differ, run.live, self._final)):
            self._evaluate.evaluate(again=True)
            for member in run.live:
                member.save_weights("last")

    def on_exception(self, trainer: pl.Trainer, pl_module: Any, exception: BaseException) -> None:
        begun = [member for member in self.run.live if self._fitting and hasattr(member, "recorder")]
        try:
            if self._epoch_ending:  # a callback's fault, with training between two updates
                self._save.save()
        except (OSError, TypeError) as error:
            log.warning(f"The run could not be saved: {error}")
        for member in begun:
            member.fail(exception)

    def teardown(self, trainer: pl.Trainer, pl_module: Any, stage: str) -> None:
        self._fitting = False

    def _finish(self) -> None:
        """Save and then evaluate. In that order, extending the run takes back the closing evaluation."""
        self._save.save()
        self._evaluate.evaluate()

    def _close_epoch(self) -> None:
        """Count the epoch once every `on_train_epoch_end` has run. Lightning has no hook for that."""
        if not self._epoch_ending:
            return
        run, clock = self.run, self.run.clock
        self._epoch_ending = False
        clock.epochs += 1
        step_schedulers(run, "epoch", clock.epochs)
        run.logs.flush()
        if not self._cut_short:
            self.stop_members.on_update_end()
        clock.epoch, clock.epoch_began = "new", clock.updates


class StopMembers(RunCallback):
    """Ends the members that `stop()` or their tracker has stopped. The last ones stop the run instead."""

    last = True

    def __init__(self, run: Run, evaluate: Evaluate) -> None:
        super().__init__(run)
        self._evaluate = evaluate

    def on_update_end(self, *_: Any) -> None:
        run = self.run
        if not (leaving := [m for m in run.live if m.stop_requested or m.recorder.tracker.stop_requested]):
            return
        if leaving == run.live:
            run.trainer.should_stop = True
        else:
            self._evaluate.evaluate(leaving)
            check_weights(run.engine, run.members)
            for member in leaving:
                self.finish(member, "stopped")

    on_idle_env_step = on_update_end

    def finish(self, member: Member, status: Status) -> None:
        """End a member that has been evaluated, with the closing hooks that a run of its own would get."""
        if member.status != "running":
            return
        member.save_weights("last")
        with self.run.logs.leaving(member), self.run.engine.lent(member.index):
            try:
                self._close(member)
            except Exception as error:
                member.fail(error)
        if member.status == "running":
            member.leave_pack(status)
        self.run.engine.follow_changes(by_members=True)

    def _close(self, member: Member) -> None:
        before = _copy_weights(member)
        self._call(member, "on_train_end")
        if _weights_differ(member, before):
            self._evaluate.evaluate([member], again=True)
            if member.status != "running":
                return
            member.save_weights("last")
        self._call(member, "on_fit_end")

    def _call(self, member: Member, hook: str) -> None:
        self.run.member_callbacks.call_own(member, hook)
        self.run.agent_hooks.call_one(member, hook)


def _copy_weights(member: Member) -> Tensors:
    return {name: tensor.clone() for name, tensor in named_weights(member.agent).items()}


def _weights_differ(member: Member, copied: Tensors) -> bool:
    """Tell whether the weights have new values. A new structure does not count: it would not load."""
    now = named_weights(member.agent)
    fits = all(name in now and now[name].shape == tensor.shape for name, tensor in copied.items())
    return fits and any(not torch.equal(copied[name].cpu(), now[name].cpu()) for name in copied)
