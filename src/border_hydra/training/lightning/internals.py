"""Holds every use of Lightning's private interface. tests/test_internals.py fails when one of them moves."""

from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.core.optimizer import _configure_optimizers, _configure_schedulers_automatic_opt
from pytorch_lightning.loops.training_epoch_loop import _TrainingEpochLoop
from pytorch_lightning.utilities.types import LRSchedulerConfig


class LeaveFit(StopIteration):
    """Raise this at an epoch's start or end to skip the other callbacks and go on to `on_train_end`."""


def step_counter(trainer: pl.Trainer) -> Callable[[int], None]:
    """Return a function that sets `global_step`, which Lightning counts only if it steps the optimizer."""
    return partial(
        setattr, trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total, "completed"
    )


def set_counters(trainer: pl.Trainer, updates: int, epochs: int) -> None:
    """Set `global_step`, `current_epoch` and the step that `log_every_n_steps` goes by, for a resume."""
    step_counter(trainer)(updates)
    loop = trainer.fit_loop
    loop.epoch_loop._batches_that_stepped = updates
    _set_progress(loop.epoch_loop.batch_progress.total, updates)
    _set_progress(loop.epoch_progress.total, epochs)
    _set_progress(loop.epoch_progress.current, epochs)


def set_batch_index(trainer: pl.Trainer, index: int) -> None:
    _set_progress(trainer.fit_loop.epoch_loop.batch_progress.current, index)


def _set_progress(tracker: Any, count: int) -> None:
    tracker.ready = tracker.started = tracker.processed = tracker.completed = count


@contextmanager
def estimated_batches(trainer: pl.Trainer, updates: int) -> Iterator[None]:
    """Make `trainer.estimated_stepping_batches` equal `updates` within this context."""
    loop = trainer.fit_loop
    limits = loop.max_epochs, loop.epoch_loop.max_steps
    loop.max_epochs, loop.epoch_loop.max_steps = -1, updates
    try:
        yield
    finally:
        loop.max_epochs, loop.epoch_loop.max_steps = limits


@contextmanager
def swap_optimizers(trainer: pl.Trainer, optimizers: list[Any]) -> Iterator[None]:
    """Make these `trainer.optimizers` within the context. Its setter would wrap each anew, slowly."""
    before, trainer.strategy._optimizers = trainer.strategy._optimizers, optimizers
    try:
        yield
    finally:
        trainer.strategy._optimizers = before


class _OwnMetrics(UserDict[str, Any]):
    """The pack's metrics, with a member's own value wherever it has one. Writes reach the pack's."""

    def __init__(self, of_pack: dict[str, Any], own: Mapping[str, float], added: set[str]) -> None:
        self.data, self._own, self._added = of_pack, own, added

    def __contains__(self, name: object) -> bool:
        return name in self.data or (name in self._added and name in self._own)

    def __getitem__(self, name: str) -> Any:
        return torch.tensor(self._own[name]) if name in self and name in self._own else self.data[name]

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self.data.pop(name, None)
        self._added.discard(name)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self.data | dict(self._own))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    # Copies and merges are plain dicts, as in a run alone. UserDict's would be views of the member too.
    def copy(self) -> Any:
        return dict(self)

    __copy__ = copy

    def __or__(self, other: Any) -> Any:
        return dict(self) | other

    def __ror__(self, other: Any) -> Any:
        return other | dict(self)


@contextmanager
def swap_metrics(trainer: pl.Trainer, own: Mapping[str, float], added: set[str]) -> Iterator[None]:
    """Make `trainer.callback_metrics` give these values for its names and the `added`, within the context."""
    connector: Any = trainer._logger_connector
    before = connector._callback_metrics
    connector._callback_metrics = _OwnMetrics(before, own, added)
    try:
        yield
    finally:
        connector._callback_metrics = before


def in_hook(module: pl.LightningModule) -> bool:
    """Return whether Lightning is calling a hook, outside of which it refuses `self.log`."""
    return module._current_fx_name is not None


def detects_anomalies(trainer: pl.Trainer) -> bool:
    return trainer._detect_anomaly


def parse_optimizers(configured: Any) -> tuple[list[Any], list[LRSchedulerConfig]]:
    """Return the optimizers and schedulers from any form that `configure_optimizers` may return."""
    optimizers, schedulers, monitor = _configure_optimizers(configured)
    return list(optimizers), _configure_schedulers_automatic_opt(schedulers, monitor)


def unsupported_option(callback: pl.Callback) -> str | None:
    """Name any argument that makes a stock callback wait for validation or automatic optimization."""
    if isinstance(callback, EarlyStopping) and callback._check_on_train_epoch_end is False:
        return "check_on_train_epoch_end=False"
    if isinstance(callback, ModelCheckpoint) and callback._save_on_train_epoch_end is False:
        return "save_on_train_epoch_end=False"
    if isinstance(callback, ModelCheckpoint) and callback._train_time_interval is not None:
        return "train_time_interval"
    return None


class BatchLoop(_TrainingEpochLoop):
    """A faster equivalent of the stock loop, for modules that leave the batch hooks as they are.

    The stock one enters a profiler for every hook of every callback, inspects `training_step`'s signature
    and asks about schedulers and validation, which takes as long as a small network's whole update.
    """

    @classmethod
    def install(cls, trainer: pl.Trainer) -> None:
        trainer.fit_loop.epoch_loop = cls(trainer, min_steps=trainer.min_steps, max_steps=trainer.max_steps)

    def run(self, data_fetcher: Any) -> None:
        trainer, module = self.trainer, self.trainer.lightning_module
        self.reset()
        progress, connector, logged = self.batch_progress, trainer._logger_connector, self._results
        starts, ends = self._hooks("on_train_batch_start"), self._hooks("on_train_batch_end")
        state = vars(module)  # `self.log` asks which hook is running, and a Module's __setattr__ is slow
        loader: Any = trainer.train_dataloader
        batches, length, first = iter(loader), trainer.num_training_batches, True
        total: Any = progress.total
        current: Any = progress.current
        limited = self.max_steps != -1
        while not ((limited or trainer.should_stop) and self.done) and not progress.is_last_batch:
            if (batch := next(batches, None)) is None:
                break
            index = current.ready
            total.ready, current.ready = total.ready + 1, index + 1
            progress.is_last_batch = index + 1 == length
            connector._first_loop_iter, first = first, False
            logged.batch, logged.batch_size = batch, None

            state["_current_fx_name"] = "on_train_batch_start"
            for hook in starts:
                hook(trainer, module, batch, index)
            total.started, current.started = total.started + 1, current.started + 1

            state["_current_fx_name"] = "training_step"
            module.training_step(batch, index)
            total.processed, current.processed = total.processed + 1, current.processed + 1

            state["_current_fx_name"] = "on_train_batch_end"
            outputs: dict[str, Any] = {}
            for hook in ends:
                hook(trainer, module, outputs, batch, index)
            module.on_train_batch_end(outputs, batch, index)
            state["_current_fx_name"] = None
            total.completed, current.completed = total.completed + 1, current.completed + 1

            if logged:
                connector.on_batch_end()
                connector.update_train_step_metrics()
            self._batches_that_stepped += 1
        self._save_loggers_on_train_batch_end()

    def _hooks(self, name: str) -> list[Callable[..., None]]:
        """Return the callbacks' methods of this name, without those that are Lightning's empty default."""
        hooks = [getattr(callback, name) for callback in self.trainer.callbacks]  # type: ignore[attr-defined]
        return [hook for hook in hooks if getattr(hook, "__func__", None) is not getattr(pl.Callback, name)]
