"""Building an environment once, to learn its spaces and to refuse a bad config before training."""

import inspect
import logging
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.config.run import AtariConfig, BatchedConfig, EnvConfig
from border_hydra.envs.batched.build import opened
from border_hydra.envs.batched.conventions import is_batched
from border_hydra.envs.batched.identify import identified
from border_hydra.envs.batched.probe import batched_spaces
from border_hydra.envs.build import BAD_ARGUMENT, check_limit_is_reached, error_text, make_env
from border_hydra.envs.copies.batch import EnvBatch, as_reward
from border_hydra.envs.copies.generators import OwnGenerators
from border_hydra.envs.copies.instance import Instance
from border_hydra.envs.goals import CHECKED_STEPS
from border_hydra.envs.masks import NAMES, WITHOUT, encode_mask, find_source, read_mask, unwrapped_mask
from border_hydra.envs.registry import extra_for, find_spec, is_known
from border_hydra.envs.spaces.actions import Vector
from border_hydra.envs.spaces.observations import MASK_KEY, text_keys
from border_hydra.envs.spaces.spaces import MaskSource, Spaces
from border_hydra.envs.wrapper_state import layers
from border_hydra.envs.wrappers import names_of_wrappers
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")


def env_spaces(config: EnvConfig, masks: bool = False, check_limit: bool = False) -> Spaces:
    """Build and check the environment, and return its spaces. With `masks`, also look for masks."""
    if isinstance(config, BatchedConfig):
        return batched_spaces(config, masks)
    with OwnGenerators(0), make_env(replace(config, action_repeat=1)) as env:
        if is_batched(env):
            raise InputError(f"env.id={config.id} steps many copies in one call. Set env.vector=native.")
        try:
            spaces = Spaces(env.observation_space, _bounded_actions(env))
        except InputError as error:
            raise InputError(f"env.id={config.id}: {error}") from error
        if keys := text_keys(env.observation_space):
            log.info(f"{config.id}: the policy is not shown observation{', '.join(keys)}, which is text.")
        if config.atari != AtariConfig() and extra_for(find_spec(config)) != "atari":
            log.info(f"env.atari has no effect: {config.id} is not an Atari game.")
        if not is_known(config):
            _check_api(env, config, spaces)
        if config.kwargs and type(env.unwrapped).__module__.startswith("gymnasium"):
            _check_kwargs(env, config, spaces)
        if check_limit:
            check_limit_is_reached(env, config)
        if masks:
            spaces = spaces.replace(masks=_mask_source(env, config, spaces))
    return spaces


def registered_time_limit(config: EnvConfig) -> int | None:
    """Return the time limit in the environment's spec, if it has one."""
    with identified(config) as found:
        if isinstance(found, BatchedConfig):
            with opened(found, 1) as batched:
                spec = getattr(batched, "spec", None)
                return getattr(
                    getattr(spec, "config", spec), "max_episode_steps", None
                )  # EnvPool has a config
    with closing(make_env(config)) as env:
        return env.spec.max_episode_steps if env.spec else None


def _bounded_actions(env: gym.Env) -> gym.Space:
    """Return the action space, or the one beneath a wrapper such as `ClipAction` that hides bounds."""
    space = env.action_space
    for layer in layers(env):
        unbounded = isinstance(space, gym.spaces.Box) and not Vector(space).bounded
        if not (unbounded and isinstance(layer, gym.Wrapper)):
            break
        if (inner := layer.env.action_space) is not space:
            if not (isinstance(layer, gym.ActionWrapper) and _only_clips(layer, inner)):
                return env.action_space
            space = inner
    return space


def _only_clips(wrapper: gym.ActionWrapper, inner: gym.Space) -> bool:
    if not isinstance(inner, gym.spaces.Box) or inner.shape != wrapper.action_space.shape:
        return False
    actions, rng = Vector(inner), np.random.default_rng(0)
    trials = (actions.decode(actions.draw(rng)) for _ in range(4))
    return all(np.array_equal(wrapper.action(action), action) for action in trials)


