"""The rules that involve more than one field."""

import re
from collections.abc import Collection
from typing import Any

from border_hydra.config.agents import BcConfig, DqnConfig, IqnModelConfig
from border_hydra.config.parts import ActionLimit, ActorConfig, NetworkConfig, OptimizerConfig
from border_hydra.config.run import DatasetConfig, EnvConfig, RunConfig
from border_hydra.errors import InputError

ADAMW_FIELDS = ("beta1", "beta2", "eps", "weight_decay")


def check_fields(config: Any, given: Collection[str], key: str) -> None:
    """Check one section, of which the fields `given` were written out."""
    at = f"{key}." if key else ""
    match config:
        case OptimizerConfig():
            _check_optimizer(config, given, key or "optimizer")
        case NetworkConfig(_target_=None) if config.kwargs:
            raise InputError(f"{at}kwargs is for a network class of your own. Set {at}_target_ or remove it.")
        case ActorConfig():
            _check_order(config, at, "min_log_std", "max_log_std")
        case ActionLimit():
            _check_order(config, at, "action_min", "action_max")
        case DqnConfig(clip_td_err=(low, high)) if low > high:
            raise InputError(f"{at}clip_td_err=[{low:g},{high:g}] is reversed. Write it as [min,max].")
        case IqnModelConfig() if config.m_config.kind != "mlp":
            raise InputError(f"{at}m_config.kind={config.m_config.kind} cannot take features. Use mlp.")
        case DatasetConfig():
            _check_dataset(config, at)
        case EnvConfig():
            for index, wrapper in enumerate(config.wrappers):
                _check_target(wrapper, f"{at}wrappers[{index}]")
        case RunConfig():
            if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", config.device):
                raise InputError(
                    f"device={config.device} is not allowed: it must be auto, cpu, cuda or cuda:N."
                )
            for name, callback in config.callbacks.items():
                _check_target(callback, f"callbacks.{name}")


def check_trainable(config: RunConfig) -> None:
    """What training needs, and evaluating or exporting weights does not."""
    trainer = config.trainer
    if isinstance(config.agent, BcConfig):
        if config.dataset.source is None:
            raise InputError(
                "agent=bc learns from a dataset, but dataset.source is not set. Give it a Minari id, a "
                "dataset's folder or a data file; `border-hydra collect RUN` makes one from a trained run."
            )
        if config.dataset.online:
            raise InputError("agent=bc cannot learn from its own actions. Remove dataset.online=true.")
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


def _check_optimizer(config: OptimizerConfig, given: Collection[str], key: str) -> None:
    for name in ADAMW_FIELDS:
        if config.kind == "adam" and name in given:
            switch = "optimizer=adamw" if key == "optimizer" else f"{key}.kind=adamw"
            raise InputError(
                f"{key}.{name}={getattr(config, name):g} is a field of AdamW, but this optimizer is Adam. "
                f"Remove it, or use {switch}."
            )
    if config.schedule != "constant" and config.schedule_opts is None:
        raise InputError(
            f"{key}.schedule={config.schedule} needs a length in opts, as in {key}.schedule_opts=1e5."
        )


def _check_dataset(config: DatasetConfig, at: str) -> None:
    if config.source in ("", ()):
        raise InputError(
            f"{at}source is empty. Give it a Minari id, a folder or a file, or null to train online."
        )
    if (config.ref_min_score is None) != (config.ref_max_score is None):
        raise InputError(f"Only one of {at}ref_min_score and {at}ref_max_score is set. Set both or neither.")
    _check_order(config, at, "ref_min_score", "ref_max_score")


def _check_order(config: Any, at: str, low_name: str, high_name: str) -> None:
    low, high = getattr(config, low_name), getattr(config, high_name)
    if low is not None and high is not None and low >= high:
        raise InputError(f"{at}{low_name}={low:g} must be below {at}{high_name}={high:g}.")


def _check_target(entry: Any, key: str) -> None:
    if not (isinstance(entry, dict) and isinstance(entry.get("_target_"), str)):
        raise InputError(f"{key} names no class. Give it a _target_, as in {{_target_: my_module.MyClass}}.")
