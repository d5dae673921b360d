"""Which GPU a worker takes, and how much of its memory. The choice needs only the number of GPUs."""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import pytest
import torch

from border_hydra.engine.device_replay import bytes_available, worker_share
from border_hydra.errors import InputError
from border_hydra.machine import cores
from border_hydra.runs import gpu_assignment
from border_hydra.runs.gpu_assignment import GpuSharing, WorkerSlot, sharing_local_gpus
from border_hydra.training.hardware import choose_device, on_device
from tests.sweeps.helpers import TINY, USER, command, summary

PACKED = ["hydra/launcher=packed", "hydra.launcher.n_jobs=2", "hydra.launcher.memory_gb=9"]
PACKED += ["hydra.launcher.max_pack_size=1"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
RAY = ["hydra/launcher=ray", "+hydra.launcher.ray.init.num_cpus=2"]


def needs_gpus(count):
    skip = pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} GPUs")
    return lambda test: pytest.mark.cuda(skip(test))


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_five_workers_take_two_gpus_in_turn_and_divide_half_of_each(name):
    five = [WorkerSlot(number, 5) for number in range(5)]
    assert [choose_device(name, 2, slot) for slot in five] == ["cuda:0", "cuda:1"] * 2 + ["cuda:0"]
    assert [worker_share(600, 2, slot) for slot in five] == [100, 150, 100, 150, 100]
    assert [worker_share(600, 8, slot) for slot in five] == [300] * 5


def test_a_run_alone_has_the_first_gpu_and_half_its_memory():
    assert (
        choose_device("auto", 4, gpu_assignment.current()),
        worker_share(600, 4, gpu_assignment.current()),
    ) == (
        "cuda:0",
        300,
    )


def test_a_named_gpu_is_obeyed_and_shared_by_all():
    with sharing_local_gpus(3, ["auto", "cuda:1"]) as gpu_sharing, gpu_sharing.take_slot():
        assert choose_device("cuda:1", 4, gpu_assignment.current()) == "cuda:1"
        assert worker_share(600, 4, gpu_assignment.current()) == 100


def test_without_that_gpu_only_auto_falls_back():
    assert choose_device("auto", 0, WorkerSlot(1, 2)) == choose_device("cpu", 2, WorkerSlot(1, 2)) == "cpu"
    for name, gpus in (("cuda", 0), ("cuda:2", 2)):
        with pytest.raises(InputError, match=f"device={name}, but PyTorch sees {gpus} CUDA devices"):
            choose_device(name, gpus, WorkerSlot(1, 2))


HOLDER = """
import pathlib, sys
from border_hydra.runs.gpu_assignment import GpuSharing, current
with GpuSharing(2, True, pathlib.Path(sys.argv[1])).take_slot():
    print(current().number, flush=True)
    input()
"""


def test_a_killed_workers_slot_goes_to_the_next_and_a_live_worker_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_assignment, "_latest", 0)
    with ExitStack() as stack:

        def worker():
            arguments = [sys.executable, "-c", HOLDER, str(tmp_path)]
            process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process, int(process.stdout.readline())

        def ours():
            with GpuSharing(2, True, tmp_path).take_slot():
                return gpu_assignment.current().number

        first, number = worker()
        assert (number, ours()) == (0, 1)
        first.kill()
        first.wait()
        assert ours() == 1
        assert [worker()[1] for _ in range(3)] == [0, 1, 2]
    assert gpu_assignment.current() == WorkerSlot()


def notes(tmp_path, *arguments, env=None):
    folder = tmp_path / "notes"
    folder.mkdir()
    note = f"callbacks.note={{_target_:sweep_gpus.Note,folder:'{folder}',seed:${{seed}}}}"
    result = command("-m", *TINY, f"--config-dir={USER}", note, *arguments, cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads(file.read_text()) for file in sorted(folder.iterdir())]


def assert_spread(found):
    assert {note["of_two"] for note in found} == {"cuda:0", "cuda:1"}
    assert len({(note["pid"], note["of_two"]) for note in found}) == 2
    assert all(note["bytes"] == [250, 500] for note in found)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [PACKED, JOBLIB], ids=["packed", "joblib"])
def test_two_workers_keep_a_gpu_each(launcher, tmp_path):
    assert_spread(notes(tmp_path, "seed=range(4)", *launcher))


@pytest.mark.slow
@pytest.mark.skipif(cores() < 2, reason="it runs as many jobs at once as there are cores")
def test_submitits_local_jobs_take_a_gpu_each(tmp_path):
    assert_spread(notes(tmp_path, "seed=0,1", "hydra/launcher=submitit_local"))


def notes_on_ray(tmp_path, *arguments):
    pytest.importorskip("ray")
    # Should Ray's dashboard process start after all, this file keeps it from the clouds' metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    with tempfile.TemporaryDirectory() as short:  # the paths of Ray's sockets have a length limit
        env = {"HOME": str(tmp_path), "RAY_ADDRESS": "local", "RAY_TMPDIR": short}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        return notes(tmp_path, "seed=0,1", *RAY, *arguments, env=env)


@pytest.mark.slow
def test_rays_workers_take_a_gpu_each(tmp_path):
    assert_spread(notes_on_ray(tmp_path))


@pytest.mark.slow
def test_where_ray_hands_out_half_a_gpu_a_job_takes_the_one_it_is_shown_and_half_the_room(tmp_path):
    halves = "+hydra.launcher.ray.init.num_gpus=1", "+hydra.launcher.ray.remote.num_gpus=0.5"
    found = notes_on_ray(tmp_path, *halves)
    assert [(note["of_two"], note["bytes"][0]) for note in found] == [("cuda:0", 250)] * 2


@needs_gpus(1)
def test_workers_on_one_gpu_divide_its_room():
    with sharing_local_gpus(4, ["cuda:0"]) as gpu_sharing, gpu_sharing.take_slot():
        assert bytes_available(torch.device("cuda:0")) == pytest.approx(
            torch.cuda.mem_get_info(0)[0] / 8, rel=0.05
        )


@needs_gpus(2)
def test_a_bare_cuda_in_the_users_code_is_the_runs_gpu():
    with on_device("cuda:1"):
        assert torch.zeros(1, device="cuda").device == torch.device("cuda:1")
    assert torch.cuda.current_device() == 0


@needs_gpus(2)
def test_a_sweep_trains_on_both_gpus(tmp_path):
    notes(tmp_path, "seed=0,1", "device=auto", *PACKED, "hydra.sweep.dir=s")
    assert {summary(tmp_path / "s" / job)["device"] for job in "01"} == {"cuda:0", "cuda:1"}
