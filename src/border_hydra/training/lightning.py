"""Lightning's trainer, set up to run the loop and leave devices, signals and checkpoints to us."""

import itertools
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy

from border_hydra.config.trust import locate
from border_hydra.errors import InputError
from border_hydra.training.batch_loop import BatchLoop


class _EnginePlaces(SingleDeviceStrategy):
    """Moves nothing: the parameters are views of the engine's tensors, on the engine's device."""

    def model_to_device(self) -> None:
        pass

    def batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch

    def setup(self, trainer: pl.Trainer) -> None:
        self.setup_optimizers(trainer)
        self.setup_precision_plugin()

    def teardown(self) -> None:
        pass


@contextmanager
def quiet() -> Iterator[None]:
    """Silence Lightning's tips and its warnings about loaders and accelerators, which do not apply."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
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


def make_trainer(callbacks: list[pl.Callback]) -> pl.Trainer:
    trainer = pl.Trainer(
        strategy=_EnginePlaces("cpu"),
        accelerator="cpu",
        plugins=[LightningEnvironment()],  # under Slurm it would otherwise requeue the job by itself
        callbacks=callbacks,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Its SIGTERM handler leaves the loop with status 0 and nothing saved, and has no switch.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop = BatchLoop(trainer, min_steps=trainer.min_steps, max_steps=trainer.max_steps)
    return trainer


def ticks() -> Iterator[int]:
    """The loader. Lightning reads it a batch ahead, so it must not touch the run."""
    return itertools.count()


def user_callbacks(configs: dict[str, Any]) -> dict[str, pl.Callback]:
    callbacks = {}
    for name, config in configs.items():
        arguments = dict(config)
        target = arguments.pop("_target_")
        try:
            callback = locate(target, f"callbacks.{name}._target_")(**arguments)
        except TypeError as error:
            raise InputError(f"callbacks.{name} cannot be built: {error}.") from error
        if not isinstance(callback, pl.Callback):
            raise InputError(f"callbacks.{name}._target_={target} must be a pytorch_lightning.Callback.")
        if isinstance(callback, pl.callbacks.Checkpoint):
            raise InputError(
                f"callbacks.{name}: runs write their own checkpoints. Set trainer.save_interval."
            )
        callbacks[f"callbacks.{name}"] = callback
    return callbacks
