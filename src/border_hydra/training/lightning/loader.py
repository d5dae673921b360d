"""Defines the data loader that Lightning iterates over. The real batches are sampled in the update."""

import math
import sys
from collections.abc import Iterator

from border_hydra.errors import InputError
from border_hydra.training.lightning.internals import set_batch_index
from border_hydra.training.run import Run


class UpdateLoader:
    """Collects the env steps that each update needs, and then yields the number of updates done so far.

    One pass ends at the next evaluation. It has a length, without which Lightning would read a batch ahead.
    """

    def __init__(self, run: Run, evaluates: bool) -> None:
        self._run = run
        config, trainer = run.config, run.config.trainer
        opts = [config.planned_opts + 1]
        if evaluates and trainer.eval_interval is not None:
            opts.append(trainer.eval_interval)
        if evaluates and trainer.eval_env_interval is not None:
            # One more, so that Lightning asks again: that collects the steps up to the evaluation.
            opts.append(math.ceil(trainer.eval_env_interval / trainer.opt_interval) + 1)
        self._length = min(min(opts) * config.agent.n_updates_per_opt, sys.maxsize)

    def __len__(self) -> int:
        """Return the most batches that an epoch can have."""
        return self._length

    def __iter__(self) -> Iterator[int]:
        run = self._run
        if not hasattr(run, "trainer"):
            raise InputError(
                "The Trainer lacks the run's callbacks. Give it callbacks=[*run.callbacks, ...]."
            )
        set_batch_index(run.trainer, run.clock.updates - run.clock.epoch_began)  # not 0 after a resume
        run.begin_epoch()
        while run.next_update():
            yield run.clock.updates
