"""`self.log`, the learning rate, and the stock callbacks that show or save."""

import logging
import math

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import border_hydra
from border_hydra.agents import Loss, Phase
from border_hydra.agents.dqn import Dqn
from border_hydra.config.compose.composer import compose
from border_hydra.errors import InputError
from border_hydra.jobs.train import Job, run_pack
from tests.lightning_users.helpers import EVERY_FIVE, LINEAR, agent, linear_rate, own, script_returns, stock
from tests.training.tiny import DQN, SAC, interrupted_and_resumed, overrides, rows, train


def series(run_dir, name, step="opt_steps"):
    return [(row[step], row[name]) for row in rows(run_dir, name)]


def assert_follows(found, opts, formula):
    assert [opt for opt, _ in found] == list(opts)
    assert [rate for _, rate in found] == pytest.approx([formula(opt) for opt in opts])


class Chatty(pl.Callback):
    def on_train_batch_end(self, trainer, module, *_):
        step = trainer.global_step
        self.log("dense", step)
        module.log("summed", step, on_step=False, on_epoch=True, reduce_fx="sum")
        module.log("hidden", step, logger=False)
        if step % 7 == 0:
            module.log_dict({"sparse": torch.tensor(step)}, on_epoch=True)

    def on_idle_env_step(self, trainer, module):
        module.log("idle", module.loop.env_steps)

    def on_train_epoch_start(self, trainer, module):
        module.log("began", trainer.current_epoch)

    def on_train_epoch_end(self, trainer, module):
        module.log("doubled", 2 * trainer.callback_metrics["eval/return"])
        trainer.logger.log_metrics({"direct": trainer.global_step})


def test_a_callbacks_logs_are_recorded_at_their_own_steps_in_every_member(tmp_path):
    given = (*DQN, *own(Chatty), "n_seeds=2", "lightning.log_every_n_steps=10")
    cut, whole = interrupted_and_resumed(tmp_path, [("env step", 4), ("update", 15), ("update", 23)], *given)
    assert cut == whole
    runs = [tmp_path / f"cut/seed-{seed}" for seed in (0, 1)]
    for run in runs:
        assert series(run, "dense") == [(n, n) for n in (1, 10, 20, 30, 40)]
        assert series(run, "sparse_step") == [(n, n) for n in (7, 14, 21, 28, 35)]
        assert series(run, "sparse_epoch") == [(15, 10.5), (30, 24.5), (40, 35)]
        assert series(run, "summed") == [(15, 120), (30, 345), (40, 355)]
        assert series(run, "idle", "env_steps") == [(n, n) for n in range(1, 10)]
        assert series(run, "began") == [(0, 0), (15, 1), (30, 2)]
        assert series(run, "direct") == [(15, 15), (30, 30), (40, 40)]
        assert series(run, "hidden") == series(run, "epoch") == []
        assert series(run, "doubled") == [(opt, 2 * value) for opt, value in series(run, "eval/return")]


class Weighing(Dqn):
    def on_train_epoch_end(self):
        self.log("bias", self.qnet.mlp.ln1.bias[0])


class Peek(pl.Callback):
    def on_train_end(self, trainer, module):
        Peek.seen = len(module.loop.live) * float(trainer.callback_metrics["bias"])  # a pack's gets the mean
        if isinstance(trainer.logger, TensorBoardLogger):
            trainer.logger.experiment.add_scalar("by_hand", 5, 1)


def test_an_agents_log_is_its_own_members_and_reaches_the_tracker(tmp_path):
    train(tmp_path, *DQN, agent(Weighing), *own(Peek), "n_seeds=2", "logger=tensorboard")
    last = []
    for run in (tmp_path / "seed-1", tmp_path / "seed-0"):
        last.append(border_hydra.load_policy(run, "last", trust=True).agent.qnet.mlp.ln1.bias[0].item())
        assert [opt for opt, _ in series(run, "bias")] == [15, 30, 40] and series(run, "bias")[-1][1] == last[
            -1
        ]
        events = EventAccumulator(str(run / "tensorboard")).Reload()
        assert [(event.step, event.value) for event in events.Scalars("bias")] == series(run, "bias")
    assert last[0] != last[1] and Peek.seen == pytest.approx(sum(last))
    assert events.Scalars("by_hand")[0].value == 5


def test_the_rate_is_recorded_by_default(tmp_path):
    cosine = ("optimizer.schedule=cosine", "optimizer.schedule_opts=48", "optimizer.final_lr_scale=0.5")
    train(tmp_path, *SAC, *cosine, "optimizer.lr=0.1", "critic.opt_config.lr=0.2")
    for name, lr in (("lr/actor", 0.1), ("lr/critic", 0.2)):
        found = series(tmp_path, name)
        assert_follows(
            found, (12, 24, 36, 40), lambda opt, lr=lr: lr * (3 + math.cos(math.pi * opt / 48)) / 4
        )
    assert {rate for _, rate in series(tmp_path, "lr/actor_1")} == {0.1}  # the entropy coefficient's


