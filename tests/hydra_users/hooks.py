"""A Hydra callback and a Lightning one that write down what they see."""

import json
import os
from pathlib import Path

import pytorch_lightning as pl
from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback


def note(file, **seen):
    with open(file, "a") as lines:
        lines.write(json.dumps(seen) + "\n")


def notes(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


class Events(Callback):
    def __init__(self, file):
        self.file = file

    def on_run_start(self, config, **_):
        note(self.file, hook="run_start")

    def on_job_start(self, config, **_):
        note(self.file, hook="job_start", seed=config.seed)

    def on_job_end(self, config, job_return, **_):
        value = job_return.return_value if job_return.status == JobStatus.COMPLETED else "failed"
        note(self.file, hook="job_end", seed=config.seed, value=value, folder=config.hydra.runtime.output_dir)

    def on_run_end(self, config, job_return, **_):
        note(self.file, hook="run_end", status=job_return.status.name)


class Surroundings(pl.Callback):
    def __init__(self, file, given=None):
        self.file, self.given = file, given

    def on_train_start(self, trainer, agent):
        note(self.file, cwd=os.getcwd(), variable=os.environ.get("PLANET"), given=self.given)


def events(file):
    return f"hydra.callbacks.events={{_target_:{__name__}.Events,file:'{file}'}}"


def process_key(file):
    return f"callbacks.seen={{_target_:{__name__}.Surroundings,file:'{file}'}}"
