"""`warmup_period` and `opt_interval`."""

from typing import Any

from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.collector import Collector
from border_hydra.training.run import Run


class Collect(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._collector = Collector(run.members, run.engine, run.clock)

    def on_collect(self, *_: Any) -> None:
        """Step the environments until an opt is due, or the epoch is over."""
        run, clock, config = self.run, self.run.clock, self.config
        while True:
            self._collector.step()
            if not run.live:
                return
            warm = clock.env_steps >= max(config.warmup_period, clock.refill_until)
            if warm and (clock.env_steps % config.opt_interval == 0 or not run.between_opts):
                run.update_due = True
                self._collector.publish_statistics()
                return
            run.call("on_idle_env_step")
            if run.epoch_over:
                return
