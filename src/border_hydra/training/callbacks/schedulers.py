"""Stepping the learning-rate schedulers that an agent's `configure_optimizers` returns."""

from typing import Any

from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.run import Run


class StepSchedulers(RunCallback):
    last = True

    def on_update_end(self, *_: Any) -> None:
        if self.run.members[0].optimizers.schedulers:
            step_schedulers(self.run, "step", self.run.clock.updates)


def step_schedulers(run: Run, interval: str, count: int) -> None:
    for member in run.live:
        if member.optimizers.schedulers:
            member.optimizers.step(interval, count, run.trainer.callback_metrics | member.recorder.latest)
