"""A user's own code that notes where its job would run on a machine with GPUs."""

import json
import os
import time
from pathlib import Path

import pytorch_lightning as pl

from border_hydra.engine.device_replay import worker_share
from border_hydra.runs import gpu_assignment
from border_hydra.training.hardware import choose_device


class Note(pl.Callback):
    """It waits until two jobs have been here, so that the first two are known to run at once."""

    def __init__(self, folder, seed):
        self.file = Path(folder, f"{seed}.json")

    def on_train_start(self, trainer, module):
        slot = gpu_assignment.current()
        note = {
            "pid": os.getpid(),
            "of_two": choose_device("auto", 2, slot),
            "bytes": [worker_share(1000, gpus, slot) for gpus in (1, 2)],
        }
        self.file.write_text(json.dumps(note))
        deadline = time.monotonic() + 300
        while len(list(self.file.parent.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
