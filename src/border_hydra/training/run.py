"""A run in progress: its counters, its members, the steps of an update, and when it ends."""

import sys
import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch

from border_hydra.agents.core.base import Agent
from border_hydra.buffers.pack_sampler import pack_sampler
from border_hydra.engine import Engine
from border_hydra.engine.device_replay import keep_on_device
from border_hydra.errors import NonFiniteError
from border_hydra.runs.console import log
from border_hydra.training import signals
from border_hydra.training.clock import Clock
from border_hydra.training.collector import Collector
from border_hydra.training.lightning.agent_hooks import AgentHooks
from border_hydra.training.lightning.internals import step_counter
from border_hydra.training.lightning.logs import Logs
from border_hydra.training.member import Member, Status
from border_hydra.training.task import Task

_CUDA_CHECK_INTERVAL = 1000  # updates between looks at the losses, each of which waits for the device


class Run:
    """A single run is a pack of one. Agents and callbacks reach it as `agent.loop`.

    Each of Lightning's batches is `next_update` (from the loader), `update` (from `training_step`) and
    `end_update` (from `on_train_batch_end`).
    """

    trainer: pl.Trainer

    def __init__(self, members: list[Member], engine: Engine, task: Task, clock: Clock) -> None:
        self.members = members
        self.live = list(members)  # replaced, never changed, so that a loop over it may end a member
        self.engine = engine
        self.task = task
        self.clock = clock
        self.config = members[0].config
        self.module = members[0].agent  # the one that Lightning fits
        self.logs = Logs(members, clock)
        self.agent_hooks = AgentHooks(members, self.logs, self.settle, engine.follow_changes)
        self.undo_repeats: Callable[[], None] | None = None
        self._left: list[str] = []  # the steps of this batch that are still to come
        self._updates_per_opt = self.config.agent.n_updates_per_opt
        self._prioritized = members[0].source.prioritized
        on_cuda = engine.device.type == "cuda"
        self._check_interval = _CUDA_CHECK_INTERVAL if on_cuda and not self._prioritized else 1
        self._update_rngs = [member.update_rng for member in members]
        sources = [member.source for member in members]
        self._resident = keep_on_device(engine, sources)
        self._sample_all = None if self._resident else pack_sampler(sources, engine.stacked_batches)
        self._batches = (self._resident or engine).batches
        self._collector = Collector(members, engine, clock) if self.config.online else None
        self._hooks: dict[str, list[Callable[..., None]]] = {}
        self._warned_of_skip = False
        for member in members:
            member.agent.loop = self
            member.on_leaving, member.scalars = self._leave, engine.scalars[member.index]

    def attach(self, trainer: pl.Trainer) -> None:
        self.trainer = self.logs.trainer = trainer
        self._set_global_step = step_counter(trainer)
        watchers = (type(each) for each in trainer.callbacks if hasattr(each, "on_idle_env_step"))  # type: ignore[attr-defined]
        self._user_watches_steps = any(not each.__module__.startswith("border_hydra.") for each in watchers)
        for member in self.members:
            member.agent.trainer = trainer

    @property
    def opt_steps(self) -> int:
        return self.clock.opt_steps

    @property
    def env_steps(self) -> int:
        return self.clock.env_steps

    def dismiss(self, member: Member, status: Status) -> None:
        """End a sound member, with its weights as they are. The rest go on."""
        member.recorder.flush(member.rates())
        member.save_weights("last")
        member.end(status)

    def _leave(self, member: Member) -> None:
        self.live = [each for each in self.live if each is not member]
        self.engine.retire(member.index)

    @property
    def between_opts(self) -> bool:
        return self.clock.updates % self._updates_per_opt == 0

    @property
    def budget_spent(self) -> bool:
        trainer, clock = self.config.trainer, self.clock
        return (
            (trainer.max_opts is not None and clock.opt_steps >= trainer.max_opts)
            or (trainer.max_env_steps is not None and clock.env_steps >= trainer.max_env_steps)
        ) and self.between_opts

    @property
    def stopped(self) -> bool:
        """Whether Lightning's flag, the only one there is, is up and may be heeded."""
        trainer, clock = self.trainer, self.clock
        return (
            trainer.should_stop
            and clock.epochs >= (trainer.min_epochs or 0)
            and clock.updates >= (trainer.min_steps or 0)
        )

    @property
    def finished(self) -> bool:
        limits = (self.trainer.max_steps, self.clock.updates), (self.trainer.max_epochs, self.clock.epochs)
        at_limit = any(limit is not None and 0 <= limit <= count for limit, count in limits)
        return self.budget_spent or self.stopped or at_limit

    @property
    def interrupted(self) -> bool:
        return signals.requested() is not None and not self.finished

    @property
    def epoch_over(self) -> bool:
        evaluated = self.clock.epoch == "evaluated"
        return evaluated or self.budget_spent or self.stopped or bool(signals.requested()) or not self.live

    def call(self, hook: str) -> None:
        """Call one of our own hooks on the callbacks that define it."""
        if hook not in self._hooks:
            callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
            self._hooks[hook] = [getattr(callback, hook) for callback in callbacks if hasattr(callback, hook)]
        for function in self._hooks[hook]:
            function(self.trainer, self.module)
        if self.agent_hooks.calling and len(self.members) > 1:  # what follows is the members' doing again
            self.engine.follow_changes()

    def log(self, agent: Agent, name: str, value: Any, options: dict[str, Any]) -> None:
        self.logs.log(agent, name, value, options, in_batch=bool(self._left))

    def leave_repeats(self) -> None:
        """A resumed epoch's start has been called again. From here on, what happens counts."""
        if self.undo_repeats:
            self.undo_repeats()
        self.undo_repeats, self.logs.muted = None, False

    def next_update(self) -> bool:
        """Collect what the next update needs. False if the epoch ends first."""
        if self.undo_repeats:
            self.leave_repeats()
        self.logs.flush()
        if self.epoch_over:
            return False
        refilling = self.clock.env_steps < self.clock.refill_until
        if self._collector and (self.between_opts or refilling) and not self._collect(self._collector):
            return False
        self._left = ["on_update_end", "end_update", "update"]
        return True

    def _collect(self, collector: Collector) -> bool:
        """Step the environments until an opt is due. Returns False if the epoch ends first."""
        clock, trainer = self.clock, self.config.trainer
        due = max(clock.env_steps + 1, trainer.warmup_period, clock.refill_until)
        if self.between_opts:
            due += -due % trainer.opt_interval
        while True:
            collector.collect(self.live, due if due == clock.env_steps + 1 else min(due, self._next_pause()))
            if not self.live:
                return False
            if clock.env_steps == due:
                for member in self.live:
                    member.publish_statistics()
                return True
            self.call("on_idle_env_step")
            if self.epoch_over:
                return False

    def _next_pause(self) -> int:
        """Return the next env step at which a callback must be called, or at which the budget ends."""
        now, trainer = self.clock.env_steps, self.config.trainer
        every = 1 if self._user_watches_steps else trainer.eval_env_interval or sys.maxsize
        budget = trainer.max_env_steps or 0
        return min(now + every - now % every, budget if budget > now else sys.maxsize)

    def update(self) -> None:
        self.agent_hooks.call_waiting("training_step")
        if not self._take("update"):
            return
        started, clock = time.perf_counter(), self.clock
        if self._sample_all:
            self._sample_all([member.index for member in self.live])
        else:
            for member in self.live:
                try:
                    member.source.sample_into(self._batches[member.index], clock.opt_steps)
                except Exception as error:  # relabelling runs the environment's code
                    member.fail(error)
            if not self.live:
                return
        if self._resident:
            self._resident.deliver()
        if self.engine.compiled:
            self.engine.update(clock.updates + 1, self._update_rngs)
        else:
            with self.logs.speaking(self.members[0]):  # a loss that logs speaks for its own member
                self.engine.update(clock.updates + 1, self._update_rngs)
        self._count_update()
        if clock.updates % self._check_interval == 0:
            self.check_losses()
        if self._prioritized and (priorities := self.engine.priorities()) is not None:
            for member in self.live:
                member.source.update_priorities(priorities[member.index])
        clock.seconds["update_s"] += time.perf_counter() - started

    def end_update(self) -> None:
        """The soft update, and then the callbacks that must see it."""
        self.agent_hooks.call_waiting("on_train_batch_end")
        if self._take("update"):
            self._skip_update()
        if self._take("end_update") and self.live:
            clock, ends_opt = self.clock, self.between_opts
            self.engine.soft_update(clock.updates, clock.opt_steps + 1 if ends_opt else None)
            if ends_opt:
                clock.opt_steps += 1
                self.engine.follow_schedules(clock.opt_steps)
                with self.logs.speaking(None):
                    self.call("on_opt_end")
        # An agent's own hook may have more to do after `super()`, which a checkpoint must hold.
        if not self.agent_hooks.calling and self._left:
            if self.live:
                self.call("on_update_end")
            self._left = []

    def settle(self) -> None:
        """Take the steps of the last batch that a hook left out."""
        if self._left:
            self.end_update()

    def _take(self, step: str) -> bool:
        return bool(self._left) and self._left[-1] == step and bool(self._left.pop())

    def _count_update(self) -> None:
        self.clock.updates += 1
        self._set_global_step(self.clock.updates)

    def _skip_update(self) -> None:
        self._count_update()
        if not self._warned_of_skip:
            self._warned_of_skip = True
            log.info(
                f"Update {self.clock.updates} ran none of {type(self.module).__name__}'s phases, since "
                "super().training_step was not reached. It counts all the same."
            )

    def check_losses(self) -> None:
        for index, (phase, update) in self.engine.diverged().items():
            if self.members[index].status == "running":
                message = f"The {phase} loss is NaN or infinite in update {update}. Try a lower optimizer.lr"
                self.members[index].fail(NonFiniteError(message))

    def check_weights(self) -> None:
        """Called before weights are saved: a finite loss can still have had an infinite gradient."""
        self.check_losses()
        for member in self.live:
            for name, parameter in member.agent.named_parameters():
                if not torch.isfinite(parameter).all():
                    member.fail(
                        NonFiniteError(f"The weight {name} is NaN or infinite. Try a lower optimizer.lr")
                    )
                    break
