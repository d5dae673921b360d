"""`agent.call_envs`, as a curriculum uses it."""

from typing import ClassVar

import pytest
import pytorch_lightning as pl

from border_hydra.errors import InputError
from tests.envs.levels import EACH_KIND, KINDS, SINGLE
from tests.training.tiny import interrupted_and_resumed, rows, train


class Curriculum(pl.Callback):
    """Raises the level by 100 at the start, by 10 at each epoch's, and by 1 at every fifth opt."""

    def on_train_start(self, trainer, agent):
        agent.call_envs("harder", 100)

    def on_train_epoch_start(self, trainer, agent):
        agent.call_envs("harder", by=10)

    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps % 5 == 0:
            levels = agent.call_envs("harder")
            agent.log_dict({"level": float(min(levels)), "copies": float(len(levels))})


@pytest.mark.parametrize("kind", EACH_KIND)
def test_every_copy_is_called_and_a_resume_is_exact(kind, tmp_path):
    given = ("agent=dqn", *KINDS[kind], "env.n_envs=2", f"+callbacks.own._target_={__name__}.Curriculum")
    stops = [("update", 6), ("update", 21)][kind == "subprocess" :]
    cut, whole = interrupted_and_resumed(tmp_path, stops, *given, "trainer.max_opts=27")
    assert cut == whole
    logged = rows(tmp_path / "cut", "level")
    assert [row["level"] for row in logged] == [112, 113, 114, 125, 126]
    assert {row["copies"] for row in logged} == {2}
    assert max(row["eval/return"] for row in rows(tmp_path / "cut", "eval/return")) <= 4  # still at level 1


class Counted(pl.Callback):
    """Its calls follow from its state, so an epoch's start that a resume repeats would make others."""

    epochs = 0

    def on_fit_start(self, trainer, agent):
        agent.call_envs("harder")
        self.first_levels = agent.call_envs("harder")

    def on_train_epoch_start(self, trainer, agent):
        assert self.first_levels == [3]
        self.epochs += 1
        agent.call_envs("harder", by=self.epochs)
        if self.epochs == 2:
            agent.call_envs("set_level", 50)

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


def test_each_call_is_made_once_in_each_member_whatever_a_resume_repeats(tmp_path):
    given = ("agent=dqn", *SINGLE, f"+callbacks.own._target_={__name__}.Counted", "n_seeds=2")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 6), ("update", 21)], *given)
    assert cut == whole


class Once(pl.Callback):
    action: ClassVar = None

    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 2:
            Once.action(agent)


ONCE = (
    "agent=dqn",
    *SINGLE,
    "env.n_envs=2",
    f"+callbacks.own._target_={__name__}.Once",
    "trainer.max_opts=8",
)


def test_an_agent_calls_its_own_members_copies_alone(tmp_path):
    found = []

    def action(agent):
        first, second = (member.agent for member in agent.loop.members)
        found.extend(
            [second.call_envs("set_level", 7), first.call_envs("harder"), second.call_envs("harder")]
        )

    Once.action = action
    train(tmp_path, *ONCE, "n_seeds=2")
    assert found == [[None, None], [2, 2], [8, 8]]


@pytest.mark.parametrize("vector", ["sync", pytest.param("subprocess", marks=pytest.mark.slow)])
def test_a_bad_call_is_explained_and_the_run_goes_on(vector, tmp_path):
    told = {"hardr": "Did you mean", "level": "not a method", "reset": "would not know"}
    told |= {"secret": "cannot leave its worker"} if vector == "subprocess" else {}

    def action(agent):
        for name in list(told):
            with pytest.raises(InputError, match=told.pop(name)):
                agent.call_envs(name)

    Once.action = action
    assert train(tmp_path, *ONCE, f"env.vector={vector}").status == "finished" and not told


def test_a_name_is_no_secret_though_it_holds_a_value_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MODE", "level")
    Once.action = lambda agent: agent.call_envs("set_level", level=3)
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 4)], *ONCE, "env.kwargs.mode=${oc.env:MODE}")
    assert cut == whole


def test_a_resume_tells_of_a_call_that_it_cannot_repeat(tmp_path):
    Once.action = lambda agent: agent.call_envs("set_level", lambda: 3)
    (cut,), _ = interrupted_and_resumed(tmp_path, [("update", 4)], *ONCE)
    assert "gave set_level arguments that are not plain data" in str(cut["summary"]["inexact_resumes"])
