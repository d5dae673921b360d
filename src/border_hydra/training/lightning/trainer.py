"""Builds Lightning's Trainer and the user's callbacks from the config."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from border_hydra.agents.core.base import Agent
from border_hydra.config.targets import arguments, instantiate
from border_hydra.errors import InputError, did_you_mean
from border_hydra.training.lightning.agent_hooks import overrides
from border_hydra.training.lightning.flags import check_flags
from border_hydra.training.lightning.internals import BatchLoop

_BAD_ARGUMENT = (TypeError, ValueError, ImportError, MisconfigurationException)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's tips and its warnings about loaders and accelerators, which do not apply."""
    loggers = [
        logging.getLogger(f"{name}.utilities.rank_zero") for name in ("pytorch_lightning", "lightning_fabric")
    ]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def make_trainer(
    flags: dict[str, Any], callbacks: list[pl.Callback], module: Agent, run_dir: Path
) -> pl.Trainer:
    """Build the Trainer. `flags` is the config's `lightning` section."""
    known = inspect.signature(pl.Trainer).parameters
    flags = {name: value for name, value in flags.items() if value is not None}
    for name in flags:
        if name not in known:
            raise InputError(f"lightning.{name} is not an argument of pl.Trainer.{did_you_mean(name, known)}")
    check_flags(flags, "lightning.{}={}")
    if "callbacks" in flags:
        raise InputError("lightning.callbacks is not read. Name each one as callbacks.NAME._target_=CLASS.")
    defaults: dict[str, Any] = {
        "accelerator": "cpu",  # the engine places the agent
        "plugins": [LightningEnvironment()],  # under Slurm it would otherwise requeue the job by itself
        "max_epochs": -1,
        "logger": False,
        "default_root_dir": run_dir / "lightning",
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
    }
    try:
        trainer = pl.Trainer(callbacks=list(callbacks), **defaults | arguments(flags, "lightning"))
    except InputError:
        raise
    except (*_BAD_ARGUMENT, RuntimeError) as error:
        given = " ".join(f"lightning.{name}={value}" for name, value in flags.items()) or "these callbacks"
        raise InputError(f"Lightning refuses {given}: {error}") from error
    batch_hooks = ("on_before_batch_transfer", "on_train_batch_start", "training_step")
    if not flags.get("profiler") and not any(overrides(module, hook, Agent) for hook in batch_hooks):
        BatchLoop.install(trainer)
    return trainer


def user_callbacks(configs: dict[str, Any]) -> dict[str, pl.Callback]:
    """Build the callbacks of the config's `callbacks` section, and return them by their keys."""
    callbacks = {}
    for name, config in configs.items():
        key = f"callbacks.{name}"
        try:
            callbacks[key] = instantiate(config, key)
        except InputError:
            raise
        except _BAD_ARGUMENT as error:
            raise InputError(f"{key} cannot be built: {str(error).rstrip('.')}.") from error
        if not isinstance(callbacks[key], pl.Callback):
            raise InputError(f"{key}._target_={config['_target_']} must be a pytorch_lightning.Callback.")
    return callbacks
