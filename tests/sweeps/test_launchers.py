import sys
import tempfile
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from border_hydra.sweeps.launch import launchers
from border_hydra.sweeps.multirun import open_sweep
from tests.sweeps.helpers import TINY, all_weights, command, fault, statuses, summary, sweep

JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SUBMITIT = "hydra/launcher=submitit_local"


def fitted(*overrides, threads):
    with open_sweep(list(overrides), []) as opened:
        return OmegaConf.to_container(
            launchers.with_training_defaults(opened.cfg, threads).hydra.launcher, resolve=True
        )


def test_each_job_gets_as_many_cores_as_it_has_threads(monkeypatch):
    monkeypatch.setattr(launchers, "cores", lambda: 12)
    assert fitted("hydra/launcher=joblib", threads=4)["n_jobs"] == 3
    assert fitted("hydra/launcher=joblib", "hydra.launcher.n_jobs=5", threads=4)["n_jobs"] == 5
    assert fitted("hydra/launcher=slurm", threads=4)["cpus_per_task"] == 4
    ray = fitted("hydra/launcher=ray_cluster", threads=4)["ray"]
    assert ray == {"init": {"address": "auto"}, "remote": {"num_cpus": 4}}


def test_slurm_requeues_after_a_timeout_unless_told_not_to():
    assert fitted("hydra/launcher=submitit_slurm", threads=1)["max_num_timeout"] > 0
    never = fitted("hydra/launcher=submitit_slurm", "hydra.launcher.max_num_timeout=0", threads=1)
    assert never["max_num_timeout"] == 0


def test_a_resume_gets_the_launchers_settings_back():
    with open_sweep(
        ["hydra/launcher=slurm", "hydra.launcher.partition=gpu", "hydra.sweep.dir=s"], []
    ) as opened:
        record, first = opened.manifest.launcher, opened.cfg.hydra.launcher
    assert launchers.untrusted_setting(record) is None
    given = ["hydra.launcher.mem_gb=32"]
    with open_sweep([f"hydra/launcher={record['name']}", *given, "hydra.sweep.dir=s"], []) as opened:
        launchers.restore(opened.cfg, record, given)
        first.mem_gb = 32
        assert opened.cfg.hydra.launcher == first


@pytest.mark.parametrize(("name", "extra"), [("joblib", "joblib"), ("slurm", "submitit"), ("ray", "ray")])
def test_a_missing_extra_gives_its_install_command(name, extra, tmp_path, monkeypatch, capsys):
    fitted(threads=1)  # Hydra scans its plugins once, while they are all there
    monkeypatch.setitem(sys.modules, f"hydra_plugins.hydra_{extra}_launcher", None)
    assert sweep(tmp_path, f"hydra/launcher={name}") == 2
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err


def test_slurm_is_refused_on_a_machine_without_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert sweep(tmp_path / "sweep", "hydra/launcher=slurm") == 2
    assert "submitit_local" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def run(tmp_path, *arguments, **options):
    return command("-m", *TINY, "seed=0,1,2", *arguments, "hydra.sweep.dir=sweep", cwd=tmp_path, **options)


@pytest.mark.slow
def test_joblib_gives_the_same_weights_even_when_a_worker_is_killed(unbroken, tmp_path):
    result = run(tmp_path, *JOBLIB, *fault(tmp_path / "marker", "SIGKILL"))
    assert result.returncode == 0, result.stderr
    assert "A worker died" in result.stderr
    assert all_weights(tmp_path / "sweep", 3) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [JOBLIB, [SUBMITIT]], ids=["joblib", "submitit"])
def test_a_signal_to_the_sweep_saves_its_workers_runs(launcher, unbroken, tmp_path):
    pid_file = tmp_path / "pid"
    result = run(tmp_path, *launcher, *fault(tmp_path / "marker", "SIGTERM", pid_file), pid_file=pid_file)
    assert result.returncode == 143, result.stderr
    assert "interrupted" in statuses(tmp_path / "sweep", 3)
    assert "running" not in statuses(tmp_path / "sweep", 3)

    moved = (tmp_path / "sweep").rename(tmp_path / "moved")
    result = command("resume", moved, "--trust", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all_weights(moved, 3) == unbroken
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
def test_joblib_is_handed_no_more_jobs_after_a_signal(tmp_path):
    pid_file = tmp_path / "pid"
    stop = fault(tmp_path / "marker", "SIGTERM", pid_file)
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    endless = "seed=range(20)", "trainer.max_opts=1e9", "compile=false", "hydra.sweep.dir=sweep"
    result = command("-m", *TINY, *launcher, *endless, *stop, cwd=tmp_path, pid_file=pid_file)
    assert result.returncode == 143, result.stderr
    assert len(list(tmp_path.glob("sweep/[0-9]*"))) <= 4  # it keeps two in hand for each worker


@pytest.mark.slow
@pytest.mark.parametrize(("name", "requeued"), [("SIGUSR2", 1), ("SIGTERM", 0)])
def test_a_preempted_submitit_job_saves_and_resumes_exactly(name, requeued, unbroken, tmp_path):
    result = run(tmp_path, SUBMITIT, *fault(tmp_path / "marker", name))
    assert result.returncode == 0, result.stdout + result.stderr
    folder = tmp_path / "sweep"
    logs = "".join(file.read_text() for file in folder.glob(".submitit/*/*_log.*"))
    assert logs.count("Requeued job") == requeued
    assert logs.count("Resuming at opt 6") == 1
    assert all_weights(folder, 3) == unbroken
    assert all(summary(folder / str(number))["inexact_resumes"] == [] for number in range(3))


@pytest.mark.slow
def test_ray_stops_on_a_signal_and_gives_the_same_weights(unbroken, tmp_path):
    # Should Ray's dashboard process start after all, this file keeps it from the clouds' metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    pid_file = tmp_path / "pid"
    with tempfile.TemporaryDirectory() as short:  # the paths of Ray's sockets have a length limit
        env = {"HOME": str(tmp_path), "RAY_ADDRESS": "local", "RAY_TMPDIR": short}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        stop = fault(tmp_path / "marker", "SIGTERM", pid_file)
        result = run(tmp_path, "hydra/launcher=ray", *stop, env=env, pid_file=pid_file)
        assert result.returncode == 143, result.stdout + result.stderr
        assert "interrupted" in statuses(tmp_path / "sweep", 3)
        result = command("resume", "sweep", "--trust", cwd=tmp_path, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        assert len(list(Path(short).glob("ray/session_2*/logs/raylet.out"))) == 2
        assert not any(file.stat().st_size for file in Path(short).glob("ray/session_2*/logs/dashboard.log"))
    assert all_weights(tmp_path / "sweep", 3) == unbroken


def test_a_folder_that_slurm_would_rewrite_is_refused(tmp_path, capsys):
    assert sweep(tmp_path / "top 5%j", "seed=0,1", "hydra/launcher=submitit_local") == 2
    assert "has a % in its path" in capsys.readouterr().err and not list(tmp_path.iterdir())
