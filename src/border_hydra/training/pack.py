"""The members that train together, and the steps that the agent's hooks and the callbacks take on them."""

import time
from collections.abc import Callable

import numpy as np
import pytorch_lightning as pl
import torch

from border_hydra.engine import Engine
from border_hydra.engine.resident import keep_on_device
from border_hydra.errors import NonFiniteError
from border_hydra.training.clock import Clock
from border_hydra.training.member import Member
from border_hydra.training.task import Task

_CUDA_CHECK_INTERVAL = 1000  # updates between looks at the losses, each of which waits for the device


class Pack:
    """A single run is a pack of one. Callbacks reach it as `agent.loop`."""

    trainer: pl.Trainer

    def __init__(self, members: list[Member], engine: Engine, task: Task, clock: Clock) -> None:
        self.members = members
        self.engine = engine
        self.task = task
        self.clock = clock
        self.config = members[0].config
        self.halted = False  # once set, the batch that Lightning has begun does nothing
        self._updates_per_opt = self.config.agent.n_updates_per_opt
        self._prioritized = members[0].replay.prioritized
        on_cuda = engine.device.type == "cuda"
        self._check_interval = _CUDA_CHECK_INTERVAL if on_cuda and not self._prioritized else 1
        self._update_rngs = [member.update_rng for member in members]
        self._explore_rngs = [member.explore_rng for member in members]
        self._resident = keep_on_device(engine, [member.replay for member in members])
        self._batches = (self._resident or engine).batches
        self._hooks: dict[str, list[Callable[..., None]]] = {}
        spaces = task.spaces
        self._obs = np.zeros((len(members), self.config.env.n_envs, *spaces.obs_shape), spaces.obs_dtype)

    @property
    def opt_steps(self) -> int:
        return self.clock.opt_steps

    @property
    def env_steps(self) -> int:
        return self.clock.env_steps

    @property
    def live(self) -> list[Member]:
        return [member for member in self.members if not member.failed]

    @property
    def between_opts(self) -> bool:
        return self.clock.updates % self._updates_per_opt == 0

    def budget_spent(self) -> bool:
        trainer = self.config.trainer
        return self.between_opts and (
            (trainer.max_opts is not None and self.opt_steps >= trainer.max_opts)
            or (trainer.max_env_steps is not None and self.env_steps >= trainer.max_env_steps)
        )

    def halt(self) -> None:
        self.halted = self.trainer.should_stop = True

    def fail(self, member: Member, error: Exception) -> None:
        member.fail(error)
        if not self.live:
            self.halt()

    def call(self, hook: str) -> None:
        """Call one of our own hooks on the callbacks that define it."""
        if hook not in self._hooks:
            callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
            self._hooks[hook] = [getattr(callback, hook) for callback in callbacks if hasattr(callback, hook)]
        for function in self._hooks[hook]:
            function(self.trainer, self.members[0].agent)

    def step_envs(self) -> None:
        """One env step for every member."""
        started = time.perf_counter()
        if self.env_steps % self.config.env.n_envs == 0:
            self._act()
        self.clock.env_steps += 1
        for member in self.live:
            member.store_next_transition()
        self.clock.seconds["env_s"] += time.perf_counter() - started

    def _act(self) -> None:
        trainer, spaces, n_envs = self.config.trainer, self.task.spaces, self.config.env.n_envs
        warmup_left = 0 if trainer.warmup_actions == "policy" else trainer.warmup_period - self.env_steps
        n_random = min(warmup_left, n_envs)
        chosen = None
        if n_random < n_envs:
            for member in self.live:
                assert member.envs
                self._obs[member.index] = member.envs.obs
            chosen = self.engine.explore(self._obs, self._explore_rngs, self.env_steps)
        for member in self.live:
            assert member.envs
            if chosen is not None and n_random <= 0:
                actions = chosen[member.index]
            else:
                random = member.warmup_actions(n_random)
                actions = np.array(random if chosen is None else [*random, *chosen[member.index, n_random:]])
            try:
                if not spaces.discrete and not np.isfinite(actions).all():
                    raise NonFiniteError("The policy's action is NaN or infinite. Try a lower optimizer.lr")
                member.pending.extend(member.envs.step(actions))
            except Exception as error:
                self.fail(member, error)

    def update(self) -> None:
        if self.halted:
            return
        started = time.perf_counter()
        for member in self.live:
            member.replay.sample_into(self._batches[member.index], self.opt_steps)
        if self._resident:
            self._resident.deliver()
        self.engine.update(self._update_rngs, self.opt_steps)
        self.clock.updates += 1
        if self.clock.updates % self._check_interval == 0:
            self.check_losses()
        if self._prioritized and (priorities := self.engine.priorities()) is not None:
            for member in self.live:
                member.replay.update_priorities(priorities[member.index])
        self.clock.seconds["update_s"] += time.perf_counter() - started

    def soft_update(self) -> None:
        if not self.halted:
            self.engine.soft_update(self.opt_steps + 1 if self.between_opts else None)

    def end_update(self) -> None:
        if self.halted:
            return
        if self.between_opts:
            self.clock.opt_steps += 1
            self.call("on_opt_end")
        self.call("on_update_end")

    def check_losses(self) -> None:
        for index, (phase, update) in self.engine.diverged().items():
            if not self.members[index].failed:
                message = f"The {phase} loss is NaN or infinite in update {update}. Try a lower optimizer.lr"
                self.fail(self.members[index], NonFiniteError(message))

    def check_weights(self) -> None:
        """Called before weights are saved: a finite loss can still have had an infinite gradient."""
        self.check_losses()
        for member in self.live:
            for name, parameter in member.agent.named_parameters():
                if not torch.isfinite(parameter).all():
                    message = f"The weight {name} is NaN or infinite. Try a lower optimizer.lr"
                    self.fail(member, NonFiniteError(message))
                    break
