"""Learning a batched environment's or a team's spaces, and refusing what would fail in training."""

import inspect
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from border_hydra.config.run import BatchedConfig, TeamConfig
from border_hydra.envs.batched import build, conventions
from border_hydra.envs.batched.masks import mask_method
from border_hydra.envs.batched.simulator import Simulator
from border_hydra.envs.batched.team import OBSERVATION, STATE, Teams
from border_hydra.envs.batched.vector import VectorSimulator
from border_hydra.envs.copies.generators import OwnGeneratorsWithTorch
from border_hydra.envs.spaces.actions import Vector
from border_hydra.envs.spaces.observations import MASK_KEY
from border_hydra.envs.spaces.spaces import MaskSource, Spaces
from border_hydra.errors import InputError

_COMPARED_STEPS = 4
LARGEST_STATE = 10_000  # numbers; a larger one is a picture, which every row would have to hold
LONGEST_PROBE = 2_000  # steps to wait for an episode's end, which shows how the environment resets


def make_simulator(
    config: BatchedConfig,
    spaces: Spaces,
    rng: np.random.Generator,
    n_copies: int,
    training: bool = False,
    render: bool = False,
) -> Simulator:
    """Build the simulator, which has yet to be reset. It has `n_copies` if that can be chosen."""
    kind = Teams if isinstance(config, TeamConfig) else VectorSimulator
    return kind(config.for_training() if training else config, spaces, rng, n_copies, training, render)


def batched_spaces(config: BatchedConfig, masks: bool) -> Spaces:
    """Return the spaces of one row. With `masks`, also look for masks."""
    with OwnGeneratorsWithTorch(0), build.opened(config, 2) as env:
        _check_reset(env, config)
        try:
            spaces = _team_spaces(env) if isinstance(config, TeamConfig) else _vector_spaces(env)
        except InputError as error:
            raise InputError(f"env.id={config.id}: {error}") from error
        if masks and not isinstance(spaces.actions, Vector):
            spaces = spaces.replace(masks=_mask_source(env, spaces))
        is_declared = conventions.declared_mode(env, config.id)
    rng = np.random.default_rng(0)
    with closing(make_simulator(config, spaces, rng, 2)) as simulator:
        simulator.reset(0)
        if isinstance(simulator, VectorSimulator) and not is_declared:
            _check_is_same_step(simulator, config, rng)
        else:
            simulator.step(simulator.random_actions(rng))
    return spaces


def instances_disturb_each_other(config: BatchedConfig, spaces: Spaces) -> bool:
    """Return whether an instance's first steps, which repeat when it is alone, change beside a second."""

    def first_steps(simulator: Simulator, other: Simulator | None = None) -> list[bytes]:
        rng, seen = np.random.default_rng(0), []
        simulator.reset(0)
        for step in range(_COMPARED_STEPS):
            if other:
                other.reset(step + 1)
            steps = simulator.step(simulator.random_actions(rng))
            seen += [each.tobytes() for each in (steps.next_obs, steps.reward, steps.ended)]
            if steps.episodes:  # a team's next seed is another each time
                break
        return seen

    with closing(make_simulator(config, spaces, np.random.default_rng(0), 2)) as first:
        if (alone := first_steps(first)) != first_steps(first):
            return False
        with closing(make_simulator(config, spaces, np.random.default_rng(1), 2)) as second:
            return first_steps(first, second) != alone


def _check_reset(env: Any, config: BatchedConfig) -> None:
    parameters = inspect.signature(env.reset).parameters
    if "seed" not in parameters and not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        raise InputError(f"{config.id}: reset must take the keyword seed.")
    first = _reset(env)
    if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], Mapping)):
        raise InputError(f"{config.id}: reset must return (obs, info), with one dictionary as the info.")


def _vector_spaces(env: Any) -> Spaces:
    return Spaces(*(conventions.attribute(env, f"single_{part}_space") for part in ("observation", "action")))


def _team_spaces(env: Any) -> Spaces:
    """Return an agent's spaces, with any `state()` beside its observation as a privileged key."""
    first = env.possible_agents[0]
    spaces = Spaces(env.observation_space(first), env.action_space(first))
    env.reset(seed=0)
    try:
        size = np.asarray(env.state(), np.float32).size
    except (NotImplementedError, AttributeError, TypeError, ValueError):  # it has none, or not one array
        return spaces
    if spaces.pixels or not 0 < size <= LARGEST_STATE:
        return spaces
    both = Dict({OBSERVATION: spaces.observation, STATE: Box(-np.inf, np.inf, (size,))})
    return spaces.replace(observation=both, privileged=(STATE,), policy_key=OBSERVATION)


def _reset(env: Any) -> Any:
    *_, simulator = conventions.layers(env)
    return env.reset() if conventions.is_envpool(simulator) else env.reset(seed=0)


def _mask_source(env: Any, spaces: Spaces) -> MaskSource | None:
    if spaces.mask_columns:
        return "observation"
    info = _reset(env)[1]
    if conventions.is_team(env):
        return "info" if any(MASK_KEY in (info.get(agent) or ()) for agent in env.agents) else None
    return "method" if mask_method(env) else "info" if MASK_KEY in info else None


def _check_is_same_step(simulator: VectorSimulator, config: BatchedConfig, rng: np.random.Generator) -> None:
    """Refuse an environment that declares no autoreset mode, unless its first end shows it is same-step."""
    for _ in range(LONGEST_PROBE):
        if simulator.step(simulator.random_actions(rng)).episodes:
            break
    if not simulator.reported_last_observations:
        raise InputError(f"{config.id} does not tell how it starts its next episodes. {conventions.DECLARE}")
