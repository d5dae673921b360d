"""The lean loop against Lightning's own."""

import pytest
import pytorch_lightning as pl

from border_hydra.agents.dqn import Dqn
from border_hydra.training.lightning.internals import BatchLoop
from tests.training.tiny import DQN, outcome, train

SEEN = []


class Witness(pl.Callback):
    def see(self, hook, trainer, *arguments):
        loop = trainer.fit_loop.epoch_loop
        logged = {
            name: float(value) for name, value in trainer.callback_metrics.items() if "time/" not in name
        }
        due = trainer._logger_connector.should_update_logs
        SEEN.append((hook, *arguments, loop.batch_progress.state_dict(), trainer.global_step, due, logged))

    def on_train_batch_start(self, trainer, agent, batch, index):
        self.see("start", trainer, batch, index)

    def on_train_batch_end(self, trainer, agent, outputs, batch, index):
        if index >= 3:
            agent.log("square", float(index**2), on_step=True, on_epoch=True, batch_size=1)
        self.see("end", trainer, outputs, batch, index)

    def on_opt_end(self, trainer, agent):
        agent.log("opts", float(agent.loop.opt_steps))
        self.see("opt", trainer)

    def on_train_end(self, trainer, agent):
        self.see("over", trainer)


def test_a_callback_sees_what_the_stock_loop_shows_it(tmp_path, monkeypatch):
    def watch(name):
        SEEN.clear()
        train(tmp_path / name, *DQN, "agent.n_updates_per_opt=2", f"+callbacks.w._target_={__name__}.Witness")
        return list(SEEN), outcome(tmp_path / name)

    lean = watch("lean")
    monkeypatch.delattr(BatchLoop, "run")
    assert lean == watch("stock")
    assert [event[0] for event in lean[0]] == ["start", "end", "start", "end", "opt"] * 40 + ["over"]
    # The last epoch has the 20 updates after opt 30.
    assert lean[0][-1][-1]["square_epoch"] == pytest.approx(sum(i**2 for i in range(3, 20)) / 17)


def test_an_agent_keeps_its_own_batch_hooks(tmp_path, monkeypatch):
    indices = []
    monkeypatch.setattr(
        Dqn, "on_train_batch_start", lambda self, batch, index: indices.append((batch, index))
    )
    train(tmp_path, *DQN)
    assert indices == [(update, update % 15) for update in range(40)]
