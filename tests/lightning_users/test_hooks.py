"""An agent's own hooks, hooks on gradients, optimizers of other classes, schedulers and `lightning.*`."""

from collections import deque
from typing import ClassVar

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import WeightAveraging
from torch.optim.lr_scheduler import MultiStepLR, OneCycleLR, ReduceLROnPlateau, StepLR

import border_hydra
from border_hydra.agents.dqn import Dqn
from border_hydra.config.compose.composer import compose
from border_hydra.errors import InputError
from border_hydra.jobs.train import Job, resume_run, run_pack
from tests.lightning_users.helpers import EVERY_FIVE, agent, fit, own, script_returns
from tests.training.tiny import (
    DQN,
    SAC,
    interrupted_and_resumed,
    outcome,
    overrides,
    rows,
    summary,
    train,
    weights,
)

TARGETS = ("agent.soft_update_interval=4", "agent.tau=0.5")


class Forgetful(Dqn):
    def on_train_batch_end(self, *_):
        pass


def test_a_hook_without_super_loses_neither_counting_nor_the_soft_update(tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 9)], *DQN, *TARGETS, agent(Forgetful))
    train(tmp_path / "plain", *DQN, *TARGETS)
    assert cut == whole == [outcome(tmp_path / "plain")]


class Idle(Dqn):
    def training_step(self, batch, batch_idx):
        pass


class Skipping(Dqn):
    def on_train_batch_start(self, batch, batch_idx):
        return -1


@pytest.mark.parametrize("cls", [Idle, Skipping])
def test_an_update_that_the_agent_leaves_out_is_counted_and_named(cls, tmp_path, caplog):
    assert train(tmp_path / "idle", *DQN, agent(cls)).opt_steps == 40
    assert caplog.text.count("ran none of") == 1
    train(tmp_path / "still", *DQN, "optimizer.lr=0")
    assert weights(tmp_path / "idle") == weights(tmp_path / "still")


class Shrinking(Dqn):
    """Changes its weights after the soft update, and notes the counter on both sides of it."""

    def on_train_batch_end(self, *args):
        before = self.loop.opt_steps
        super().on_train_batch_end(*args)
        self.log("counted", self.loop.opt_steps - before)
        for parameter in self.qnet.parameters():
            parameter.data *= 0.99
        self.optimizers().param_groups[0]["lr"] *= 0.9


def test_every_member_runs_its_own_hook_and_a_checkpoint_follows_it(tmp_path):
    given = (*DQN, *TARGETS, agent(Shrinking))
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 9)], *given, "n_seeds=3")
    assert cut == whole
    for seed in range(3):
        train(tmp_path / str(seed), *given, f"seed={seed}")
        assert weights(tmp_path / str(seed)) == whole[seed]["last"]
        assert {row["counted"] for row in rows(tmp_path / f"cut/seed-{seed}", "counted")} == {1}


class Norms(pl.Callback):
    def on_before_backward(self, trainer, module, loss):
        self.loss = loss
        parameters = [p for p in module.parameters() if p.requires_grad]
        self.expected = torch.autograd.grad(loss, parameters, retain_graph=True)

    def on_after_backward(self, trainer, module):
        torch.testing.assert_close([p.grad for p in module.qnet.parameters()], list(self.expected))

    def on_before_optimizer_step(self, trainer, module, optimizer):
        module.log("norm", torch.cat([p.grad.flatten() for p in optimizer.param_groups[0]["params"]]).norm())


def test_hooks_see_each_members_gradients_and_change_nothing(tmp_path, caplog):
    given = (*DQN, "n_seeds=2", "optimizer.max_grad_norm=0.1")
    train(tmp_path / "watched", *given, *own(Norms), "compile=true")
    assert caplog.text.count("Running eagerly, one member at a time, as Norms.on_before_backward") == 1
    train(tmp_path / "plain", *given)
    runs = [tmp_path / f"watched/seed-{seed}" for seed in (0, 1)]
    assert [weights(run) for run in runs] == [weights(tmp_path / "plain" / run.name) for run in runs]
    assert len({rows(run, "norm")[0]["norm"] for run in runs}) == 2


