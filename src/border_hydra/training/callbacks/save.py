"""Saving checkpoints, at each `trainer.save_interval` and `checkpoint.minutes`, and restoring them."""

import copy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from border_hydra.config.secrets import conceal
from border_hydra.runs import checkpoints
from border_hydra.runs.state_file import State
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.divergence import check_weights
from border_hydra.training.lightning.agent_hooks import overrides
from border_hydra.training.lightning.callback_states import CallbackStates
from border_hydra.training.lightning.internals import set_counters
from border_hydra.training.member import Member
from border_hydra.training.run import Run


class Save(RunCallback):
    last = True

    def __init__(self, run: Run, named: dict[str, pl.Callback], run_dirs: list[Path]) -> None:
        super().__init__(run)
        self._callbacks = CallbackStates(named, run.config.secret_variables)
        self._run_dirs = run_dirs
        self._saved_time = time.monotonic()
        self._saved_position: checkpoints.Position | None = None
        self._stop_may_follow = False  # the last save came before callbacks had seen an evaluation
        self._stop_to_restore = False

    def on_update_end(self, *_: Any) -> None:
        if (self.run.between_opts and self.due(self.config.save_interval)) or self._minutes_passed():
            self.save()

    def on_idle_env_step(self, *_: Any) -> None:
        if self._minutes_passed():
            self.save()

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Keep secrets out of Lightning's own files, and add every member's weights to the first's."""
        if "callbacks" in checkpoint:
            checkpoint["callbacks"] = conceal(checkpoint["callbacks"], self.run.config.secret_variables)
        if len(self.run.members) > 1:
            checkpoint["members"] = {member.index: member.agent.state_dict() for member in self.run.live}

    def save(self) -> None:
        """Write every live member's checkpoint, last/ and summary."""
        run, clock = self.run, self.run.clock
        position = (clock.updates, clock.env_steps)
        # A Timer's stop is not saved, as it decides anew on a resume.
        stop = run.trainer.should_stop and not self._callbacks.out_of_time(run.trainer)
        if position == self._saved_position and not (stop and self._stop_may_follow):
            return
        started = time.perf_counter()
        check_weights(run.engine, run.members)
        shared = {
            "clock": clock.state_dict(),
            "dataset": run.task.dataset.fingerprint if run.task.dataset else None,
            "logs": run.logs.state_dict(),
            "stop": stop,
        }
        own = {member.index: self._callbacks_of(member) for member in run.live}
        alike = {tuple(map(id, each.values())): each for each in own.values()}  # so that none is asked twice
        callbacks = {ids: self._callbacks.state_dict(each) for ids, each in alike.items()}
        states = {
            member.index: {
                **shared,
                **callbacks[tuple(map(id, own[member.index].values()))],
                "engine": run.engine.state_dict(member.index),
                "member": member.state_dict(),
                "recorder": member.recorder.state_dict(),
            }
            for member in run.live
        }
        checkpoints.save(self._run_dirs, states, position, run.config.checkpoint.keep)
        for member in run.live:
            member.save_weights("last")
            member.recorder.write_summary("running")
        run.engine.follow_changes()  # the callbacks' `state_dict` may be the user's code
        self._stop_may_follow = clock.epoch == "evaluated" and not stop
        self._saved_position, self._saved_time = position, time.monotonic()
        clock.seconds["save_s"] += time.perf_counter() - started

    def restore(self, states: dict[int, State], keep_stop: bool) -> dict[int, list[str]]:
        """Load the checkpoints. Returns, by member, the reasons why it will not go on exactly."""
        run, shared = self.run, next(iter(states.values()))
        run.clock.load_state_dict(shared["clock"])
        set_counters(run.trainer, run.clock.updates, run.clock.epochs)
        run.logs.load_state_dict(shared["logs"])
        inexact = {}
        for index, state in states.items():
            missing = self._callbacks.load_state_dict(self._callbacks_of(run.members[index]), state)
            run.engine.load_state_dict(index, state["engine"])
            inexact[index] = run.members[index].load_state_dict(state["member"]) + missing
            inexact[index] += state.get("inexact", [])
        run.engine.follow_schedules(run.opt_steps)
        self._stop_to_restore = (keep_stop and shared["stop"]) or self._callbacks.out_of_time(run.trainer)
        return inexact

    def restore_stop(self) -> None:
        """Set a saved `should_stop` again. Before the epoch has begun, Lightning would not end it."""
        if self._stop_to_restore:
            self.run.trainer.should_stop, self._stop_to_restore = True, False

    def snapshot(self) -> Callable[[], None]:
        """Return a function that undoes what `on_train_epoch_start` will repeat in a resumed epoch."""
        run, hook = self.run, "on_train_epoch_start"
        copies = {id(each): each for member in run.live for each in self._callbacks_of(member).values()}
        callbacks = [each for each in copies.values() if overrides(each, hook, pl.Callback)]
        parts: list[Any] = [*callbacks, *(member.optimizers for member in run.live)]
        states = copy.deepcopy([part.state_dict() for part in parts])
        engines = copy.deepcopy({member.index: run.engine.state_dict(member.index) for member in run.live})

        def undo() -> None:
            for index, state in engines.items():
                run.engine.load_state_dict(index, state)
            for part, state in zip(parts, states, strict=True):
                if state:
                    part.load_state_dict(state)

        return undo

    def _callbacks_of(self, member: Member) -> dict[str, pl.Callback]:
        callbacks = self._callbacks.of(self.run.trainer)
        return {name: self.run.member_callbacks.of(member, each) for name, each in callbacks.items()}

    def _minutes_passed(self) -> bool:
        minutes = self.run.config.checkpoint.minutes
        return minutes is not None and time.monotonic() - self._saved_time >= 60 * minutes
