"""A progress bar on a terminal, and a plain line now and then anywhere else."""

import statistics
import sys
import time
from typing import Any

import pytorch_lightning as pl
from tqdm import tqdm

from border_hydra.console import log
from border_hydra.readable import show_number
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.run import Run

_BAR_SECONDS, _LINE_SECONDS = 0.2, 10.0


class Progress(RunCallback):
    """Shows the run's progress, unless the Trainer has one of Lightning's progress bars."""

    last = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._total = run.config.planned_opts
        self._bar: Any = None
        self._hidden = False
        self._shown = (time.monotonic(), 0)  # when, and at which opt

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._hidden = trainer.progress_bar_callback is not None
        self._shown = (time.monotonic(), self.run.opt_steps)
        if sys.stderr.isatty() and not self._hidden:
            self._bar = tqdm(
                total=self._total, initial=self.run.opt_steps, unit="opt", dynamic_ncols=True, smoothing=0.05
            )

    def on_opt_end(self, *_: Any) -> None:
        now, opts = time.monotonic(), self.run.opt_steps
        seconds = now - self._shown[0]
        soon = seconds < (_LINE_SECONDS if self._bar is None else _BAR_SECONDS)
        if self._hidden or (soon and opts != self._total):
            return
        if self._bar is not None:
            self._bar.set_postfix_str(self._returns(), refresh=False)
            self._bar.update(opts - self._bar.n)
        elif opts > self._shown[1]:
            rate = (opts - self._shown[1]) / max(seconds, 1e-9)
            left = tqdm.format_interval((self._total - opts) / rate)
            log.info(f"opt {opts:,}/{self._total:,}, {rate:,.1f} opt/s, {left} left, {self._returns()}")
        self._shown = (now, opts)

    on_idle_env_step = on_opt_end

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _returns(self) -> str:
        recorders = [member.recorder for member in self.run.live]
        latest = {
            "episode": [r.episode_return for r in recorders if r.episode_return is not None],
            "eval": [r.evaluation["eval/return"] for r in recorders if "eval/return" in r.evaluation],
        }
        returns = [
            f"{name} return {show_number(statistics.fmean(values))}"
            for name, values in latest.items()
            if values
        ]
        return ", ".join([f"env step {self.run.env_steps:,}", *returns])