class Frozen(Dqn):
    def on_before_optimizer_step(self, optimizer):
        for parameter in self.qnet.parameters():
            parameter.grad.zero_()


def test_the_step_takes_the_gradients_that_a_hook_left(tmp_path):
    train(tmp_path / "frozen", *DQN, "optimizer=adam", agent(Frozen))
    train(tmp_path / "still", *DQN, "optimizer=adam", "optimizer.lr=0")
    assert weights(tmp_path / "frozen") == weights(tmp_path / "still")


class Validating(pl.Callback):
    def on_validation_end(self, *_):
        raise AssertionError


class Stepping(Dqn):
    def optimizer_step(self, *_):
        raise AssertionError


def test_a_hook_that_is_never_called_is_refused(tmp_path):
    for given, name in (
        ([agent(Stepping)], "Stepping.optimizer_step"),
        (own(Validating), "Validating.on_validation_end"),
    ):
        with pytest.raises(InputError, match=f"does not call {name}"):
            train(tmp_path, *DQN, *given)


class ByUpdate(Dqn):
    def configure_optimizers(self):
        (optimizer,) = super().configure_optimizers()
        return [optimizer], [{"scheduler": MultiStepLR(optimizer, [10, 30], 0.5), "interval": "step"}]


class ByEpoch(Dqn):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.qnet.parameters(), 0.08, momentum=0.5)
        return {"optimizer": optimizer, "lr_scheduler": StepLR(optimizer, 3, 0.5)}


class ByHand(ByEpoch):
    def on_train_epoch_end(self):
        self.lr_schedulers().step()


class ByPlateau(Dqn):
    def configure_optimizers(self):
        (optimizer,) = super().configure_optimizers()
        scheduler = ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "eval/return"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "rates"),
    [
        (ByUpdate, [[0.04, 0.04, 0.02, 0.02]] * 2),
        (ByEpoch, [[0.08, 0.04, 0.02, 0.02]] * 2),
        (ByHand, [[0.08, 0.04, 0.02, 0.02]] * 2),
        (ByPlateau, [[0.08] * 4, [0.08, 0.04, 0.01, 0.01]]),
    ],
)
def test_a_returned_scheduler_sets_each_members_rate(cls, rates, tmp_path, monkeypatch):
    script_returns(monkeypatch, range(8), [1] * 8)
    given = (*DQN, *EVERY_FIVE, agent(cls), "optimizer.lr=0.08", "n_seeds=2")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 15), ("update", 22)], *given)
    assert cut == whole
    for seed, expected in enumerate(rates):  # at opts 12, 24, 36 and 40
        found = [row["lr/critic"] for row in rows(tmp_path / f"cut/seed-{seed}", "lr/critic")]
        assert found == pytest.approx(expected)


FIRST_ORDER = "ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax NAdam RAdam RMSprop Rprop SGD"


