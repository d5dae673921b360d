import os
import signal
import time

import pytest
import pytorch_lightning as pl

from tests.training.kills import finish, kill_and_compare, opts_written, start, wait_for
from tests.training.tiny import DQN, SAC, overrides, summary


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [(*DQN, "buffer=prioritized", "buffer.n_step=3"), (*SAC, "n_seeds=2")], ids=["dqn", "sac-pack"]
)
def test_killed_processes_resume_to_the_unbroken_result(tmp_path, given):
    counts = kill_and_compare(tmp_path, given, kills=3, seed=0)
    assert counts.total() >= 2  # the last kill can come too late on a busy machine


def test_sigint_saves_prints_the_resume_command_and_exits_130(tmp_path):
    log, run = tmp_path / "log", tmp_path / "run"
    process = start(overrides(*DQN, "trainer.max_opts=1e9", f"hydra.run.dir={run}"), log)
    wait_for(lambda: opts_written(run, 0) > 0, process)
    os.kill(process.pid, signal.SIGINT)
    finish(process, log, {130})
    assert f"border-hydra resume {run}" in log.read_text()
    assert summary(run)["status"] == "interrupted"
    assert len(list((run / "checkpoints").iterdir())) == 1


class Hang(pl.Callback):
    def on_opt_end(self, trainer, agent):
        print("hanging", flush=True)
        time.sleep(3600)


def test_a_second_signal_exits_at_once(tmp_path):
    log, run = tmp_path / "log", tmp_path / "run"
    log.touch()
    process = start(overrides(*DQN, f"+callbacks.hang._target_={__name__}.Hang", f"hydra.run.dir={run}"), log)
    for text in ("hanging", "A second signal"):
        wait_for(lambda text=text: text in log.read_text(), process)
        process.terminate()
    finish(process, log, {143})
    assert not (run / "checkpoints").exists()
