"""What the run's own callbacks share."""

from typing import ClassVar

import pytorch_lightning as pl

from border_hydra.training.run import Run


class RunCallback(pl.Callback):
    last: ClassVar[bool] = False  # whether it follows the user's callbacks; if not, it precedes them

    def __init__(self, run: Run) -> None:
        self.run = run
        self.config = run.config.trainer

    def due(self, interval: int | None) -> bool:
        """Return whether the count of opts is a multiple of the interval."""
        return interval is not None and self.run.clock.opt_steps % interval == 0
