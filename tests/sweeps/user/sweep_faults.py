"""A user's own code, found through --config-dir, that makes one job of a sweep go wrong."""

import os
import signal
import sys
import time
from pathlib import Path

import pytorch_lightning as pl


class Once(pl.Callback):
    """At `update`, in the first job to get there, send a signal or raise. `marker` records it."""

    def __init__(self, marker, action, update=5, target="self"):
        self.marker, self.action, self.update, self.target = Path(marker), action, update, target

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if batch_idx != self.update:
            return
        try:
            self.marker.touch(exist_ok=False)
        except FileExistsError:
            return
        if self.action == "raise":
            raise RuntimeError("the fault")
        if self.action == "exit":
            sys.exit()
        pid = {"self": os.getpid(), "parent": os.getppid()}.get(self.target)
        os.kill(pid or int(Path(self.target).read_text()), signal.Signals[self.action])
        if self.target != "self" or self.action == "SIGUSR2":
            wait_for_stop_request()


class AfterPruning(pl.Callback):
    def __init__(self, sweep, action, target):
        self.sweep, self.signum, self.target = Path(sweep), signal.Signals[action], target

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        pruned = any('"pruned"' in file.read_text() for file in self.sweep.glob("*/summary.json"))
        if pruned and not (marker := self.sweep.parent / "marker").exists():
            marker.touch()
            os.kill(0 if self.target == "group" else os.getpid(), self.signum)
            wait_for_stop_request()


class Linger(pl.Callback):
    def __init__(self, marker):
        self.marker = Path(marker)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if batch_idx == 5 and not self.marker.exists():
            self.marker.with_suffix(".partial").write_text(str(os.getpid()))
            self.marker.with_suffix(".partial").rename(self.marker)
            wait_for_stop_request()


def wait_for_stop_request():
    from border_hydra.training import signals

    deadline = time.monotonic() + 120
    while not signals.requested() and time.monotonic() < deadline:
        time.sleep(0.05)
