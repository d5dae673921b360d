"""Trains one workload through `border_hydra.train`. Started by the benchmark."""

import sys
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

import border_hydra
from benchmarks.speed.overrides import overrides
from benchmarks.speed.stopwatch import Stopwatch
from benchmarks.speed.workloads import PACK_SIZE, WORKLOADS


class Tick(pl.Callback):
    def __init__(self, steps: int, windows: int) -> None:
        self.stopwatch = Stopwatch(steps, windows)

    def on_opt_end(self, trainer: pl.Trainer, agent: Any) -> None:
        self.stopwatch.tick()


def main(way: str, name: str, steps: str, windows: str, folder: str, *more: str) -> int:
    tick = f"_target_: benchmarks.speed.time_product.Tick, steps: {steps}, windows: {windows}"
    result = border_hydra.train(
        [
            *overrides(WORKLOADS[name], Stopwatch(int(steps), int(windows)).total, Path(folder).parent),
            f"compile={way != 'eager'}",
            f"n_seeds={PACK_SIZE if way == 'packed' else 1}",
            f"+callbacks.tick={{{tick}}}",
            f"hydra.run.dir='{folder}'",
            *more,
        ]
    )
    return result.exit_status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