@pytest.mark.parametrize(("interval", "opts"), [("step", range(3, 40, 4)), ("epoch", (0, 15, 30))])
def test_the_monitored_rate_is_the_schedules(interval, opts, tmp_path):
    given = (*DQN, *LINEAR, *stock("LearningRateMonitor", logging_interval=interval))
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 18)], *given, "lightning.log_every_n_steps=4")
    assert cut == whole
    assert_follows(series(tmp_path / "cut", "lr-Adam"), opts, linear_rate)


def test_each_member_of_a_pack_is_given_its_own_rate(tmp_path):
    given = (
        *DQN,
        *LINEAR,
        *stock("LearningRateMonitor", logging_interval="step"),
        "lightning.log_every_n_steps=4",
    )
    run_pack(
        [Job(compose(overrides(*given, f"optimizer.lr={lr}")), tmp_path / str(lr)) for lr in (0.1, 0.02)]
    )
    for lr in (0.1, 0.02):
        assert_follows(
            series(tmp_path / str(lr), "lr-Adam"), range(3, 40, 4), lambda opt, lr=lr: linear_rate(opt, lr)
        )


class Twice(Dqn):
    def phases(self):
        (phase,) = super().phases()

        def reporting(value):
            return lambda batch, noise: Loss(x := phase.loss(batch, noise).value, {"q": x * 0 + value})

        return [Phase("a", reporting(1), phase.groups), Phase("b", reporting(2), [], every=2)]


def test_two_phases_keep_their_metrics_of_one_name(tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 14)], *DQN, agent(Twice))
    assert cut == whole
    last = rows(tmp_path / "cut", "q/min")[-1]
    assert [last[name] for name in ("a/q/mean", "b/q/mean", "q/min", "q/max")] == [1, 2, 1, 2]


@pytest.mark.parametrize("bar", ["RichProgressBar", "TQDMProgressBar"])
def test_a_progress_bar_shows_the_epoch_and_the_return_in_place_of_ours(bar, tmp_path, monkeypatch, capsys):
    script_returns(monkeypatch, [1, 2, 3, 4, 5, 6, 7, 321])
    monkeypatch.setenv("COLUMNS", "200")
    assert train(tmp_path, *DQN, *EVERY_FIVE, *stock(bar)).status == "finished"
    shown = "".join(capsys.readouterr())
    assert "Epoch 7" in shown and "5/5" in shown and "opt/s" not in shown
    assert "eval/return: 321" in shown or "eval/return=321" in shown


def test_the_model_summary_counts_the_agents_parameters(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "propagate", True)
    with caplog.at_level("INFO", "pytorch_lightning.callbacks.model_summary"):
        train(tmp_path, *DQN, *stock("ModelSummary"))
    assert "qnet_tgt" in caplog.text and f"{4 * 8 + 8 + 8 * 2 + 2}        Trainable params" in caplog.text


def test_model_checkpoint_keeps_the_best_weights_across_a_resume(tmp_path, monkeypatch):
    script_returns(monkeypatch, [1, 8, 2, 3, 7, 4, 5, 6], [1, 8, 2, 3, 7, 4, 5, 6])
    given = (
        *DQN,
        *EVERY_FIVE,
        "n_seeds=2",
        *stock("ModelCheckpoint", monitor="eval/return", mode="max", save_top_k=2),
    )
    interrupted_and_resumed(tmp_path, [("update", 17)], *given)
    kept = sorted((tmp_path / "cut/lightning/checkpoints").iterdir())
    assert [file.name for file in kept] == ["epoch=1-step=10.ckpt", "epoch=4-step=25.ckpt"]
    saved = torch.load(kept[0])
    for seed, state in ((0, saved["state_dict"]), (1, saved["members"][1])):
        best = border_hydra.load_policy(tmp_path / f"cut/seed-{seed}", trust=True).agent
        torch.testing.assert_close(state, best.state_dict(), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Using ModelCheckpoint with manual optimization")
def test_model_checkpoints_other_triggers(tmp_path):
    train(tmp_path / "a", *DQN, *stock("ModelCheckpoint", every_n_train_steps=16, save_top_k=-1))
    assert sorted(file.stem for file in tmp_path.rglob("*.ckpt")) == ["epoch=1-step=16", "epoch=2-step=32"]
    hourly = "{_target_:datetime.timedelta,hours:1}"
    with pytest.raises(InputError, match="never act with train_time_interval"):
        train(tmp_path / "b", *DQN, *stock("ModelCheckpoint", train_time_interval=hourly))
