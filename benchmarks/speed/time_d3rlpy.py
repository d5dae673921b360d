"""Trains one workload with d3rlpy. Started by the benchmark, in its environment."""

import sys
from pathlib import Path
from typing import Any

import d3rlpy
import numpy as np
import torch

from benchmarks.speed.stopwatch import Stopwatch
from benchmarks.speed.workloads import WORKLOADS, Workload


def config(workload: Workload) -> Any:
    encoder = d3rlpy.models.VectorEncoderFactory([workload.width] * 2)
    size = workload.batch_size
    if workload.agent == "bc":
        return d3rlpy.algos.BCConfig(batch_size=size, learning_rate=3e-4, encoder_factory=encoder)
    shared = {"batch_size": size, "actor_encoder_factory": encoder, "critic_encoder_factory": encoder}
    if workload.agent == "iql":
        return d3rlpy.algos.IQLConfig(value_encoder_factory=encoder, **shared)
    return d3rlpy.algos.AWACConfig(**shared)


def main(peer: str, name: str, steps: str, windows: str, folder: str) -> None:
    torch.set_num_threads(1)
    stopwatch = Stopwatch(int(steps), int(windows))
    data = np.load(Path(folder).parent / "dataset.npz")
    columns = (data[key] for key in ("observations", "actions", "rewards", "terminals", "timeouts"))
    config(WORKLOADS[name]).create(device="cpu:0").fit(
        d3rlpy.dataset.MDPDataset(*columns),
        n_steps=stopwatch.total,
        n_steps_per_epoch=stopwatch.total,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda *_: stopwatch.tick(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