@pytest.mark.slow
@pytest.mark.parametrize("name", FIRST_ORDER.split())
def test_any_first_order_optimizer_resumes_exactly(name, tmp_path, caplog):
    given = (*SAC, f"optimizer._target_=torch.optim.{name}", "optimizer.warmup_opts=8", "trainer.max_opts=12")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 6)], *given)
    assert cut == whole and f"as the optimizer {name} takes its own steps" in caplog.text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("optimizer._target_=torch.optim.LBFGS", "closure"),
        ("optimizer._target_=torch.optim.SparseAdam", "dense gradients"),
        ("optimizer={_target_:torch.optim.SGD,kwargs:{momentun:0.9}}", "momentun"),
        ("optimizer._target_=torch.nn.Linear", "not a torch.optim.Optimizer"),
        ("lightning.max_tim=5", "Did you mean max_time"),
        ("lightning.max_time=soon", "DD:HH:MM:SS"),
        ("lightning.precision=16-mixed", "float32"),
        ("lightning.gradient_clip_val=1", "optimizer.max_grad_norm"),
        ("lightning.accumulate_grad_batches=4", "agent.batch_size"),
        ("lightning.devices=2", "one device"),
        ("lightning.val_check_interval=1", "trainer.eval_interval"),
        ("lightning.max_steps=0", "ran no batch"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", *DQN, given)
    assert not (tmp_path / "run").exists()


def test_the_profiler_sees_the_updates(tmp_path):
    profiler = f"{{_target_:pytorch_lightning.profilers.SimpleProfiler,dirpath:'{tmp_path}',filename:times}}"
    train(tmp_path / "run", *DQN, f"lightning.profiler={profiler}")
    line = next(
        line for line in (tmp_path / "fit-times.txt").read_text().splitlines() if "training_step" in line
    )
    assert line.split("|")[3].strip() == "40"


class Poisoned(Dqn):
    def critic_loss(self, batch, noise):
        loss = super().critic_loss(batch, noise)
        loss.value = (0 * loss.value).sqrt()
        return loss


def test_detect_anomaly_names_the_operation(tmp_path):
    train(tmp_path, *DQN, agent(Poisoned), "lightning.detect_anomaly=true", "compile=true")
    assert "MulBackward0" in summary(tmp_path)["error"] and not summary(tmp_path)["compiled"]


class Annealing(Dqn):
    """Its reward bonus is a plain attribute, which a hook sets from the config."""

    bonus = 0.0

    def on_train_start(self):
        self.bonus = self.config.tau

    def critic_loss(self, batch, noise):
        loss = super().critic_loss(batch, noise)
        loss.metrics["bonus"] = loss.value * 0 + self.bonus
        return loss


@pytest.mark.parametrize(
    ("taus", "compile"), [((0.25, 0.5), "false"), ((0.5,), "true")], ids=["stacked", "traced"]
)
@pytest.mark.usefixtures("stacking", "graphs")
def test_a_plain_value_that_a_hook_sets_is_each_members_own(taus, compile, tmp_path):
    given = (*DQN, agent(Annealing), f"compile={compile}")
    run_pack([Job(compose(overrides(*given, f"agent.tau={tau}")), tmp_path / str(tau)) for tau in taus])
    for tau in taus:
        assert {row["bonus/mean"] for row in rows(tmp_path / str(tau), "bonus/mean")} == {tau}


class Bonus(Dqn):
    """It reports a value that rises by 1 with each update, in one of the ways that people anneal."""

    way, number = "", 0.0
    elsewhere: ClassVar = [0.0]

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.scalar("held", 0)

    def critic_loss(self, batch, noise):
        loss = super().critic_loss(batch, noise)
        ways = {"counter": lambda: self.global_step, "attribute": lambda: self.number}
        ways |= {"buffer": lambda: self.held, "elsewhere": lambda: self.elsewhere[0]}
        loss.metrics["bonus"] = loss.value * 0 + ways[self.way]()
        return loss


class Raising(pl.Callback):
    def on_opt_end(self, trainer, module):
        module.number, module.held = module.number + 1, module.held + 1
        module.elsewhere[0] += 1


@pytest.mark.parametrize("way", ["counter", "attribute", "buffer", "elsewhere"])
def test_a_compiled_run_follows_a_value_that_is_annealed(way, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Bonus, "way", way)
    monkeypatch.setattr(Bonus, "elsewhere", [0.0])
    every = ("trainer.record_agent_info_interval=1", "trainer.flush_record_interval=1", "trainer.max_opts=70")
    train(tmp_path, *DQN, agent(Bonus), f"+callbacks.up._target_={__name__}.Raising", "compile=true", *every)
    assert [row["bonus/mean"] for row in rows(tmp_path, "bonus/mean")] == list(range(70))
    assert summary(tmp_path)["compiled"] == (way == "buffer") == ("Running eagerly" not in caplog.text)


class Halving(pl.Callback):
    epochs = 0

    def on_train_epoch_start(self, trainer, module):
        self.epochs += 1
        trainer.optimizers[0].param_groups[0]["lr"] /= 1 + self.epochs
        module.gamma.mul_(0.9)

    def on_train_batch_end(self, trainer, module, *_):
        module.log("step", trainer.global_step, on_step=False, on_epoch=True)

    def on_train_epoch_end(self, trainer, module):
        module.log("seen", trainer.callback_metrics["step"])

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


def test_what_a_callback_does_once_an_epoch_is_done_once_across_a_resume(tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 15), ("update", 22)], *DQN, *own(Halving))
    assert cut == whole
    assert [row["seen"] for row in rows(tmp_path / "cut", "seen")] == [8, 23, 35.5]
    assert rows(tmp_path / "cut", "lr/critic")[-1]["lr/critic"] == pytest.approx(1e-3 / 24)


