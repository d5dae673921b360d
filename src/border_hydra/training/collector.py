"""Collection: the agents act, the environments step, and the steps go into the members' buffers."""

import time

import numpy as np

from border_hydra.buffers.spec import Arrays, mask_fields
from border_hydra.engine import Engine
from border_hydra.envs.spaces.actions import all_finite
from border_hydra.errors import NonFiniteError
from border_hydra.training.clock import Clock
from border_hydra.training.member import Member


class Collector:
    """All copies of an environment step at once, but the clock counts their steps one by one.

    So an opt or an evaluation can fall due within a block of steps. The block then waits in its member, and
    is stored in parts. With four copies and an opt for every two steps:

        act, step, store copies 0 and 1, opt, store copies 2 and 3, opt, act, …
    """

    def __init__(self, members: list[Member], engine: Engine, clock: Clock) -> None:
        first = members[0]
        self._members, self._engine, self._clock = members, engine, clock
        self._trainer, self._n_rows = first.config.trainer, first.config.env.n_rows
        self._spec, spaces = first.spec, first.agent.spaces
        self._on_policy = self._spec.source == "rollout"
        self._rngs = [member.explore_rng for member in members]
        self._obs = np.zeros((len(members), self._n_rows, *spaces.obs_shape), spaces.obs_dtype)
        self._masks = mask_fields(spaces)["mask"].zeros(len(members), self._n_rows) if spaces.masks else None

    def collect(self, live: list[Member], until: int) -> None:
        """Advance the clock to that env step, or to the end of the current block if that comes first."""
        started, clock = time.perf_counter(), self._clock
        start = clock.env_steps % self._n_rows
        if start == 0:
            self._act_and_step(live)
        stop = min(self._n_rows, start + until - clock.env_steps)
        for member in live:
            if member.status == "running":
                member.store(start, stop)
        clock.env_steps += stop - start
        clock.seconds["env_s"] += time.perf_counter() - started

    def _act_and_step(self, live: list[Member]) -> None:
        trainer, env_steps = self._trainer, self._clock.env_steps
        if self._on_policy and env_steps % trainer.opt_interval == 0:
            for member in live:
                member.statistics.publish_obs()  # they then stay as they are until the rollout is learned
        warmup_left = 0 if trainer.warmup_actions == "policy" else trainer.warmup_period - env_steps
        n_random = min(warmup_left, self._n_rows)  # the first copies act at random
        # An agent's memory follows the episode, whoever acts.
        chosen = self._explore(live) if n_random < self._n_rows or self._spec.state else {}
        for member in live:
            own = {name: values[member.index] for name, values in chosen.items()}
            if n_random > 0:
                own["action"] = np.array(
                    [*member.warmup_actions(n_random), *own.get("action", ())[n_random:]]
                )
            try:
                if not all_finite(own["action"]):
                    raise NonFiniteError("The policy's action is NaN or infinite. Try a lower optimizer.lr")
                member.step_envs(own)
            except Exception as error:
                member.fail(error)

    def _explore(self, live: list[Member]) -> Arrays:
        """Return the actions, the declared extras and the next memory, each as (members, copies, ...)."""
        clock = self._clock
        for member in live:
            assert member.envs
            if not clock.updates:  # or else a policy that acts before its first opt has no statistics
                member.statistics.publish_if_stale()
            self._obs[member.index] = member.envs.obs
            if self._masks is not None:
                self._masks[member.index] = member.envs.masks
        state = {name: np.stack([m.acting_state[name] for m in self._members]) for name in self._spec.state}
        return self._engine.explore(self._obs, state, self._rngs, clock.env_steps, self._masks)
