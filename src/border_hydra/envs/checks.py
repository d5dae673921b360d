"""Trying an environment of the user's own for the habits that would spoil a run without an error."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.copies.runner import Runner
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

_STEPS = 4


def fitted_to_habits(config: EnvConfig, spaces: Spaces, several: bool) -> EnvConfig:
    """The config, with one instance if two would disturb each other. `several` says that it has more."""
    habit = bad_habit(config, spaces, several)
    if habit == "unseeded":
        log.info(
            f"{config.id} played two different episodes from one seed, so it will not repeat or resume "
            "exactly. Let it draw from self.np_random, and clear its state in reset."
        )
    if habit != "shared":
        return config
    log.info(f"Two instances of {config.id} cannot run side by side, so one is used: env.exclusive=true.")
    return replace(config, exclusive=True, n_envs=1, vector="sync")


def bad_habit(config: EnvConfig, spaces: Spaces, several: bool) -> Literal["unseeded", "shared"] | None:
    if is_known(config) or config.exclusive:
        return None
    with suppress(Exception), ExitStack() as stack:  # the run meets the same fault, and gives its context
        first = stack.enter_context(closing(Runner(config, spaces, training=False)))
        alone = _play(first, spaces)
        if _play(first, spaces) != alone:
            return "unseeded"
        if several:
            try:
                second = stack.enter_context(closing(Runner(config, spaces, training=False)))
            except InputError:  # as a port or a licence is taken
                return "shared"
            return "shared" if _play(first, spaces, second) != alone else None
    return None


def _play(runner: Runner, spaces: Spaces, other: Runner | None = None) -> list[object]:
    """The first steps of one episode, with another instance's steps between them."""
    rng, others, blank = np.random.default_rng(0), np.random.default_rng(0), runner.wrappers.capture()
    seen: list[object] = [runner.reset(0).tobytes()]
    if other:
        other.reset(1)
    for _ in range(_STEPS):
        action = spaces.random_action(rng, runner.mask())
        if other and other.step(spaces.random_action(others, other.mask())).episode is not None:
            other.reset(1)
        step = runner.step(action)
        seen.append((step.next_obs.tobytes(), *step[1:4]))
        if step.episode is not None:
            break
    runner.wrappers.restore(blank)
    return seen
