"""Makes `LearningRateMonitor` work in a pack, where it would log the first member's rates for all."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pytorch_lightning.callbacks import LearningRateMonitor

from border_hydra.training.member import Member
from border_hydra.training.run import Run


class _MemberTrainer:
    """A view of the Trainer that has one member's optimizers, and keeps what is logged in `logged`."""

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
    """Patch the monitor to record each member's own rates. Callbacks and loggers get their mean."""

    def for_each(hook: Callable[..., None], trainer: Any, *args: Any) -> None:
        rows = []
        for member in run.live:
            view = _MemberTrainer(run, member)
            hook(monitor, view, *args)
            if view.logged:
                rows.append(view.logged)
                with run.logs.as_member(member):
                    run.logs.write(view.logged)
        if rows:
            run.logs.publish(rows)

    for name in ("on_train_batch_start", "on_train_epoch_start"):
        setattr(monitor, name, partial(for_each, getattr(type(monitor), name)))
