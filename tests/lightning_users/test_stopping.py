"""EarlyStopping, Timer, the Trainer's limits and `member.stop()`."""

import time

import pytest
import pytorch_lightning as pl

from border_hydra.errors import InputError
from border_hydra.jobs.train import resume_run
from tests.lightning_users.helpers import EVERY_FIVE, fit, own, script_returns, stock
from tests.training.tiny import (
    DQN,
    INTERRUPT,
    Interrupt,
    interrupted_and_resumed,
    outcome,
    steps,
    summary,
    train,
    weights,
    write_dataset,
)

PATIENT = (*DQN, *EVERY_FIVE, *stock("EarlyStopping", monitor="eval/return", mode="max", patience=2))
PLATEAU = [1, 3, 2, 4, 4, 3, 9, 9, 9, 9]  # the second evaluation without a gain is the sixth


def test_early_stopping_ends_and_saves_the_run(tmp_path, monkeypatch):
    script_returns(monkeypatch, PLATEAU)
    result = train(tmp_path / "stopped", *PATIENT)
    assert (result.status, result.opt_steps, result.score, result.best_eval_return) == ("finished", 30, 3, 4)
    assert summary(result.run_dir)["stopped_early"]
    train(tmp_path / "budget", *DQN, *EVERY_FIVE, "trainer.max_opts=30")
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "budget")


def test_early_stopping_on_a_held_out_loss(tmp_path):
    given = ("agent=bc", f"dataset.source={write_dataset(tmp_path / 'data.npz', 0)}", "optimizer.lr=0")
    stop = stock("EarlyStopping", monitor="holdout/loss_policy", patience=3)
    assert train(tmp_path / "run", *given, *EVERY_FIVE, *stop).opt_steps == 20


@pytest.mark.slow
@pytest.mark.parametrize("update", [3, 23, 25, 30], ids=["before any", "waiting", "at one", "at the last"])
def test_early_stopping_counts_each_evaluation_once_across_a_resume(update, tmp_path, monkeypatch):
    script_returns(monkeypatch, PLATEAU)
    cut, whole = interrupted_and_resumed(tmp_path, [("update", update)], *PATIENT)
    assert cut == whole and cut[0]["summary"]["opt_steps"] == 30


def test_extending_takes_back_what_the_closing_evaluation_told_early_stopping(tmp_path, monkeypatch):
    script_returns(monkeypatch, PLATEAU)
    train(tmp_path, *PATIENT, "trainer.max_opts=22")
    assert resume_run(tmp_path, ["trainer.max_opts=25"], trust=True).opt_steps == 25
    assert resume_run(tmp_path, ["trainer.max_opts=45"], trust=True).opt_steps == 30


def test_a_stop_holds_until_what_asked_for_it_is_changed(tmp_path, monkeypatch, caplog):
    script_returns(monkeypatch, PLATEAU)
    train(tmp_path, *PATIENT)
    assert resume_run(tmp_path, ["trainer.max_opts=45"], trust=True).opt_steps == 30
    assert "stopped early" in caplog.text
    assert resume_run(tmp_path, ["callbacks.earlystopping=null"], trust=True).opt_steps == 40
    assert not summary(tmp_path)["stopped_early"]


class StopAt(pl.Callback):
    def __init__(self, opt, seeds=None):
        self.opt, self.seeds = opt, seeds

    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == self.opt and self.seeds is None:
            trainer.should_stop = True
        elif agent.loop.opt_steps == self.opt:
            for seed in self.seeds:
                agent.loop.members[seed].stop()


def test_a_stop_and_a_signal_in_one_opt_finish_the_run(tmp_path):
    given = (*DQN, *own(StopAt, opt=7), INTERRUPT)
    train(tmp_path / "whole", *given)
    Interrupt.at = ("update", 7)
    assert train(tmp_path / "cut", *given).status == "finished"
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_a_stop_survives_a_death_between_the_checkpoint_and_the_summary(tmp_path):
    train(tmp_path, *DQN, *own(StopAt, opt=7))
    before = outcome(tmp_path)
    (tmp_path / "summary.json").write_text(
        (tmp_path / "summary.json").read_text().replace("finished", "running")
    )
    resume_run(tmp_path, trust=True)
    assert outcome(tmp_path) == before


