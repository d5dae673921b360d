"""`LearningRateMonitor` in a pack, whose members may have rates of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pytorch_lightning.callbacks import LearningRateMonitor

from border_hydra.training.member import Member
from border_hydra.training.run import Run


class _MembersTrainer:
    """The Trainer, with one member's optimizers, and itself for a logger."""

    def __init__(self, run: Run, member: Member) -> None:
        self._trainer = run.trainer
        self.optimizers = member.optimizers.optimizers
        self.lr_scheduler_configs = member.optimizers.schedulers
        self.loggers = [self]
        self.logged: dict[str, float] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trainer, name)

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        self.logged = metrics


def monitor_each_member(monitor: LearningRateMonitor, run: Run) -> None:
    """Each member's records get its own rates; callbacks and the user's loggers get the mean."""

    def for_each(hook: Callable[..., None], trainer: Any, *args: Any) -> None:
        rows = []
        for member in run.live:
            hook(own := _MembersTrainer(run, member), *args)
            if own.logged:
                rows.append(own.logged)
                with run.logs.speaking(member):
                    run.logs.write(own.logged)
        if rows:
            run.logs.publish(rows)

    for name in ("on_train_batch_start", "on_train_epoch_start"):
        setattr(monitor, name, partial(for_each, partial(getattr(type(monitor), name), monitor)))
