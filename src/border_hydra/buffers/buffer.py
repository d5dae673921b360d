"""Choosing and building the buffer that an agent declared: replay, hindsight replay or a rollout."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from border_hydra.buffers.hindsight import Hindsight
from border_hydra.buffers.replay import make_replay
from border_hydra.buffers.rollout import Derive, Rollout
from border_hydra.buffers.spec import Arrays, DataSpec
from border_hydra.config.run import RunConfig
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.goals import GoalQuery, GoalRewards
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps
from border_hydra.errors import InputError


class Buffer(Protocol):
    """What training needs of a buffer: steps go in, and batches come out."""

    prioritized: bool

    def add(self, steps: Steps) -> None: ...

    def end_episodes(self) -> None:
        """End the episodes in progress, as the next steps will not follow from them."""

    def sample_into(self, out: Arrays, opt_steps: int) -> None:
        """Fill arrays named as a batch's fields."""

    def update_priorities(self, errors: np.ndarray) -> None: ...

    def state_dict(self, contents: bool = True) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def make_buffer(
    config: RunConfig,
    spec: DataSpec,
    spaces: Spaces,
    rng: np.random.Generator,
    dataset: Transitions | None,
    derive: Derive,
    goal_rewards: Callable[[GoalQuery], GoalRewards],
) -> Buffer:
    """Build the buffer that an agent declared, or refuse a config that does not suit it."""
    _check_fit(config, spec, spaces)
    if spec.source == "rollout":
        return Rollout(spec, spaces, config.trainer.opt_interval, config.env.n_rows, rng, derive)
    replay = make_replay(
        config.buffer,
        spaces,
        rng=rng,
        gamma=config.agent.discount,
        n_envs=config.env.n_rows,
        dataset=dataset,
        online=config.online,
        spec=spec,
        from_dataset=config.dataset_rows_per_batch,
    )
    if her := config.buffer.her_config:
        return Hindsight(
            replay, her.share, spaces, config.env.n_rows, config.dataset.reward_scale, goal_rewards
        )
    return replay


def _check_fit(config: RunConfig, spec: DataSpec, spaces: Spaces) -> None:
    spec.fields(spaces)  # raises for a bad declaration
    agent, trainer = config.agent_target or config.agent.kind, config.trainer
    rollout = spec.source == "rollout"
    if not rollout and spec.source != "replay":
        raise InputError(f"{agent} declares source={spec.source!r}. It must be 'replay' or 'rollout'.")
    if config.dataset.source is not None and (rollout or spec.kept):
        needs = "its own latest steps" if rollout else f"its own {', '.join(spec.kept)}"
        raise InputError(f"{agent} learns from {needs}, which no dataset holds. Set dataset.source=null.")
    if spec.stored and trainer.warmup_period and trainer.warmup_actions != "policy":
        raise InputError(
            f"{agent} stores {', '.join(spec.stored)} with each action, which random actions do not have. "
            "Set trainer.warmup_actions=policy."
        )
    if spec.burn_in and (rollout or not 0 < spec.burn_in < spec.sequence):
        raise InputError(
            f"{agent} declares burn_in={spec.burn_in}, which needs source='replay' and a longer sequence."
        )
    if spec.info and config.env.action_repeat > 1:
        raise InputError(
            f"{agent} learns from each step's {', '.join(spec.info)}, but env.action_repeat="
            f"{config.env.action_repeat} keeps only the last repeat's info. Set it to 1."
        )
    if rollout:
        _check_rollout(config, spec, agent)
    else:
        _check_replay(config, spec, agent)


def _check_replay(config: RunConfig, spec: DataSpec, agent: str) -> None:
    if name := next(iter(spec.computed), None):
        raise InputError(f"{agent} derives {name} from a whole rollout. Declare source='rollout'.")
    if spec.sequence > 1:
        _check_sequences(config, spec, agent)
    if config.buffer.her_config and (names := [*spec.kept, *spec.linked]):
        raise InputError(
            f"{agent} learns from its own {', '.join(names)}, which buffer=her cannot recompute for "
            "another goal. Set buffer=uniform."
        )


def _check_sequences(config: RunConfig, spec: DataSpec, agent: str) -> None:
    buffer, size, length = config.buffer, config.agent.batch_size, spec.sequence
    learns = f"{agent} learns from sequences of {length} steps"
    if buffer.n_step > 1 or buffer.per_config or buffer.her_config:
        raise InputError(
            f"{learns}, which have no n-step returns, priorities or relabelled goals. "
            "Set buffer=uniform buffer.n_step=1."
        )
    if config.dataset_rows_per_batch is not None:
        raise InputError(f"{learns}, which dataset.share cannot divide. Set dataset.share=null.")
    if size % length:
        raise InputError(
            f"{learns}, which must divide the rows of a batch, agent.batch_size={size}. "
            f"Set agent.batch_size={math.ceil(size / length) * length}."
        )


def _check_rollout(config: RunConfig, spec: DataSpec, agent: str) -> None:
    trainer = config.trainer
    if names := [*spec.returns, *(spec.linked.keys() - spec.following.keys())]:
        raise InputError(
            f"{agent} derives {', '.join(names)}, which a rollout cannot. Declare source='replay'."
        )
    if config.buffer.n_step > 1 or config.buffer.per_config or config.buffer.her_config:
        raise InputError(f"{agent} learns from rollouts, not replay. Set buffer=uniform buffer.n_step=1.")
    env, size = config.env, config.agent.batch_size
    copies = f"env.n_envs={env.n_envs}" + f" × {env.n_rows // env.n_envs} agents" * (env.n_rows > env.n_envs)
    for name, part in ((copies, env.n_rows), (f"agent.batch_size={size}", size)):
        if trainer.opt_interval % part:
            raise InputError(
                f"{agent} learns from rollouts of trainer.opt_interval={trainer.opt_interval} steps, which "
                f"{name} does not divide. Make the interval a multiple of it, or null."
            )
    longest = math.gcd(config.agent.batch_size, trainer.opt_interval // config.env.n_rows)
    if longest % spec.sequence:
        enough = next((n for n in range(spec.sequence, longest) if longest % n == 0), longest)
        raise InputError(
            f"{agent} learns from sequences of {spec.sequence} steps, which must divide both "
            f"agent.batch_size={config.agent.batch_size} and the {trainer.opt_interval // config.env.n_rows} "
            f"steps that each environment takes in a rollout. Change those, or set "
            f"agent.sequence_length={enough}."
        )
