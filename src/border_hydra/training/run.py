"""The training loop: collect steps until an opt is due, update the agents, and call the callbacks.

An opt is `agent.n_updates_per_opt` gradient updates. An epoch, in Lightning's sense, lasts until the next
evaluation.
"""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal

import pytorch_lightning as pl

from border_hydra.agents.core.base import Agent
from border_hydra.console import log
from border_hydra.engine import Engine
from border_hydra.envs.calls import Call
from border_hydra.errors import InputError
from border_hydra.training import signals
from border_hydra.training.clock import Clock
from border_hydra.training.collector import Collector
from border_hydra.training.divergence import check_losses, loss_check_interval
from border_hydra.training.lightning.agent_hooks import AgentHooks
from border_hydra.training.lightning.hook_seeds import HookSeeds
from border_hydra.training.lightning.internals import step_counter
from border_hydra.training.lightning.logs import Logs
from border_hydra.training.lightning.member_callbacks import OUR_HOOKS, MemberCallbacks
from border_hydra.training.lightning.turns import Turns
from border_hydra.training.member import Member
from border_hydra.training.reinitialize import reinitialize
from border_hydra.training.sampler import Sampler
from border_hydra.training.task import Task


class Run:
    """Trains a pack's members in lockstep. A single run is a pack of one. Callbacks see it as `agent.loop`.

    Lightning drives it. Each of its batches is one update, in effect:

        while run.next_update():  # the loader
            run.update()          # the agent's training_step
            run.end_update()      # the agent's on_train_batch_end
    """

    trainer: pl.Trainer  # set by `attach`

    def __init__(self, members: list[Member], engine: Engine, task: Task, clock: Clock) -> None:
        self.members, self.engine, self.task, self.clock = members, engine, task, clock
        self.live = list(members)  # replaced, never changed, so that a loop over it may end a member
        self.config = members[0].config
        self.module = members[0].agent  # the one that Lightning fits
        self.logs = Logs(members, clock)
        self.hook_seeds = seeds = HookSeeds(clock)
        self.turns = turns = Turns(members, self.logs)
        self.member_callbacks = MemberCallbacks(members, self.logs, turns, seeds)
        self.agent_hooks = AgentHooks(
            members, self.logs, turns, seeds, self.finish_batch, engine.follow_changes
        )
        self.undo_epoch_start: Callable[[], None] | None = None  # set while a resume repeats an epoch's start
        self._collector = Collector(members, engine, clock) if self.config.online else None
        self._sampler = Sampler(members, engine)
        # What this batch has yet to do. An agent's own hook may skip a stage, or reach it twice.
        self._stage: Literal["update", "soft_update", "callbacks"] | None = None
        self._updates_per_opt = self.config.agent.n_updates_per_opt
        self._prioritized = members[0].buffer.prioritized
        self._check_interval = loss_check_interval(engine, self._prioritized)
        self._update_rngs = [member.update_rng for member in members]
        self._hooks: dict[str, list[Callable[..., None]]] = {}
        self._users_hooks: set[str] = set()  # those of ours that a callback of the user's defines
        self._warned_of_skip = False
        for member in members:
            member.agent.loop = self
            member.on_leaving, member.scalars = self._remove, engine.scalars[member.index]
            member.derive = engine.derive
            member.view_discount()

    # The loop

    def next_update(self) -> bool:
        """Collect the steps that the next update needs. Returns False if the epoch ends first."""
        if self.undo_epoch_start:
            self.end_repeated_start()
        self.logs.flush()
        if self.epoch_over:
            return False
        if self._collector and (self.between_opts or self.clock.env_steps < self.clock.refill_until):
            if not self._collect(self._collector):
                return False
            for member in self.live:
                member.publish_statistics()
        self._stage = "update"
        return True

    def _collect(self, collector: Collector) -> bool:
        """Step the environments until an opt is due. Returns False if the epoch ends first."""
        clock, trainer = self.clock, self.config.trainer
        due = max(clock.env_steps + 1, trainer.warmup_period, clock.refill_until)
        if self.between_opts:
            due += -due % trainer.opt_interval  # up to its next multiple
        while True:
            collector.collect(self.live, due if due == clock.env_steps + 1 else min(due, self._next_pause()))
            if self.members[0].on_episode_end:
                self.engine.follow_changes(by_members=True)
            if not self.live:
                return False
            if clock.env_steps == due:
                return True
            self._call("on_idle_env_step")
            if self.epoch_over:
                return False

    def update(self) -> None:
        """Sample a batch for each member, and take one gradient step on each of the agent's losses."""
        self.agent_hooks.call_waiting("training_step")
        if self._stage == "update":
            self._update()
        self.agent_hooks.return_to_hook()

    def _update(self) -> None:
        self._stage = "soft_update"
        started, clock, engine = time.perf_counter(), self.clock, self.engine
        self._sampler.sample(self.live, clock.opt_steps)  # fills `engine.batches` in place
        if not self.live:
            return
        if engine.compiled:
            engine.update(clock.updates + 1, self._update_rngs)
        else:
            with self.logs.as_member(self.members[0]):  # what a loss logs is its own member's
                engine.update(clock.updates + 1, self._update_rngs)
        self._count_update()
        if clock.updates % self._check_interval == 0:
            check_losses(engine, self.members)
        if self._prioritized and (priorities := engine.priorities()) is not None:
            for member in self.live:
                member.buffer.update_priorities(priorities[member.index])
        clock.seconds["update_s"] += time.perf_counter() - started

    def end_update(self) -> None:
        """Move the target networks, and then call the callbacks that evaluate, record and save."""
        self.agent_hooks.call_waiting("on_train_batch_end")
        if self._stage == "update":
            self._skip_update()
        if self._stage == "soft_update" and self.live:
            self._stage = "callbacks"
            clock, ends_opt = self.clock, self.between_opts
            self.engine.soft_update(clock.updates, clock.opt_steps + 1 if ends_opt else None)
            if ends_opt:
                clock.opt_steps += 1
                self.engine.follow_schedules(clock.opt_steps)
                # Only an agent's own hook has a turn to give up, and other runs skip the cost.
                with self.turns.of(None) if self.turns.member else nullcontext():
                    self._call("on_opt_end")
        # An agent's own hook may have more to do after `super()`, which a checkpoint must hold.
        if self._stage and not self.agent_hooks.calling:
            if self.live:
                self._call("on_update_end")
            self._stage = None
        self.agent_hooks.return_to_hook()

    # Where the run is, and when it ends

    @property
    def opt_steps(self) -> int:
        return self.clock.opt_steps

    @property
    def env_steps(self) -> int:
        return self.clock.env_steps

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
        """Whether `trainer.should_stop` is set, and Lightning's minimum of epochs and steps is reached."""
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

    def _next_pause(self) -> int:
        """Return the next env step at which a callback must be called, or at which the budget ends."""
        now, trainer = self.clock.env_steps, self.config.trainer
        every = 1 if "on_idle_env_step" in self._users_hooks else trainer.eval_env_interval or sys.maxsize
        budget = trainer.max_env_steps or 0
        return min(now + every - now % every, budget if budget > now else sys.maxsize)

    def _remove(self, member: Member) -> None:
        self.live = [each for each in self.live if each is not member]
        self.engine.retire(member.index)

    # Working with Lightning

    def attach(self, trainer: pl.Trainer) -> None:
        """Take the Trainer that is about to fit this run."""
        self.trainer = self.logs.trainer = trainer
        self._set_global_step = step_counter(trainer)
        for member in self.members:
            member.agent.trainer = trainer
        self.member_callbacks.install(trainer.callbacks)  # type: ignore[attr-defined]

    def close(self) -> None:
        """Leave the agents, the user's callbacks and the global generators free of this run."""
        self.member_callbacks.close()
        self.hook_seeds.close()
        for member in self.members:
            del member.agent.loop

    def begin_epoch(self) -> None:
        """Find the callbacks that have our own hooks, and follow what the hooks before have changed."""
        callbacks: list[pl.Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        for hook in OUR_HOOKS:
            owners = [callback for callback in callbacks if hasattr(callback, hook)]
            self._hooks[hook] = [getattr(callback, hook) for callback in owners]
            if any(not type(callback).__module__.startswith("border_hydra.") for callback in owners):
                self._users_hooks.add(hook)
        self.engine.follow_changes()

    def log(self, agent: Agent, name: str, value: Any, options: dict[str, Any]) -> None:
        """Record what an agent or a callback gave to `self.log`."""
        self.logs.log(agent, name, value, options, in_batch=self._stage is not None)

    def reinitialize(self, agent: Agent, parts: Sequence[str], keep: float) -> None:
        reinitialize(
            next(member for member in self.members if member.agent is agent), parts, keep, self.opt_steps
        )

    def call_envs(self, agent: Agent, call: Call) -> list[Any]:
        """Call the environments of this agent's member. A resume's repeated hooks do not call them twice."""
        envs = next(member.envs for member in self.members if member.agent is agent)
        if envs is None:
            raise InputError(f"call_envs cannot call {call.name}: an offline run collects from none.")
        if self.undo_epoch_start:  # no call could be undone
            return envs.calls.results_like(call)
        earlier = envs.calls.results_of(call) if self.logs.muted else None
        return envs.call(call) if earlier is None else earlier

    def finish_batch(self) -> None:
        """Do the stages of the last batch that an agent's own hook left out."""
        if self._stage:
            self.end_update()

    def end_repeated_start(self) -> None:
        """Undo what `on_train_epoch_start` did a second time in a resumed epoch, and record logs again."""
        if self.undo_epoch_start:
            self.undo_epoch_start()
            self.engine.follow_changes()
        self.undo_epoch_start, self.logs.muted = None, False

    def _call(self, hook: str) -> None:
        """Call one of our own hooks on the callbacks that define it."""
        for function in self._hooks[hook]:
            function(self.trainer, self.module)
        # Within an agent's hook, a pack must not take what changed here for that agent's doing.
        if hook in self._users_hooks or self.agent_hooks.calling:
            self.engine.follow_changes()

    def _count_update(self) -> None:
        self.clock.updates += 1
        self._set_global_step(self.clock.updates)

    def _skip_update(self) -> None:
        self._stage = "soft_update"
        self._count_update()
        if not self._warned_of_skip:
            self._warned_of_skip = True
            log.info(
                f"Update {self.clock.updates} ran none of {type(self.module).__name__}'s phases, since "
                "super().training_step was not reached. It counts all the same."
            )
