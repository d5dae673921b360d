"""A progress bar on a terminal, and a plain line now and then anywhere else."""

import statistics
import sys
import time
from typing import Any

from tqdm import tqdm

from border_hydra.runs.console import log
from border_hydra.training.callbacks.base import PackCallback
from border_hydra.training.pack import Pack

_BAR_SECONDS, _LINE_SECONDS = 0.2, 10.0


class Progress(PackCallback):
    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        self._total = pack.config.planned_opts
        self._bar: Any = None
        self._shown = (time.monotonic(), 0)  # when, and at which opt

    def on_train_start(self, *_: Any) -> None:
        self._shown = (time.monotonic(), self.pack.opt_steps)
        if sys.stderr.isatty():
            self._bar = tqdm(
                total=self._total, initial=self.pack.opt_steps, unit="opt", dynamic_ncols=True, smoothing=0.05
            )

    def on_opt_end(self, *_: Any) -> None:
        now, opts = time.monotonic(), self.pack.opt_steps
        seconds = now - self._shown[0]
        if seconds < (_LINE_SECONDS if self._bar is None else _BAR_SECONDS) and opts != self._total:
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

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _returns(self) -> str:
        recorders = [member.recorder for member in self.pack.live]
        latest = {
            "episode": [r.episode_return for r in recorders if r.episode_return is not None],
            "eval": [r.evaluation["eval/return"] for r in recorders if "eval/return" in r.evaluation],
        }
        returns = [
            f"{name} return {statistics.fmean(values):.1f}" for name, values in latest.items() if values
        ]
        return ", ".join([f"env step {self.pack.env_steps:,}", *returns])
