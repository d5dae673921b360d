"""Finding out whether a config's environment is a single one, a batched one or a team."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from border_hydra.config.run import BATCHED, BatchedConfig, EnvConfig, TeamConfig
from border_hydra.envs.batched import build
from border_hydra.envs.batched.conventions import attribute, is_batched, is_envpool, is_team, layers
from border_hydra.envs.copies.generators import OwnGenerators
from border_hydra.envs.registry import find_spec, is_known
from border_hydra.errors import InputError, machine_cause

log = logging.getLogger("border_hydra")


@contextmanager
def identified(config: EnvConfig) -> Iterator[EnvConfig]:
    """Yield a `BatchedConfig` or a `TeamConfig` where the environment is one, and else the config itself.

    A simulator of which only one can exist is built here, and stays open for as long as the context does.
    """
    if config.id is None and config.vector in BATCHED:
        raise InputError(f"env.vector={config.vector} needs a simulator's name. Set env.id.")
    if config.id is None or isinstance(config, BatchedConfig) or not _may_be_batched(config):
        yield config
        return
    with ExitStack() as stack:
        with OwnGenerators(0):
            env = build.build(config, config.n_envs)
            stack.callback(lambda: build.close(env, config))
            found = config
            if is_team(env) or is_batched(env):
                alone = config.exclusive or not _allows_a_second(env, config)
                env = build.wrapped(env, config)
                found = _describe(env, replace(config, exclusive=alone))
            elif config.vector in BATCHED:
                raise InputError(
                    f"env.vector={config.vector}, but {config.id} has no batched implementation. Set "
                    "env.vector=sync, or env.vector=envpool if the id is one of EnvPool's."
                )
        if isinstance(found, BatchedConfig) and found.exclusive:
            stack.enter_context(build.holding(found, env))
        else:
            stack.close()
        yield found


def _may_be_batched(config: EnvConfig) -> bool:
    if config.may_be_batched:
        return True
    creator: Any = find_spec(config).entry_point
    if isinstance(creator, str) and not is_known(config):
        with suppress(Exception):  # building it will say why it cannot be loaded
            creator = load_env_creator(creator)
    return (
        creator is None
        or getattr(creator, "is_vector_env", False) is True
        or build.takes(creator, "num_envs")
    )


def _allows_a_second(env: Any, config: EnvConfig) -> bool:
    if is_known(config):
        return True
    try:
        second = build.build(config, 1)
    except Exception as error:
        if machine_cause(error):
            raise
    else:
        if getattr(second, "unwrapped", second) is not getattr(env, "unwrapped", env):
            build.close(second, config)
            return True
    log.info(f"Two instances of {config.id} cannot run side by side, so one is used: env.exclusive=true.")
    return False


def _describe(env: Any, config: EnvConfig) -> BatchedConfig:
    kind = "a team" if is_team(env) else "batched"
    for key, value, usual in (("action_repeat", config.action_repeat, 1), ("vector", config.vector, "sync")):
        if value != usual and (value not in BATCHED or is_team(env)):
            raise InputError(f"env.{key}={value} is not for {config.id}, which is {kind}. Set it to {usual}.")
    if is_team(env):
        _check_team(env, config)
        team = TeamConfig(**vars(config), n_agents=len(env.possible_agents))
        return replace(team, n_envs=1) if config.exclusive else team
    _check_batched(env, config)
    if (n_envs := int(attribute(env, "num_envs"))) != config.n_envs:
        log.info(f"{config.id} has {n_envs:,} copies of its own choosing, so env.n_envs={n_envs}.")
    return replace(BatchedConfig(**vars(config)), n_envs=n_envs)


def _check_team(env: Any, config: EnvConfig) -> None:
    if hasattr(env, "agent_iter"):
        raise InputError(
            f"The agents of {config.id} take turns, as in PettingZoo's AEC API, but a team's must act at "
            "once. Use the task's parallel_env."
        )
    first, *others = env.possible_agents
    for what, space_of in (("observes", env.observation_space), ("acts in", env.action_space)):
        if other := next(([agent] for agent in others if space_of(agent) != space_of(first)), None):
            raise InputError(
                f"The agents of {config.id} share one network, so their spaces must be the same, but {first} "
                f"{what} {space_of(first)} and {other[0]} {what} {space_of(other[0])}. Pad them in "
                "env.wrappers, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
            )


def _check_batched(env: Any, config: EnvConfig) -> None:
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if attribute(env, name) is None:
            raise InputError(f"{config.id} is batched, but has no {name}. Give it that attribute.")
    *_, simulator = layers(env)
    is_ale = type(simulator).__name__ == "AtariVectorEnv"
    size = simulator.config["batch_size"] if is_envpool(simulator) else is_ale and simulator.batch_size
    if size and size != simulator.num_envs:
        raise InputError(
            f"With batch_size={size}, {config.id} answers with the copies that are first to finish, so no "
            "run would repeat. Leave batch_size out."
        )
    if is_ale and config.from_python:
        log.info("AtariVectorEnv clips its rewards, and so the scores, unless it has reward_clipping=False.")
    if config.max_episode_steps and config.from_python and not _takes_time_limit(config):
        raise InputError(
            f"env.max_episode_steps={config.max_episode_steps} cannot end the episodes of {config.id}, which "
            "resets itself. Give its function a parameter of that name, or set the limit within it."
        )
    for name, wrapper in (("obs_rms", "NormalizeObservation"), ("return_rms", "NormalizeReward")):
        of_copies = isinstance(simulator, SyncVectorEnv | AsyncVectorEnv)
        if attribute(env, name) is not None or (of_copies and any(simulator.call("has_wrapper_attr", name))):
            raise InputError(
                f"{config.id} has a {wrapper}, whose statistics would be neither saved with the policy nor "
                "left out of its scores. Remove it: the agent scales observations and rewards itself."
            )


def _takes_time_limit(config: EnvConfig) -> bool:
    return build.takes(find_spec(config).entry_point, "max_episode_steps")