class ByOwnLog(Dqn):
    def on_train_epoch_end(self):
        self.log("level", self.current_epoch * (1 - 3 * (self is self.loop.members[1].agent)))

    def configure_optimizers(self):
        (optimizer,) = super().configure_optimizers()
        scheduler = ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "level"}}


def test_a_plateau_is_the_members_own(tmp_path):
    train(tmp_path, *DQN, agent(ByOwnLog), "n_seeds=2")  # the first rises, and the second and the mean fall
    assert [rows(tmp_path / f"seed-{n}", "lr/critic")[-1]["lr/critic"] for n in (0, 1)] == [1e-3, 2.5e-4]


def test_averaged_weights_are_the_runs_result(tmp_path):
    run, _ = fit(tmp_path / "run", *DQN, callbacks=[WeightAveraging()])
    last = border_hydra.load_policy(tmp_path / "run", "last").agent
    torch.testing.assert_close(last.state_dict(), run.module.state_dict(), rtol=0, atol=0)
    train(tmp_path / "plain", *DQN)
    assert weights(tmp_path / "run") != weights(tmp_path / "plain")


class OneCycle(Dqn):
    def configure_optimizers(self):
        (optimizer,) = super().configure_optimizers()
        self.estimate = self.trainer.estimated_stepping_batches
        cycle = OneCycleLR(optimizer, 0.01, total_steps=self.estimate, cycle_momentum=False)
        return [optimizer], [{"scheduler": cycle, "interval": "step"}]


@pytest.mark.parametrize(
    ("flags", "updates"),
    [({}, 40), ({"max_steps": 500}, 40), ({"max_steps": 30}, 30), ({"max_epochs": 2}, 10)],
)
def test_the_estimated_number_of_batches_is_the_number_that_run(flags, updates, tmp_path):
    run, trainer = fit(tmp_path / "run", *DQN, *EVERY_FIVE, agent(OneCycle), **flags)
    assert run.module.estimate == trainer.global_step == updates


class Freezing(pl.Callback):
    def on_train_epoch_start(self, trainer, module):
        module.qnet.requires_grad_(trainer.current_epoch == 0)


def test_freezing_in_training_stops_the_run(tmp_path):
    assert "was frozen or unfrozen" in train(tmp_path, *DQN, *EVERY_FIVE, *own(Freezing), "n_seeds=2").error


class LogsInLoss(Dqn):
    def critic_loss(self, batch, noise):
        loss = super().critic_loss(batch, noise)
        self.log("own", loss.value)
        return loss


@pytest.mark.parametrize("how", ["n_seeds=2", "compile=true"])
def test_a_loss_that_logs_runs_eagerly_and_says_why(how, tmp_path, caplog):
    train(tmp_path / "alone", *DQN, agent(LogsInLoss))
    train(tmp_path / "run", *DQN, agent(LogsInLoss), how)
    assert "the agent calls self.log" in caplog.text
    (first, *_) = sorted(file.parent for file in (tmp_path / "run").rglob("metrics.jsonl"))
    assert [row["own"] for row in rows(first, "own")] == [
        row["own"] for row in rows(tmp_path / "alone", "own")
    ]


class Hoarding(pl.Callback):
    def on_opt_end(self, trainer, module):
        if trainer.logger is not None:
            trainer.logger.experiment.add_scalar("with no tracker", 1)

    def state_dict(self):
        return {"latest": deque()}


def test_a_callbacks_state_that_cannot_be_saved_costs_exactness_alone(tmp_path):
    assert train(tmp_path, *DQN, *own(Hoarding)).status == "finished"
    assert resume_run(tmp_path, ["trainer.max_opts=45"], trust=True).opt_steps == 45
    assert "callbacks.hoarding" in summary(tmp_path)["inexact_resumes"][0]["reason"]
