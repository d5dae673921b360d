"""Checks that a user's environment repeats from a seed, and that its instances do not disturb each other."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from border_hydra.config.run import BatchedConfig, EnvConfig
from border_hydra.envs.copies.batch import EnvBatch
from border_hydra.envs.copies.instance import Instance
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

_STEPS = 4


def exclusive_if_shared(config: EnvConfig, spaces: Spaces, several: bool) -> EnvConfig:
    """Return the config, with one instance if two would disturb each other in one process.

    `several` says whether any process of the run would have more than one.
    """
    problem = _find_problem(config, spaces, several)
    if problem == "unseeded":
        log.info(
            f"{config.id} played two different episodes from one seed, so it will not repeat or resume "
            "exactly. Let it draw from self.np_random, and clear its state in reset."
        )
    if problem != "shared":
        return config
    log.info(f"Two instances of {config.id} cannot run side by side, so one is used: env.exclusive=true.")
    return replace(config, exclusive=True, n_envs=1, vector="sync")


def _find_problem(config: EnvConfig, spaces: Spaces, several: bool) -> Literal["unseeded", "shared"] | None:
    if isinstance(config, BatchedConfig) or is_known(config) or config.exclusive:
        return None
    with suppress(Exception), ExitStack() as stack:  # the run will meet any fault too, and report it
        first = stack.enter_context(closing(Instance(config, spaces, training=False)))
        alone = _checksum_of_first_steps([first], spaces)
        if _checksum_of_first_steps([first], spaces) != alone:
            return "unseeded"
        if several:
            try:
                second = stack.enter_context(closing(Instance(config, spaces, training=False)))
            except InputError:  # for example, a port or a licence is taken
                return "shared"
            return "shared" if _checksum_of_first_steps([first, second], spaces) != alone else None
    return None


def _checksum_of_first_steps(instances: list[Instance], spaces: Spaces) -> int:
    """Play the start of one episode in the first instance, with any other's steps in between."""
    wrappers, batch = instances[0].wrappers.capture(), EnvBatch(instances, spaces)
    copies, rngs = list(range(len(instances))), [np.random.default_rng(0) for _ in instances]
    masks: dict[int, Any] = dict.fromkeys(copies)

    def note(some: list[int], given: np.ndarray | None) -> None:
        masks.update(zip(some, () if given is None else given, strict=False))

    for copy in copies:
        note([copy], batch.reset({copy: copy})[1])
    # The other one is a step ahead. Then both step as one batch, as they would in a run.
    for some in [copies[1:]] * (len(copies) - 1) + [copies] * _STEPS:
        outcome = batch.step(np.array([spaces.random_action(rngs[c], masks[c]) for c in some]), only=some)
        note(some, outcome.next_mask)
        ended = [some[row] for row in outcome.episodes]
        if 0 in ended:
            break
        if ended:
            note(ended, batch.reset({1: 1})[1])
    instances[0].wrappers.restore(wrappers)
    return batch.checksums.values()[0]
