"""Finding a job's spaces and loading its data, before any agent is built."""

import dataclasses

import numpy as np

from border_hydra.agents.core.compatibility import check_dataset_actions, report_unused_keys, spaces_for_agent
from border_hydra.config.checks import check_instances, check_trainable
from border_hydra.config.run import BatchedConfig, RunConfig, TeamConfig
from border_hydra.datasets.formats.minari_env import with_user_settings
from border_hydra.datasets.load import (
    describe_dataset,
    load_dataset,
    restrict_to_dataset_actions,
    spaces_without_env,
)
from border_hydra.envs.checks import exclusive_if_shared
from border_hydra.envs.copies.workers import worker_count
from border_hydra.envs.probe import env_spaces, try_steps
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.jobs import scaling
from border_hydra.runs.artifacts import run_folder
from border_hydra.runs.folder import RunFolder
from border_hydra.training.task import Reference, Task, configured_reference


def describe(
    config: RunConfig, trust: bool, fresh: bool = True
) -> tuple[RunConfig, Spaces | None, Reference | None]:
    """Return the config with its dataset's environment, the spaces and the reference scores.

    It loads no data. A run that is not `fresh` keeps the masks and the time limit that it began with.
    """
    spaces, reference = None, configured_reference(config)
    if config.dataset.source is not None:
        info = describe_dataset(config.dataset, trust, want_env=config.env.id is None)
        spaces, reference = info.spaces, reference or info.reference
        if config.env.id is None and info.env is not None:
            config = dataclasses.replace(config, env=with_user_settings(info.env, config.env))
    if config.env.id is not None:
        spaces = env_spaces(config.env, fresh and config.action_masks, check_limit=fresh)
    elif config.online:
        raise InputError("env.id is not set, and the run collects from an environment. Give env.id=NAME.")
    return config, spaces and spaces_for_agent(config, spaces), reference


def prepare(config: RunConfig, trust: bool, resumed: RunFolder | None, members: int = 1) -> Task:
    """Settle the spaces, load the dataset and check the environment, for a new or a resumed run."""
    fresh = not (resumed and resumed.holds_run() and (resumed.path / "spaces.json").exists())
    if isinstance(config.env, TeamConfig) or not isinstance(config.env, BatchedConfig):
        check_instances(config)
    config, spaces, reference = describe(config, trust, fresh)
    # Weights expect observations, actions and rewards scaled as in the run that they come from.
    if resumed and not fresh:
        spaces = _spaces_of(resumed, spaces, str(resumed.path))
    elif config.init.run:
        origin = run_folder(config.init.run)
        stored = _spaces_of(origin, spaces, f"init.run={config.init.run}")
        if spaces is not None:
            _check_action_bounds(origin, config.init.run, stored, spaces)
        spaces = stored.replace(masks=(spaces or stored).masks, held=())
    else:
        spaces = spaces or spaces_for_agent(
            config, spaces_without_env(config.dataset, config.agent, config.action_masks)
        )
    dataset = None
    if config.dataset.source is not None:
        dataset = load_dataset(config.dataset, spaces, config.env, config.agent)
        if fresh and config.action_masks and not config.online:
            dataset = restrict_to_dataset_actions(dataset)
            check_dataset_actions(config, dataset.spaces)
        spaces = dataset.spaces
    if fresh and config.init.run:
        scaling.report_inherited(config, spaces)
    elif fresh:
        spaces = scaling.with_scaling(config, spaces, dataset.train if dataset else None)
    scaling.report_missing_bounds(config, spaces, dataset is not None)
    report_unused_keys(config, spaces)
    if config.env.id is not None:
        config = _with_instances_that_work(config, spaces, members)
        if not isinstance(config.env, BatchedConfig) and (
            config.buffer.her_config or (spaces.masks and fresh)
        ):
            try_steps(config.env, spaces, goals=config.buffer.her_config is not None)
    return Task(config, spaces, dataset, reference)


def _spaces_of(folder: RunFolder, spaces: Spaces | None, name: str) -> Spaces:
    stored = folder.read_spaces()
    if spaces is not None and (difference := stored.mismatch(spaces)):
        raise InputError(f"{name} was trained on other spaces than this run has: {difference}")
    return stored


def _check_action_bounds(run: RunFolder, name: str, stored: Spaces, now: Spaces) -> None:
    """Refuse `init.run` weights that were trained under other action bounds.

    They could be taken to mean the same actions, or the same shares of the range.
    """
    if stored.actions.kind not in ("continuous", "mixed") or all(
        np.allclose(old, new, rtol=1e-6, atol=0)
        for old, new in ((stored.action_low, now.action_low), (stored.action_high, now.action_high))
    ):
        return
    within = (now.action_low <= stored.action_low).all() and (stored.action_high <= now.action_high).all()
    if within and not run.has_environment():  # its bounds are those of a log of this task's actions
        return
    raise InputError(
        f"init.run={name} learned actions from {stored.action_low.tolist()} to "
        f"{stored.action_high.tolist()}, and this task's go from {now.action_low.tolist()} to "
        f"{now.action_high.tolist()}. Give the task that run's bounds, with gymnasium.wrappers.RescaleAction "
        "in env.wrappers, or leave out init.run."
    )


def _with_instances_that_work(config: RunConfig, spaces: Spaces, members: int) -> RunConfig:
    """Return the config, with `env.exclusive` set if instances would disturb each other."""
    copies = config.env.n_envs * members if config.online and config.env.vector == "sync" else 0
    share_workers = config.online and config.env.n_envs > worker_count(config.env.n_envs)
    env = exclusive_if_shared(config.env, spaces, share_workers or copies + config.evaluation.episodes > 1)
    if env.exclusive and members > 1:
        raise InputError(
            f"A pack of {members} runs needs an instance of {env.id} for each. Sweep over seed with -m in "
            "place of n_seeds, and not with hydra/launcher=packed."
        )
    if env is config.env:
        return config
    config = dataclasses.replace(config, env=env)
    check_trainable(config)
    return config
