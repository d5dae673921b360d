"""Defines the logger that callbacks find as `trainer.logger` in a run."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger


def is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)


class RunLogger(Logger):
    """Writes numbers to the members' records, which pass them on to the tracker.

    Everything else, such as `experiment`, is forwarded to the tracker's own Lightning logger. Without a
    tracker it does nothing.
    """

    def __init__(self, write: Callable[[dict[str, float]], None], folder: str) -> None:
        self.tracker: Logger | None = None  # set once the folders are open
        self._write, self._folder = write, folder

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Report the tracker's class, since callbacks test `isinstance(trainer.logger, WandbLogger)`."""
        return type(self.tracker or self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "tracker" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self.tracker or DummyLogger(), name)

    @property
    def name(self) -> str | None:
        return self.tracker.name if self.tracker else ""

    @property
    def version(self) -> int | str | None:
        return self.tracker.version if self.tracker else ""

    @property
    def save_dir(self) -> str | None:
        return self.tracker.save_dir if self.tracker else self._folder

    @property
    def log_dir(self) -> str | None:
        return self.tracker.log_dir if self.tracker else self._folder

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._write({name: float(value) for name, value in metrics.items() if is_number(value)})
        if self.tracker and (rest := {name: v for name, v in metrics.items() if not is_number(v)}):
            self.tracker.log_metrics(rest, step)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        if self.tracker:
            self.tracker.log_hyperparams(params, *args, **kwargs)
