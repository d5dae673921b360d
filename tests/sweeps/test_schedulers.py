"""Sweeps on a real one-node Slurm, and on a Ray instance that was there before them.

Slurm needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. Its daemons and its jobs
live in a network namespace of their own, which has nothing but loopback.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.sweeps.helpers import TINY, USER, all_weights, command, statuses, summary

pytestmark = pytest.mark.slow

SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=3 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@contextmanager
def running(words, **options):
    with subprocess.Popen(list(map(str, words)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


class Slurm:
    def __init__(self, namespace, conf):
        self.prefix = ["nsenter", f"--target={namespace}", "--net", "--uts", "env", f"SLURM_CONF={conf}"]

    def ask(self, *words):
        return subprocess.run([*self.prefix, *words], capture_output=True, text=True).stdout.strip()

    def start(self, folder, *arguments):
        words = [*self.prefix, sys.executable, "-m", "border_hydra", *arguments]
        return running(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def sweep(self, folder, *arguments):
        return self.start(folder, "-m", *TINY, "hydra/launcher=slurm", "hydra.sweep.dir=sweep", *arguments)


@pytest.fixture(scope="module")
def slurm():
    programs = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
    if not all(map(shutil.which, programs)) or os.geteuid():
        pytest.skip("needs root, Slurm, MUNGE and iproute2")
    with tempfile.TemporaryDirectory() as short, ExitStack() as daemons:  # for the path of MUNGE's socket
        home = Path(short)
        (home / "slurm.conf").write_text(SLURM_CONF.format(home=home))
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        # Slurm resolves no name on a machine whose only address is 127.0.0.1.
        loopback = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost"
        apart = f"{loopback} && echo && exec sleep infinity"
        holder = daemons.enter_context(
            running(["unshare", "--net", "--uts", "sh", "-c", apart], stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline()
        cluster = Slurm(holder.pid, home / "slurm.conf")
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files]
        daemons.enter_context(running([*cluster.prefix, *munge]))
        wait_until((home / "munge.socket").exists)
        for daemon in ("slurmctld", "slurmd"):
            daemons.enter_context(running([*cluster.prefix, daemon, "-D"]))
        wait_until(lambda: cluster.ask("sinfo", "--noheader", "--format=%t") == "idle", 60)
        yield cluster
        cluster.ask("scancel", "--signal=KILL", "--full", "--me")


def lingering(marker):
    """The first job to reach its sixth update stays there until it is asked to stop."""
    return [
        f"--config-dir={USER}",
        "callbacks.wait._target_=sweep_faults.Linger",
        f"callbacks.wait.marker={marker}",
    ]


def logs(folder):
    return "".join(file.read_text() for file in folder.glob("sweep/.submitit/*/*_log.*"))


def test_an_array_on_slurm_gives_the_same_weights(slurm, unbroken, tmp_path):
    with slurm.sweep(tmp_path, "seed=0,1,2") as sweep:
        said = sweep.communicate(timeout=300)[0]
    assert sweep.returncode == 0, said + logs(tmp_path)
    assert all_weights(tmp_path / "sweep", 3) == unbroken
    assert len(list(tmp_path.glob("sweep/.submitit/*_[012]"))) == 3


def test_a_job_that_slurm_times_out_is_requeued_and_ends_as_an_unbroken_one(slurm, unbroken, tmp_path):
    limit = ["hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=45"]
    with slurm.sweep(tmp_path, "seed=0", *limit, *lingering(tmp_path / "marker")) as sweep:
        said = sweep.communicate(timeout=500)[0]
    assert sweep.returncode == 0, said + logs(tmp_path)
    assert "Requeued job" in logs(tmp_path) and "Resuming at opt 6" in logs(tmp_path)
    assert all_weights(tmp_path / "sweep", 1) == unbroken[:1]
    assert summary(tmp_path / "sweep/0")["inexact_resumes"] == []


def test_scancel_saves_the_running_job_and_ends_the_sweep(slurm, unbroken, tmp_path):
    in_turn = ["hydra.launcher.array_parallelism=1", *lingering(tmp_path / "marker")]
    with slurm.sweep(tmp_path, "seed=0,1", *in_turn) as sweep:
        wait_until((tmp_path / "marker").exists)
        slurm.ask("scancel", "--me")
        said = sweep.communicate(timeout=150)[0]
    assert sweep.returncode == 1 and "1 interrupted, 1 not started" in said, said + logs(tmp_path)
    assert statuses(tmp_path / "sweep", 2) == ["interrupted", None]
    assert summary(tmp_path / "sweep/0")["opt_steps"] == 6
    with slurm.start(tmp_path, "resume", "sweep", "--trust") as sweep:
        said = sweep.communicate(timeout=300)[0]
    assert sweep.returncode == 0, said + logs(tmp_path)
    assert all_weights(tmp_path / "sweep", 2) == unbroken[:2]


def test_a_signal_withdraws_the_jobs_that_wait(slurm, tmp_path):
    with slurm.sweep(tmp_path, "seed=0,1", "+hydra.launcher.additional_parameters.begin=now+3600") as sweep:
        wait_until(lambda: slurm.ask("squeue", "--noheader", "--states=PENDING"))
        sweep.terminate()
        said = sweep.communicate(timeout=100)[0]
    assert sweep.returncode == 143 and "2 not started" in said, said
    assert not slurm.ask("squeue", "--noheader")


def test_a_study_outlasts_a_job_that_is_killed_and_ends_when_all_are_cancelled(slurm, tmp_path):
    search = ["hydra/sweeper=optuna", "seed=range(9)", "hydra.sweeper.n_trials=6", "hydra.sweeper.n_jobs=2"]
    in_turn = ["hydra.launcher.array_parallelism=1", *lingering(tmp_path / "marker")]
    with slurm.sweep(tmp_path, *search, *in_turn) as sweep:
        wait_until((tmp_path / "marker").exists)
        os.kill(int((tmp_path / "marker").read_text()), signal.SIGKILL)
        wait_until((tmp_path / "sweep/2/config.yaml").exists)
        slurm.ask("scancel", "--me")
        said = sweep.communicate(timeout=150)[0]
    assert sweep.returncode == 1 and "Continue with" in said, said + logs(tmp_path)
    assert statuses(tmp_path / "sweep", 2) == ["running", "finished"]
    assert "1 failed" in said and "1 not started" in said and not (tmp_path / "sweep/jobs/4.yaml").exists()


HEAD = """
import pathlib, sys
from border_hydra.sweeps.launch.ray_instance import start_ray
start_ray({}, 1)
import ray
pathlib.Path("partial").write_text(ray.get_runtime_context().gcs_address)
pathlib.Path("partial").rename("address")
sys.stdin.read()
"""


def test_ray_cluster_joins_a_running_instance_and_leaves_it_running(unbroken, tmp_path):
    # Should Ray's dashboard process start after all, this file keeps it from the clouds' metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    with tempfile.TemporaryDirectory() as short:  # the paths of Ray's sockets have a length limit
        env = {"HOME": str(tmp_path), "RAY_ADDRESS": "local", "RAY_TMPDIR": short}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        words = [sys.executable, "-c", HEAD]
        with running(words, cwd=tmp_path, env=os.environ | env, stdin=subprocess.PIPE) as head:
            wait_until((tmp_path / "address").exists)
            env["RAY_ADDRESS"] = (tmp_path / "address").read_text()
            assert env["RAY_ADDRESS"].startswith("127.0.0.1:")
            (tmp_path / "elsewhere").mkdir()
            given = ["seed=0,1,2", "hydra/launcher=ray_cluster", "hydra.sweep.dir=sweep"]
            result = command("-m", *TINY, *given, cwd=tmp_path / "elsewhere", env=env)
            assert result.returncode == 0, result.stdout + result.stderr
            assert head.poll() is None
            head.communicate(timeout=60)
        assert len(list(Path(short).glob("ray/session_2*/logs/raylet.out"))) == 1
    assert all_weights(tmp_path / "elsewhere/sweep", 3) == unbroken
