"""Observations kept on the device give the run that sending them does. A CPU can stand in for it."""

import math

import pytest
import torch

from border_hydra.engine import device_replay
from border_hydra.jobs.train import resume_run
from tests.envs import pixel_task
from tests.training.tiny import DQN, SAC, outcome, train, write_dataset

needs_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
SMALL_RING = ("buffer.capacity=16", "buffer.n_step=3")
PIXELS = ("agent=dqn", "network=atari_cnn", f"env.id={pixel_task.ID}", "trainer.max_opts=12")
CASES = {
    "pack": (*DQN, *SMALL_RING, "n_seeds=2", "env.n_envs=2", "trainer.opt_interval=20"),
    "dataset-and-ring": (*SAC, *SMALL_RING, "n_seeds=2", "buffer=prioritized", "dataset.online=true"),
    "dataset-share": (*SAC, *SMALL_RING, "n_seeds=2", "dataset.share=0.5", "dataset.online=true"),
    "dataset": ("agent=iql", "env.id=Pendulum-v1", "n_seeds=2", "dataset.online=false"),
    "pixels": (*PIXELS, *SMALL_RING),
}


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
@pytest.mark.parametrize("case", CASES)
def test_a_run_and_its_resume_are_the_same_with_observations_on_the_device(
    case, device, tmp_path, monkeypatch
):
    given = [*CASES[case], f"device={device}"]
    if "dataset" in case:
        given.append(f"dataset.source={write_dataset(tmp_path / 'data.npz', 0)}")
    monkeypatch.setattr(device_replay, "bytes_available", lambda device: 0)
    opts = train(tmp_path / "sent", *given).opt_steps

    deliveries = []
    deliver = device_replay.DeviceReplay.deliver
    monkeypatch.setattr(device_replay.DeviceReplay, "deliver", lambda self: deliveries.append(deliver(self)))
    monkeypatch.setattr(device_replay, "bytes_available", lambda device: math.inf)
    monkeypatch.setattr(device_replay, "UPLOAD_BYTES", 200)  # several blocks
    train(tmp_path / "kept", *given, f"trainer.max_opts={opts - 4}")
    resume_run(tmp_path / "kept", [f"trainer.max_opts={opts}"], trust=True)

    assert len(deliveries) == opts
    for run in ("seed-0", "seed-1") if "n_seeds=2" in given else ("",):
        assert outcome(tmp_path / "kept" / run) == outcome(tmp_path / "sent" / run)