def try_steps(config: EnvConfig, spaces: Spaces, goals: bool) -> None:
    """Take a few steps as training would, so that faults of masks or goals show before it starts."""
    rng = np.random.default_rng(0)
    with closing(Instance(config, spaces, training=True, goals=goals)) as instance:
        if instance.goals and not instance.goals.has_compute_terminated:
            log.info(
                f"{config.id} has no compute_terminated. If it ends on success, relabelled steps will too, "
                "from its first success on."
            )
        try:
            batch = EnvBatch([instance], spaces)
            _, masks = batch.reset({0: 0})
            for step in range(0 if config.exclusive else CHECKED_STEPS):
                outcome = batch.step(spaces.random_action(rng, None if masks is None else masks[0])[None])
                masks = batch.reset({0: step + 1})[1] if outcome.episodes else outcome.next_mask
        except InputError:
            raise
        except Exception:  # the run will meet it too, and report it in context
            return


def _mask_source(env: gym.Env, config: EnvConfig, spaces: Spaces) -> MaskSource | None:
    """Return where the environment gives its masks. A malformed or hidden one is refused."""
    if isinstance(spaces.actions, Vector):
        return None
    source = problem = None
    with suppress(Exception, SystemExit):  # the run will meet it too, and report it in context
        obs, info = env.reset(seed=0)
        source, encoded = find_source(env, info, spaces), spaces.encode_obs(obs)
        try:
            if source:
                read_mask(env, encoded, info, spaces.replace(masks=source))
            elif isinstance(obs, dict) and MASK_KEY in obs:
                encode_mask(obs[MASK_KEY], spaces, NAMES["observation"])
                raise InputError(f"{NAMES['observation']} must be declared as a Box or a MultiBinary.")
            elif not (config.exclusive or is_known(config)):
                source = find_source(env, env.step(_valid_action(env, spaces, obs, info))[4], spaces)
            if not source:
                _check_no_mask_is_hidden(env)
        except InputError as error:
            problem = error
    if problem:
        raise InputError(f"{config.id}: {problem} {WITHOUT}") from problem
    return source


def _check_no_mask_is_hidden(env: gym.Env) -> None:
    *wrappers, task = layers(env)
    if (names := names_of_wrappers(wrappers)) and unwrapped_mask(task, *task.reset(seed=0)) is not None:
        raise InputError(
            f"{names} hides the task's action mask. Have it pass the mask on, or remove it: an agent "
            "flattens a dictionary itself."
        )


def _valid_action(env: gym.Env, spaces: Spaces, obs: Any, info: Any) -> Any:
    mask = None
    with suppress(Exception):
        if source := find_source(env, info, spaces):
            mask = spaces.allowed(read_mask(env, spaces.encode_obs(obs), info, spaces.replace(masks=source)))
    return spaces.decode_action(spaces.random_action(np.random.default_rng(0), mask))


def _check_api(env: gym.Env, config: EnvConfig, spaces: Spaces) -> None:
    """Refuse the old Gym's interface by name, where it would otherwise fail deep in a wrapper."""
    with suppress(Exception, SystemExit):
        if not _api_problem(env, config, spaces):  # a wrapper may have translated it
            return
    problem = None
    with suppress(Exception, SystemExit):
        problem = _api_problem(env.unwrapped, config, Spaces(spaces.observation, env.unwrapped.action_space))
    if problem:
        raise InputError(problem)


def _api_problem(env: gym.Env, config: EnvConfig, spaces: Spaces) -> str | None:
    old = f"{config.id} has the interface of the old Gym. In Gymnasium,"
    parameters = inspect.signature(env.reset).parameters
    if "seed" not in parameters and not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return f"{old} reset must take the keywords seed and options."
    first = env.reset(seed=0)
    if first is None:  # `gym.Env`'s own, in a class that only declares its spaces
        return None
    if not (isinstance(first, tuple | list) and len(first) == 2):
        return f"{old} reset must return (obs, info)."
    if config.exclusive:
        return None
    step = env.step(_valid_action(env, spaces, *first))
    if len(step) != 5:
        return f"{old} step must return (obs, reward, terminated, truncated, info)."
    try:
        as_reward(step[1], config)
    except InputError as error:
        return str(error)
    return None


def _check_kwargs(env: gym.Env, config: EnvConfig, spaces: Spaces) -> None:
    """Take one step, since Gymnasium's tasks store most arguments unchecked and fail only then."""
    try:
        env.step(_valid_action(env, spaces, *env.reset(seed=0)))
    except BAD_ARGUMENT as error:
        raise InputError(
            f"{config.id} cannot step with env.kwargs={config.kwargs}: {error_text(error)}. Check the values."
        ) from error
