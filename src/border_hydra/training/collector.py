"""Stepping the members' environments."""

import math
import time

import numpy as np

from border_hydra.buffers.spec import Arrays, mask_fields
from border_hydra.engine import Engine
from border_hydra.errors import NonFiniteError
from border_hydra.training.clock import Clock
from border_hydra.training.member import Member


class Collector:
    def __init__(self, members: list[Member], engine: Engine, clock: Clock) -> None:
        first = members[0]
        self._members, self._engine, self._clock = members, engine, clock
        self._trainer, self._n_envs = first.config.trainer, first.config.env.n_envs
        self._spec, spaces = first.spec, first.agent.spaces
        self._continuous = spaces.actions.kind == "continuous"
        self._rollouts = self._spec.source == "rollout"
        self._rngs = [member.explore_rng for member in members]
        self._obs = np.zeros((len(members), self._n_envs, *spaces.obs_shape), spaces.obs_dtype)
        self._masks = mask_fields(spaces)["mask"].zeros(len(members), self._n_envs) if spaces.masks else None

    def step(self) -> None:
        """One env step for every member."""
        started, clock = time.perf_counter(), self._clock
        if self._rollouts and clock.env_steps % self._trainer.opt_interval == 0:
            for member in self._members:
                if member.status == "running":
                    member.statistics.publish_obs()
        if clock.env_steps % self._n_envs == 0:
            self._act()
        clock.env_steps += 1
        for member in self._members:
            if member.status == "running":
                member.store_next_transition()
        clock.seconds["env_s"] += time.perf_counter() - started

    def publish_statistics(self) -> None:
        """Hand the running statistics to the agents before an opt.

        On-policy agents keep the old observation statistics until they have learned from the rollout.
        """
        for member in self._members:
            if member.status != "running":
                continue
            if self._rollouts:
                member.statistics.publish_returns()
            else:
                member.statistics.publish_if_stale()

    def _act(self) -> None:
        """Step every copy of every member's environment."""
        trainer, env_steps = self._trainer, self._clock.env_steps
        warmup_left = 0 if trainer.warmup_actions == "policy" else trainer.warmup_period - env_steps
        n_random = min(warmup_left, self._n_envs)
        live = [member for member in self._members if member.status == "running"]
        chosen: Arrays = {}
        if n_random < self._n_envs or self._spec.state:  # state follows the episode whoever acts
            for member in live:
                assert member.envs
                if not self._clock.updates:  # a policy that acts before its first opt has no statistics yet
                    member.statistics.publish_if_stale()
                self._obs[member.index] = member.envs.obs
                if self._masks is not None:
                    self._masks[member.index] = member.envs.masks
            state = {n: np.stack([m.acting_state[n] for m in self._members]) for n in self._spec.state}
            chosen = self._engine.explore(self._obs, state, self._rngs, env_steps, self._masks)
        finite = not (chosen and self._continuous) or math.isfinite(sum(chosen["action"].ravel().tolist()))
        for member in live:
            if n_random <= 0:
                actions = chosen["action"][member.index]
            else:
                rest = chosen["action"][member.index, n_random:] if chosen else ()
                actions = np.array([*member.warmup_actions(n_random), *rest])
            try:
                if not (finite or np.isfinite(actions).all()):
                    raise NonFiniteError("The policy's action is NaN or infinite. Try a lower optimizer.lr")
                self._take(member, actions, chosen)
            except Exception as error:
                member.fail(error)

    def _take(self, member: Member, actions: np.ndarray, chosen: Arrays) -> None:
        assert member.envs
        transitions, spec = member.envs.step(actions), self._spec
        if spec.stored or spec.state:
            kept = {name: chosen[name][member.index] for name in spec.stored} | member.acting_state
            own = [(t.extras or {}) | {n: v[t.env, ...] for n, v in kept.items()} for t in transitions]
            transitions = [t._replace(extras=extras) for t, extras in zip(transitions, own, strict=True)]
            member.acting_state = {name: chosen[name][member.index] for name in spec.state}
            for values in member.acting_state.values():
                values[[t.env for t in transitions if t.terminated or t.truncated]] = 0
        member.pending.extend(transitions)
