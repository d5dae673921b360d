"""Checks the rules that involve more than one field of a config."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from border_hydra.config.parts import (
    ActionLimit,
    ActorConfig,
    MultiCriticConfig,
    NetworkConfig,
    OptimizerConfig,
    parts_of,
)
from border_hydra.config.run import BatchedConfig, DatasetConfig, EnvConfig, RunConfig
from border_hydra.config.score import ESTIMATE, RETURN
from border_hydra.errors import InputError

ADAMW_FIELDS = ("beta1", "beta2", "eps", "weight_decay")
MAX_SEEDS = 1_000
MAX_ENVS = {"sync": 10_000, "subprocess": 1_000}  # over all of a run's seeds, by env.vector
MAX_BATCHED_ENVS = 1_000_000
MAX_EPISODES = 100_000


def check_fields(config: Any, given: Collection[str], key: str) -> None:
    """Check the parsed section at `key`. `given` names the fields that were set explicitly."""
    at = f"{key}." if key else ""
    if hasattr(config, "check_section"):  # an agent's own rules, which live on its config classes
        config.check_section(at)
    match config:
        case OptimizerConfig():
            _check_optimizer(config, given, key or "optimizer")
        case NetworkConfig(_target_=None) if config.kwargs:
            raise InputError(f"{at}kwargs is for a network class of your own. Set {at}_target_ or remove it.")
        case NetworkConfig(kind="simba", _target_=None) if len(set(config.units)) != 1:
            raise InputError(
                f"{at}units={list(config.units)} does not suit kind=simba, whose blocks have one width. "
                "Give it once for each block, as in [256,256]."
            )
        case MultiCriticConfig(n_min=int(n_min)) if n_min > config.n_nets:
            raise InputError(f"{at}n_min={n_min} is more than {at}n_nets={config.n_nets}. Raise that.")
        case ActorConfig():
            _check_order(config, at, "min_log_std", "max_log_std")
        case ActionLimit():
            _check_order(config, at, "action_min", "action_max")
        case DatasetConfig():
            _check_dataset(config, at)
        case EnvConfig():
            for name in ("wrappers", "train_wrappers"):
                for index, wrapper in enumerate(getattr(config, name)):
                    _check_target(wrapper, f"{at}{name}[{index}]")
        case RunConfig():
            if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", config.device):
                raise InputError(
                    f"device={config.device} is not allowed: it must be auto, cpu, cuda or cuda:N."
                )
            for name, callback in config.callbacks.items():
                _check_target(callback, f"callbacks.{name}")


def check_trainable(config: RunConfig) -> None:
    """Check what training needs but evaluating or exporting does not, such as a budget."""
    trainer = config.trainer
    _check_limits(config)
    config.agent.check_run(config)
    for network in parts_of(config.agent, NetworkConfig):
        if network.memory != "none" and not config.agent.recurrent:
            raise InputError(
                f"network.memory={network.memory} is for agent=ppo, dqn, sac or td3. Use one of those, or "
                "show this agent the latest observations with gymnasium.wrappers.FrameStackObservation in "
                "env.wrappers."
            )
    if config.agent.offline_only:
        name = f"agent={config.agent.kind}"
        if config.dataset.source is None:
            raise InputError(
                f"{name} learns from a dataset, but dataset.source is not set. Give it a Minari id, a "
                "dataset's folder or a data file; `border-hydra collect RUN` makes one from a trained run."
            )
        if config.dataset.online:
            raise InputError(f"{name} cannot learn from its own actions. Remove dataset.online=true.")
    if not config.env.may_be_batched:
        check_instances(config)
    if config.env.exclusive:
        _check_exclusive(config)
    _check_score(config)
    if config.dataset_rows_per_batch is not None:
        _check_share(config)
    if config.buffer.her_config:
        _check_hindsight(config)
    if config.dataset.source is None and config.env.id is None:
        raise InputError("Neither env.id nor dataset.source is set. Give one, as in env.id=CartPole-v1.")
    if not config.online and trainer.max_opts is None:
        raise InputError(
            "trainer.max_opts is not set, and an offline run takes no env steps, so it would never end. "
            "Give it a budget, as in trainer.max_opts=1e5."
        )
    if not config.online and trainer.eval_env_interval is not None:
        raise InputError(
            f"trainer.eval_env_interval={trainer.eval_env_interval} counts env steps, which an offline run "
            "does not take. Use trainer.eval_interval, in opts."
        )
    if trainer.max_opts is None and trainer.max_env_steps is None:
        raise InputError(
            "trainer.max_opts is 0 or null and trainer.max_env_steps is not set, so the run would never end. "
            "Give it a budget, as in trainer.max_opts=1e5."
        )


def seed_overrides(first: int, count: int, exclusive: bool) -> list[str]:
    """Return the arguments that train consecutive seeds: as a pack if one is allowed, or else as a sweep."""
    if count > (1 if exclusive else MAX_SEEDS):
        return ["-m", f"seed=range({first},{first + count})", "n_seeds=1"]
    return [f"seed={first}", f"n_seeds={count}"]


def _check_limits(config: RunConfig) -> None:
    """Refuse counts far beyond real use, with which a typo would make the run hang silently."""
    env, seeds, episodes = config.env, config.n_seeds, config.evaluation.episodes
    if seeds > MAX_SEEDS:
        raise InputError(
            f"n_seeds={seeds} is above the limit of {MAX_SEEDS:,} seeds in a pack. Lower it; for more, "
            f"sweep over packs: -m n_seeds={MAX_SEEDS} seed=0,{MAX_SEEDS}"
        )
    _check_copies(config, MAX_BATCHED_ENVS if env.may_be_batched else MAX_ENVS[env.vector])
    if episodes > MAX_EPISODES:
        raise InputError(f"evaluation.episodes={episodes} is above the limit of {MAX_EPISODES:,}. Lower it.")


def _check_copies(config: RunConfig, limit: int) -> None:
    env, seeds = config.env, config.n_seeds
    if config.online and seeds * env.n_envs > limit:
        raise InputError(
            f"env.n_envs={env.n_envs} with n_seeds={seeds} makes {seeds * env.n_envs:,} environments, above "
            f"the limit of {limit:,} for env.vector={env.vector}. Lower either."
        )


def check_instances(config: RunConfig) -> None:
    """Check a run in which each copy of the environment is an instance of its own."""
    env = config.env
    _check_copies(config, MAX_ENVS[env.vector])
    if env.exclusive and env.n_envs > 1:
        raise _needs_another(f"env.n_envs={env.n_envs}", "env.n_envs=1")


def _needs_another(found: str, fix: str) -> InputError:
    return InputError(
        f"env.exclusive=true allows one instance of the environment, but {found} needs another. Set {fix}."
    )


def _check_exclusive(config: RunConfig) -> None:
    env = config.env
    for broken, found, fix in (
        (config.n_seeds > 1, f"n_seeds={config.n_seeds}", "n_seeds=1, and sweep over seed"),
        (env.vector == "subprocess", "env.vector=subprocess", "env.vector=sync"),
        (config.evaluation.video, "evaluation.video=true", "evaluation.video=false"),
    ):
        if broken:
            raise _needs_another(found, fix)


def _check_score(config: RunConfig) -> None:
    score, dataset = config.evaluation.score, config.dataset
    if not score.startswith(("eval/", "holdout/")):
        raise InputError(
            f"evaluation.score={score} is no evaluation's metric. Give {RETURN}, {ESTIMATE}, another of "
            "eval/, or a held-out loss such as holdout/loss_policy."
        )
    if score == ESTIMATE or score.startswith("holdout/"):
        if dataset.source is None:
            raise InputError(f"evaluation.score={score} is measured on a dataset. Set dataset.source.")
        if dataset.holdout == 0:
            raise InputError(f"evaluation.score={score} needs held-out episodes. Set dataset.holdout=0.2.")
    elif score != RETURN and not config.evaluation.episodes:
        raise InputError(f"evaluation.score={score} needs episodes. Set evaluation.episodes to 1 or more.")


def _check_share(config: RunConfig) -> None:
    share, size, rows = config.dataset.share, config.agent.batch_size, config.dataset_rows_per_batch
    if config.buffer.per_config:
        raise InputError(
            f"dataset.share={share} fixes the dataset's part of each batch, which buffer=prioritized leaves "
            "to the priorities. Set buffer=uniform, or dataset.share=null."
        )
    if rows in (0, size) and share not in (0, 1):
        raise InputError(
            f"dataset.share={share} of agent.batch_size={size} rounds to {rows} rows, which leaves out "
            f"{'what is collected' if rows else 'the dataset'}. Raise the batch size, or move the share "
            "towards 0.5."
        )


def _check_hindsight(config: RunConfig) -> None:
    if not config.online:
        raise InputError(
            "buffer=her asks the environment that a run collects from for its rewards. Set env.id and "
            "dataset.online=true, or buffer=uniform."
        )
    if isinstance(config.env, BatchedConfig):
        raise InputError(
            f"buffer=her asks each copy of an environment for its rewards, but {config.env.id} steps many as "
            "one. Use a single environment with env.vector=sync, or buffer=uniform."
        )
    if config.env.action_repeat > 1:
        raise InputError(
            f"buffer=her cannot recompute a reward that env.action_repeat={config.env.action_repeat} sums "
            "over goals that it never sees. Set it to 1, or buffer=uniform."
        )


def _check_optimizer(config: OptimizerConfig, given: Collection[str], key: str) -> None:
    if config.kwargs and config._target_ is None:
        raise InputError(
            f"{key}.kwargs={config.kwargs} is for a class from torch.optim. Name one, as in "
            f"{key}._target_=torch.optim.SGD, or set {key}.kwargs=null."
        )
    if "lr" in config.kwargs:
        rate = config.kwargs["lr"]
        raise InputError(f"{key}.kwargs.lr={rate} would hide the schedule's rate. Write {key}.lr={rate}.")
    for name in ADAMW_FIELDS:
        if config._target_ is not None and name in given:
            value = f"{getattr(config, name):g}"
            argument = f"betas=[{config.beta1:g},{config.beta2:g}]" if "beta" in name else f"{name}={value}"
            raise InputError(
                f"{key}.{name}={value} is a field of AdamW, but this optimizer is {config._target_}. "
                f"Remove it, and if that class takes it, write {key}.kwargs.{argument}."
            )
        if config.kind == "adam" and name in given:
            switch = "optimizer=adamw" if key == "optimizer" else f"{key}.kind=adamw"
            raise InputError(
                f"{key}.{name}={getattr(config, name):g} is a field of AdamW, but this optimizer is Adam. "
                f"Remove it, or use {switch}."
            )


def _check_dataset(config: DatasetConfig, at: str) -> None:
    if config.source in ("", ()):
        raise InputError(
            f"{at}source is empty. Give it a Minari id, a folder or a file, or null to train online."
        )
    if (config.ref_min_score is None) != (config.ref_max_score is None):
        raise InputError(f"Only one of {at}ref_min_score and {at}ref_max_score is set. Set both or neither.")
    _check_order(config, at, "ref_min_score", "ref_max_score")
    for key, value in vars(config.columns).items():
        names = [name.strip() for name in ([value] if isinstance(value, str) else value or ())]
        if value is not None and not (names and all(names)):
            raise InputError(
                f"{at}columns.{key} is empty. Give it a column's name, or null for the usual ones."
            )
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{at}columns.{key} lists {twice[0]} twice. Remove one.")


def _check_order(config: Any, at: str, low_name: str, high_name: str) -> None:
    low, high = getattr(config, low_name), getattr(config, high_name)
    if low is not None and high is not None and low >= high:
        raise InputError(f"{at}{low_name}={low:g} must be below {at}{high_name}={high:g}.")


def _check_target(entry: Any, key: str) -> None:
    if not (isinstance(entry, dict) and isinstance(entry.get("_target_"), str)):
        raise InputError(f"{key} names no class. Give it a _target_, as in {{_target_: my_module.MyClass}}.")
