"""Hang-ups, output that cannot be written, missing checkpoints, and a machine that runs out."""

import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import pytorch_lightning as pl

from border_hydra.commands.main import main
from border_hydra.errors import InputError
from border_hydra.jobs.train import resume_run
from tests.training.tiny import DQN, INTERRUPT, Interrupt, outcome, overrides, steps, summary, train


@pytest.fixture(autouse=True)
def _not_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


class HangUp(pl.Callback):
    def on_opt_end(self, trainer, agent):
        print("a line for nobody", flush=True)
        if agent.loop.opt_steps == 9:
            for _ in range(2):  # from the terminal, and from the shell
                os.kill(os.getpid(), signal.SIGHUP)


HANGS_UP = (*DQN, f"callbacks.h._target_={__name__}.HangUp")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&1 | true", ">/dev/full 2>&1", ">&- 2>&-"])
def test_a_hang_up_saves_whatever_has_become_of_the_output(redirection, tmp_path):
    words = [sys.executable, "-m", "border_hydra", *overrides(*HANGS_UP, f"hydra.run.dir={tmp_path / 'cut'}")]
    assert (
        subprocess.run(["bash", "-c", f"set -o pipefail; {shlex.join(words)} {redirection}"]).returncode
        == 129
    )
    assert (summary(tmp_path / "cut")["status"], summary(tmp_path / "cut")["opt_steps"]) == ("interrupted", 9)
    resume_run(tmp_path / "cut", trust=True)
    train(tmp_path / "whole", *DQN)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


class LogOut(pl.Callback):
    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 9:  # Python handles signals that arrive together in this order
            os.kill(os.getpid(), signal.SIGHUP)
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.slow
def test_a_hang_up_and_a_termination_together_still_save(tmp_path):
    given = overrides(*DQN, f"callbacks.l._target_={__name__}.LogOut", f"hydra.run.dir={tmp_path}")
    assert subprocess.run([sys.executable, "-m", "border_hydra", *given]).returncode == 143
    assert (summary(tmp_path)["status"], summary(tmp_path)["opt_steps"]) == ("interrupted", 9)


def test_a_sweep_stops_on_a_hang_up_and_goes_on(tmp_path):
    assert main(["-m", *overrides(*HANGS_UP, "seed=0,1", f"hydra.sweep.dir={tmp_path}")]) == 129
    assert summary(tmp_path / "0")["opt_steps"] == 9 and not (tmp_path / "1/summary.json").exists()


def test_under_nohup_a_hang_up_is_ignored(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert train(tmp_path, *HANGS_UP).status == "finished"
    finally:
        signal.signal(signal.SIGHUP, before)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "lost"), [(1, ""), (2, "seed-0"), (2, "seed-1")])
@pytest.mark.parametrize("status", ["finished", "running"])
def test_missing_checkpoints_are_named_and_nothing_is_touched(seeds, lost, status, tmp_path):
    run = train(tmp_path / "a run", *DQN, f"n_seeds={seeds}").run_dir
    shutil.rmtree(run / lost / "checkpoints")
    for file in run.rglob("summary.json"):
        file.write_text(file.read_text().replace("finished", status))
    before = contents(run)
    with pytest.raises(InputError, match="checkpoints are missing") as refusal:
        resume_run(run, ["trainer.max_opts=50"])
    assert contents(run) == before
    advice = shlex.split(str(refusal.value).partition("border-hydra ")[2])
    assert main([*advice, f"hydra.run.dir={tmp_path / 'next'}"]) == 0


@pytest.mark.parametrize(("update", "first_opt"), [(42, 11), (44, 12)], ids=["within an opt", "between opts"])
def test_a_buffer_that_was_not_saved_warms_up_again(update, first_opt, tmp_path):
    given = (
        *DQN,
        "checkpoint.buffer=false",
        "agent.n_updates_per_opt=4",
        "trainer.eval_interval=1",
        INTERRUPT,
    )
    Interrupt.at = ("update", update)
    assert train(tmp_path, *given, "trainer.max_opts=14").env_steps == 20
    assert resume_run(tmp_path, trust=True).status == "finished"
    assert steps(tmp_path, "eval/return")[first_opt - 1 :][:2] == [(first_opt, 30), (first_opt + 1, 31)]


def test_a_full_disk_on_a_resume_is_named_and_loses_nothing(tmp_path, capsys):
    train(tmp_path, *DQN)
    before = outcome(tmp_path)
    (tmp_path / ".summary.json.partial").symlink_to("/dev/full")
    assert main(["resume", str(tmp_path), "trainer.max_opts=45", "--trust"]) == 1
    assert "The disk is full" in (said := capsys.readouterr().err) and "Traceback" not in said
    assert outcome(tmp_path) == before
    assert main(["resume", str(tmp_path), "trainer.max_opts=45"]) == 0


def test_too_few_file_descriptors_are_named(tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    train(tmp_path / "imports", *DQN)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 30, limits[1]))
    try:
        status = main(overrides(*DQN, "n_seeds=60", f"hydra.run.dir={tmp_path / 'run'}"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert status != 0 and "ulimit -n" in (said := capsys.readouterr().err) and "Traceback" not in said


class Unlucky(pl.Callback):
    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 20:
            agent.loop.members[0].recorder.best_return = -1000.0
            agent.loop.members[0].fail(OSError(errno.EIO, "bad luck"))


def test_a_packs_closing_figures_cover_the_same_seeds(tmp_path):
    result = train(tmp_path, *DQN, "n_seeds=2", f"callbacks.x._target_={__name__}.Unlucky")
    assert (result.score, result.best_eval_return) == (
        result.members[1].score,
        result.members[1].best_eval_return,
    )
