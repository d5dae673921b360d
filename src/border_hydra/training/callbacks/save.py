"""`save_interval` and the checkpoint timer."""

import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from border_hydra.runs import checkpoints
from border_hydra.training.callbacks.base import PackCallback
from border_hydra.training.pack import Pack


class Save(PackCallback):
    def __init__(self, pack: Pack, stateful: dict[str, pl.Callback], run_dirs: list[Path]) -> None:
        super().__init__(pack)
        self._stateful = stateful
        self._run_dirs = run_dirs
        self._saved_time = time.monotonic()
        self._saved_position: checkpoints.Position | None = None

    def on_update_end(self, *_: Any) -> None:
        if (self.pack.between_opts and self.due(self.config.save_interval)) or self._timer_rang():
            self.save()

    def on_idle_env_step(self, *_: Any) -> None:
        if self._timer_rang():
            self.save()

    def _timer_rang(self) -> bool:
        minutes = self.pack.config.checkpoint.minutes
        return minutes is not None and time.monotonic() - self._saved_time >= 60 * minutes

    def save(self) -> None:
        """Write every live member's checkpoint, last/ and summary."""
        pack, clock = self.pack, self.pack.clock
        position = (clock.updates, clock.env_steps)
        if position == self._saved_position:
            return
        started = time.perf_counter()
        pack.check_weights()
        shared = {
            "clock": clock.state_dict(),
            "callbacks": {name: callback.state_dict() for name, callback in self._stateful.items()},
            "dataset": pack.task.dataset.fingerprint if pack.task.dataset else None,
        }
        states = {
            member.index: {
                **shared,
                "engine": pack.engine.state_dict(member.index),
                "member": member.state_dict(),
                "recorder": member.recorder.state_dict(),
            }
            for member in pack.live
        }
        checkpoints.save(self._run_dirs, states, position, pack.config.checkpoint.keep)
        for member in pack.live:
            member.recorder.save_weights("last", member.agent)
            member.recorder.write_summary("running")
        self._saved_position, self._saved_time = position, time.monotonic()
        clock.seconds["save_s"] += time.perf_counter() - started