def test_a_pack_stops_on_the_mean_over_its_live_members(tmp_path, monkeypatch):
    # The means are 2, 3, 3, and without the first seed 4, 5, 5, 5. Alone, the second would stop at 15.
    script_returns(monkeypatch, [0, 2, 2, 99, 99, 99, 99, 99], [4, 4, 4, 4, 5, 5, 5, 9])
    result = train(tmp_path, *PATIENT, "n_seeds=2", *own(StopAt, opt=15, seeds="[0]"))
    assert [(member.opt_steps, member.score) for member in result.members] == [(15, 2), (35, 5)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_member_stops_alone_and_stays_stopped(seed, tmp_path):
    given = (*DQN, "n_seeds=2")
    cut, whole = interrupted_and_resumed(
        tmp_path, [("update", 7), ("update", 20)], *given, *own(StopAt, opt=7, seeds=f"[{seed}]")
    )
    assert cut == whole
    train(tmp_path / "short", *given, "trainer.max_opts=7")
    train(tmp_path / "long", *given)
    assert whole[seed] == outcome(tmp_path / f"short/seed-{seed}")
    assert whole[1 - seed] == outcome(tmp_path / f"long/seed-{1 - seed}")


def test_the_last_members_stop_is_the_runs(tmp_path):
    result = train(tmp_path, *DQN, "n_seeds=2", *own(StopAt, opt=7, seeds="[0,1]"))
    assert (result.status, result.opt_steps, steps(tmp_path / "seed-1", "eval/return")) == (
        "finished",
        7,
        [(7, 16)],
    )


class Slow(pl.Callback):
    """Each update takes a minute by the clock that Timer reads."""

    now = 0.0

    def on_train_batch_start(self, *_):
        Slow.now += 60


@pytest.mark.parametrize("key", ["lightning.max_time", "callbacks.timer.duration"])
def test_a_time_limit_counts_across_resumes_and_can_be_raised(key, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "pytorch_lightning.callbacks.timer.time", type("Clock", (), {"monotonic": lambda: Slow.now})
    )
    given = (*DQN, *own(Slow), *(stock("Timer") if "timer" in key else ()), f"{key}=00:00:12:00")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 5)], *given)
    assert cut == whole and cut[0]["summary"]["opt_steps"] == 12
    assert resume_run(tmp_path / "cut", [f"{key}=00:00:20:00"], trust=True).opt_steps == 20


def test_a_real_time_limit_ends_a_long_run(tmp_path):
    started = time.monotonic()
    result = train(tmp_path, *DQN, "trainer.max_opts=1e9", "lightning.max_time={seconds:1}")
    assert result.status == "finished" and result.opt_steps > 0 and time.monotonic() - started >= 1
    assert weights(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "opts"),
    [
        (["lightning.max_steps=22", "agent.n_updates_per_opt=2"], 11),
        (["lightning.max_epochs=2"], 30),
        (["lightning.min_steps=20", *own(StopAt, opt=7)], 20),
        (["lightning.min_epochs=1", *own(StopAt, opt=7)], 15),
        (["lightning.min_steps=999"], 40),
    ],
    ids=str,
)
def test_the_trainers_limits_count_updates_and_evaluations(given, opts, tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 9)], *DQN, *given)
    assert (
        cut == whole
        and cut[0]["summary"]["opt_steps"] == steps(tmp_path / "cut", "eval/return")[-1][0] == opts
    )


def test_a_fast_dev_run(tmp_path):
    assert train(tmp_path, *DQN, "lightning.fast_dev_run=3").opt_steps == 3


def test_a_monitor_that_cannot_come_is_refused_and_a_mistyped_one_loses_nothing(tmp_path, caplog):
    with pytest.raises(InputError, match=r"evaluation\.episodes above 0"):
        train(tmp_path / "none", *PATIENT, "evaluation.episodes=0")
    result = train(tmp_path / "typo", *PATIENT, "callbacks.earlystopping.monitor=eval/reward")
    assert (result.status, result.opt_steps) == ("failed", 5) and "eval/return" in result.error
    mended = ["callbacks.earlystopping.monitor=eval/return"]
    with pytest.raises(InputError, match="Give it mode=max"):
        resume_run(tmp_path / "typo", [*mended, "callbacks.earlystopping.mode=min"], trust=True)
    assert resume_run(tmp_path / "typo", mended, trust=True).status == "finished"
    assert "Resuming at opt 5" in caplog.text


def test_more_patience_on_a_resume_is_heeded(tmp_path, monkeypatch):
    script_returns(monkeypatch, [9] + [1] * 7)
    assert train(tmp_path, *PATIENT, "trainer.save_interval=5").opt_steps == 15
    assert resume_run(tmp_path, ["callbacks.earlystopping.patience=5"], trust=True).opt_steps == 30


@pytest.mark.parametrize("save_interval", ["null", 5])
def test_a_stop_holds_in_a_trainer_without_its_callback(save_interval, tmp_path, monkeypatch):
    script_returns(monkeypatch, PLATEAU)
    given = (*DQN, *EVERY_FIVE, f"trainer.save_interval={save_interval}")
    fit(
        tmp_path / "run",
        *given,
        callbacks=[pl.callbacks.EarlyStopping("eval/return", mode="max", patience=2)],
    )
    assert fit(tmp_path / "run", *given, resume=True)[0].result.opt_steps == 30


class Stumble(pl.Callback):
    at = None

    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == Stumble.at:
            raise OSError("for a moment")


def test_a_pack_that_failed_after_a_member_stopped_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(Stumble, "at", 33)
    given = (*DQN, "n_seeds=2", "trainer.save_interval=10", *own(StopAt, opt=7, seeds="[0]"), *own(Stumble))
    assert train(tmp_path, *given).status == "failed"
    Stumble.at = None
    assert [(m.status, m.opt_steps) for m in resume_run(tmp_path, trust=True).members] == [
        ("finished", 7),
        ("finished", 40),
    ]
