import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl

from border_hydra.errors import InputError
from border_hydra.jobs.memory import available_bytes
from border_hydra.jobs.train import resume_run
from border_hydra.runs import checkpoints
from tests.training.tiny import DQN, FAULTY, SAC, outcome, summary, train, weights


@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_non_finite_value_from_the_environment_stops_the_run_and_spares_the_last_save(tmp_path, source):
    given = (*FAULTY, f"+env.kwargs.fault={source}", "trainer.eval_interval=null")
    result = train(tmp_path / "run", *given, "trainer.save_interval=8")
    assert (result.status, result.exit_status) == ("failed", 1)
    assert source in result.error
    assert "opt 20, env step 29" in result.error
    train(tmp_path / "good", *given, "trainer.max_opts=16")
    assert weights(tmp_path / "run") == weights(tmp_path / "good")
    assert checkpoints.positions(tmp_path / "run")[-1] == (16, 25)


def test_a_non_finite_loss_stops_the_run_with_its_phase(tmp_path):
    result = train(tmp_path, *SAC, "critic.opt_config.lr=1e30", "trainer.save_interval=1")
    assert result.status == summary(tmp_path)["status"] == "failed"
    assert "loss is NaN or infinite in update 2" in result.error
    assert all(np.isfinite(np.frombuffer(data, "f4")).all() for data in weights(tmp_path).values())


def test_an_exception_in_the_environment_keeps_its_traceback(tmp_path):
    result = train(tmp_path, *FAULTY, "+env.kwargs.fault=raise", "trainer.eval_interval=null")
    assert result.status == summary(tmp_path)["status"] == "failed"
    assert "ZeroDivisionError: the simulator broke" in result.error
    assert 'tiny.py", line' in summary(tmp_path)["traceback"]


class FillDisk(pl.Callback):
    """Sends the second checkpoint's bytes to a device that is always full, unless the run was resumed."""

    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 10:
            folder = agent.loop.members[0].recorder.folder.path / "checkpoints"
            folder.mkdir()
            (folder / ".update-000000020_env-000000029.safetensors.partial").symlink_to("/dev/full")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path):
    train(tmp_path / "whole", *DQN)
    run = tmp_path / "run"
    result = train(run, *DQN, "trainer.save_interval=10", f"+callbacks.fill._target_={__name__}.FillDisk")
    assert result.status == "failed"
    assert "The disk is full" in result.error
    assert checkpoints.positions(run) == [(10, 19)]
    resume_run(run, trust=True)
    assert outcome(run) == outcome(tmp_path / "whole")
    assert "error" not in summary(run)


def test_a_live_writer_blocks_the_folder_and_a_dead_one_does_not(tmp_path):
    train(tmp_path, *DQN, "trainer.max_opts=2")
    hold = (
        "import sys; from border_hydra.runs.folder import RunFolder\n"
        "with RunFolder(sys.argv[1]).locked(): print(flush=True); input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="Another process"):
            resume_run(tmp_path, ["trainer.max_opts=4"])
        holder.kill()
    assert resume_run(tmp_path, ["trainer.max_opts=4"]).opt_steps == 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("buffer.capacity=1e12",), r"buffer.capacity=1000000000000 needs [\d,.]+ GB"),
        (("network.units=[1000000,1000000]",), r"networks.* needs [\d,.]+ GB.*network.units"),
        (("agent=sac", "env.id=Pendulum-v1", "critic.dynamics_units=[1000000,1000000]"), "networks.* needs"),
        (("device=cuda:99",), "device=cuda:99"),
        (("agent=awac",), "continuous"),
        (("env.id=CartPoll-v1",), "CartPole"),
        (("+callbacks.odd._target_=collections.Counter",), "callbacks.odd"),
        (("init.run=nowhere",), "nowhere"),
    ],
)
def test_a_refusal_leaves_nothing_on_disk(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", *DQN, *given)
    assert os.listdir(tmp_path) == []


def test_a_folder_with_a_run_or_other_results_in_it_is_refused(tmp_path):
    train(tmp_path / "run", *DQN, "trainer.max_opts=2")
    with pytest.raises(InputError, match="already holds a run"):
        train(tmp_path / "run", *DQN)
    (tmp_path / "mine" / "best").mkdir(parents=True)
    with pytest.raises(InputError, match="already has best"):
        train(tmp_path / "mine", *DQN)
    (tmp_path / "sweep.json").write_text("{}")
    with pytest.raises(InputError, match="already holds a sweep"):
        train(tmp_path, *DQN)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/job/memory.max": "max",
                "pod/job/memory.current": "1",
                "pod/memory.max": "5000",
                "pod/memory.current": "3000",
                "pod/memory.stat": "anon 2500\ninactive_file 500",
            },
        ),
        (
            "4:cpu:/x\n3:memory:/not/mounted/here",
            {
                "memory/memory.limit_in_bytes": "5000",
                "memory/memory.usage_in_bytes": "3000",
                "memory/memory.stat": "total_inactive_file 500",
            },
        ),
    ],
    ids=["cgroup-v2", "cgroup-v1"],
)
def test_a_containers_limit_counts(tmp_path, membership, files):
    for name, text in {**files, "meminfo": "MemAvailable: 100 kB", "self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_bytes(tmp_path, tmp_path) == 2500
