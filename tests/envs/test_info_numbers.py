"""Numbers from each step's info, as fields of a batch and as sums over an episode."""

from dataclasses import replace

import pytest
import torch

from border_hydra.agents.dqn import Dqn
from border_hydra.agents.ppo import Ppo
from border_hydra.errors import InputError
from tests.envs.levels import EACH_KIND, KINDS, SINGLE
from tests.training.tiny import PPO, UNSCALED, interrupted_and_resumed, rows, summary, train


class Costed:
    """Reports how far a batch's fee is from the number of its step, and counts the episodes' fees."""

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.register_buffer("paid", torch.zeros(()))

    def data_spec(self):
        return replace(super().data_spec(), info={"fee": "cost"})

    def on_episode_end(self, episode):
        self.paid += episode["fee_sum"]

    def checked(self, loss, batch):
        loss.metrics["wrong"] = (batch.weight * (batch.fee - batch.obs[:, 2] - 1).abs()).max()
        loss.metrics["paid"] = self.paid
        return loss


class CostedDqn(Costed, Dqn):
    def critic_loss(self, batch, noise):
        return self.checked(super().critic_loss(batch, noise), batch)


class CostedPpo(Costed, Ppo):
    def loss(self, batch, noise):
        return self.checked(super().loss(batch, noise), batch)


REPLAY = ("agent=dqn", f"agent._target_={__name__}.CostedDqn", "env.n_envs=2", *UNSCALED[:2])
ROLLOUT = ("agent=ppo", *PPO[2:], f"agent._target_={__name__}.CostedPpo", "trainer.max_opts=3", *UNSCALED[:2])


def check(run):
    episodes = rows(run, "episode/return")
    assert episodes and {row["episode/fee_sum"] for row in episodes} == {1 + 2 + 3 + 4}
    assert {row["eval/fee_sum"] for row in rows(run, "eval/return")} == {10}
    assert {row["wrong/max"] for row in rows(run, "wrong/max")} == {0}
    assert 0 < rows(run, "paid/max")[-1]["paid/max"] <= 10 * len(episodes)


@pytest.mark.parametrize("kind", EACH_KIND)
def test_they_reach_replay_the_records_and_the_hook_and_survive_a_resume(kind, tmp_path):
    cut, whole = interrupted_and_resumed(
        tmp_path, [("update", 12)], *REPLAY, *KINDS[kind], "trainer.max_opts=24"
    )
    assert cut == whole
    check(tmp_path / "cut")


@pytest.mark.parametrize("agent", [ROLLOUT, (*REPLAY, "n_seeds=2")], ids=["rollout", "pack"])
def test_they_reach_a_rollout_and_each_member_of_a_pack(agent, tmp_path):
    train(tmp_path, *agent, *SINGLE)
    for run in list(tmp_path.glob("seed-*")) or [tmp_path]:
        check(run)


@pytest.mark.parametrize("kind", ["sync", "next-step", "team"])
@pytest.mark.parametrize(("fault", "told"), [("misnamed", "Did you mean"), ("text", "'high'")])
def test_a_missing_or_wordy_key_is_named(kind, fault, told, tmp_path):
    assert train(tmp_path, *REPLAY, *KINDS[kind], f"env.kwargs.cost={fault}").status == "failed"
    assert "learns from info['cost']" in summary(tmp_path)["error"] and told in summary(tmp_path)["error"]


def test_repeated_actions_would_lose_some_and_are_refused(tmp_path):
    with pytest.raises(InputError, match="only the last repeat's info"):
        train(tmp_path, *REPLAY, *SINGLE, "env.action_repeat=2")


class Forgetful(CostedDqn):
    """Its hook replaces a buffer that the loss reads, and does not write into it."""

    def on_episode_end(self, episode):
        self.paid = self.paid + episode["fee_sum"]


@pytest.mark.slow
def test_a_compiled_loss_sees_what_the_hook_has_set(tmp_path):
    train(tmp_path, *REPLAY, *SINGLE, f"agent._target_={__name__}.Forgetful", "compile=true")
    check(tmp_path)
    assert summary(tmp_path)["compiled"]
