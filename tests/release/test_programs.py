"""The programs that release 3b94f7c's docs invite. They are never edited; trained.json is what they gave."""

import runpy
from pathlib import Path

import pytest
import torch

from border_hydra.commands.main import main
from tests.release.figures import PROGRAMS, assert_as_recorded
from tests.training.tiny import rows

SETTINGS = """
    logger=none device=cpu compile=false network.units=[4] agent.batch_size=4 buffer.capacity=32
    evaluation.episodes=1 env.id=Pendulum-v1 env.max_episode_steps=15 trainer.max_opts=12
    trainer.warmup_period=10 trainer.opt_interval=1 trainer.eval_interval=6
    trainer.record_agent_info_interval=3 trainer.flush_record_interval=6
"""
# The changelog's steps for the earlier defaults.
UPGRADE = """
    rescale=false env.normalize_obs=false env.normalize_reward=false optimizer.schedule=constant
    critic.tau=0.005
"""
SAC = ("agent=sac", "agent.ent_coef_mode.initial=1")

pytestmark = pytest.mark.usefixtures("own_imports")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *given):
        given = [*SETTINGS.split(), *UPGRADE.split(), *given, f"hydra.run.dir={name}"]
        assert main(["--config-dir", str(PROGRAMS), *given]) == 0
        assert_as_recorded(name, PROGRAMS.parent / "trained.json")
        return Path(name)

    return run


def test_an_agent_of_the_users_own(run):
    run("td3", "agent=td3", "n_seeds=2")


def test_a_subclass_of_sac(run):
    folder = run("cautious", *SAC, "agent._target_=cautious_sac.CautiousSac", "agent.penalty=2")
    assert len(rows(folder, "action_size/mean")) == 2
    # Its hook last looked at opts 5 and 11, before the records of opts 6 and 12 were taken.
    assert [row["opts_seen/max"] for row in rows(folder, "opts_seen/max")] == [5, 11]


def test_a_callback_that_stops_the_run(run):
    run("watch", *SAC, "callbacks.stop._target_=watch.StopWhenSolved", "callbacks.stop.score=-1000")


def test_a_multi_critic_on_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(PROGRAMS / "multi_critic.py"))
    values = [names[critic].qvals(names["obs"], names["action"]) for critic in ("critic", "other")]
    assert values[0].shape == (2, 5) and torch.equal(*values)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["critic.pt", "critic.tgt.pt"]
