"""Refuses the Trainer arguments and stock callbacks that cannot work in a run, and says what to do."""

from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.strategies import SingleDeviceStrategy

from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.training.lightning.internals import unsupported_option

_ONE_DEVICE = "A run uses one device, which `device` chooses. To use more, sweep with -m or set n_seeds."
_EVALUATION = "An epoch ends at each evaluation: set trainer.eval_interval and evaluation.episodes."
_CLIPPING = "Set optimizer.max_grad_norm."
_UNUSED = "Fitting a run makes no use of it."

# The values that are harmless, and the advice for any other.
_FLAGS: dict[str, tuple[tuple[Any, ...], str]] = {
    "accelerator": (("auto", "cpu"), _ONE_DEVICE),
    "strategy": (("auto",), _ONE_DEVICE),
    "devices": (("auto", 1), _ONE_DEVICE),
    "num_nodes": ((1,), _ONE_DEVICE),
    "sync_batchnorm": ((False,), _ONE_DEVICE),
    "precision": ((32, "32", "32-true"), "The engine computes in float32."),
    "gradient_clip_val": ((0,), _CLIPPING),
    "gradient_clip_algorithm": ((), _CLIPPING),
    "accumulate_grad_batches": ((1,), "Raise agent.batch_size."),
    "limit_train_batches": ((), _EVALUATION),
    "overfit_batches": ((0,), _EVALUATION),
    "limit_val_batches": ((), _EVALUATION),
    "val_check_interval": ((), _EVALUATION),
    "check_val_every_n_epoch": ((1,), _EVALUATION),
    "num_sanity_val_steps": ((0,), "Try debug=default for a short trial run."),
    "reload_dataloaders_every_n_epochs": ((0,), _UNUSED),
    "limit_test_batches": ((), _UNUSED),
    "limit_predict_batches": ((), _UNUSED),
    "inference_mode": ((True,), _UNUSED),
}
# For these the default, the float 1.0, means every batch, and the int 1 means one batch.
_FRACTIONS = ("limit_train_batches", "limit_val_batches", "val_check_interval")


def check_flags(flags: Mapping[str, Any], template: str) -> None:
    """Raise for a Trainer argument that cannot work. `template` formats its name and value."""
    for name, value in flags.items():
        if name not in _FLAGS or (name in _FRACTIONS and isinstance(value, float) and value == 1):
            continue
        harmless, advice = _FLAGS[name]
        if value not in harmless:
            raise InputError(f"{template.format(name, value)} cannot work in a run. {advice}")


def check_trainer(trainer: Any) -> None:
    """Check a Trainer that the user built, as far as its arguments can be read back from it."""
    readable = ["precision", "overfit_batches", "reload_dataloaders_every_n_epochs"]
    if not trainer.fast_dev_run:  # which sets these itself
        readable += [*_FRACTIONS, "check_val_every_n_epoch"]
    flags = {name: getattr(trainer, name) for name in readable} | {"devices": trainer.num_devices}
    if not isinstance(trainer.strategy, SingleDeviceStrategy):
        flags["strategy"] = type(trainer.strategy).__name__
    check_flags(flags, "Trainer({}={})")


def check_stock_callbacks(trainer: pl.Trainer, evaluated: list[str], members: int) -> None:
    """Raise for one of Lightning's callbacks that would do nothing, or the wrong thing, in this run.

    `evaluated` lists the prefixes of the metrics that the run's evaluation gives, such as `eval`.
    """
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        kinds = {base.__name__ for base in type(callback).__mro__}
        if kinds & {"StochasticWeightAveraging", "BaseFinetuning", "ModelPruning"}:
            raise InputError(
                f"{type(callback).__name__} cannot change the optimizers or parameters that the engine "
                "steps. Leave it out."
            )
        if "WeightAveraging" in kinds and members > 1:
            raise InputError(
                f"{type(callback).__name__} would average the pack's first member alone. Train the runs "
                "apart."
            )
        if not isinstance(callback, EarlyStopping | ModelCheckpoint):
            continue
        name, monitor = type(callback).__name__, callback.monitor or ""
        if option := unsupported_option(callback):
            raise InputError(
                f"{name} would never act with {option}, as a run is not validated. Leave it out."
            )
        prefix = monitor.partition("/")[0]
        if prefix in ("eval", "holdout") and prefix not in evaluated:
            needs = (
                "an environment and evaluation.episodes above 0" if prefix == "eval" else "dataset.holdout"
            )
            problem = f"{name} monitors {monitor}, which this run does not have. It needs {needs}."
            if getattr(callback, "strict", True):
                raise InputError(problem)
            log.info(problem)
        if monitor in ("eval/return", "eval/normalized") and callback.mode == "min":
            raise InputError(f"{name} would look for the lowest {monitor}. Give it mode=max.")
