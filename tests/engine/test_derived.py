"""Compiled runs that learn from rollouts: their derived fields, and batches large enough to be tiled."""

import pytest
import torch

import border_hydra
from border_hydra.agents import DataSpec, Derived
from border_hydra.agents.ppo import Ppo
from tests.training.tiny import PPO, interrupted_and_resumed, outcome, summary, train

pytestmark = pytest.mark.slow

SHORT = (*PPO, "trainer.max_opts=3", "trainer.eval_interval=3")
LARGE = (*SHORT, "env.vector=native", "env.n_envs=512", "trainer.opt_interval=33792", "agent.batch_size=8448")


def trained(folder, *given):
    assert train(folder, *given).status == "finished"
    return border_hydra.load_policy(folder, "last", trust=True).agent.state_dict()


def assert_compiled_as_eager(tmp_path, *given):
    ours, eager = (trained(tmp_path / way, *given, f"compile={way}") for way in ("true", "false"))
    torch.testing.assert_close(ours, eager, rtol=1e-3, atol=1e-5)


def test_large_batches_learn_as_they_do_eagerly(tmp_path, caplog):
    assert_compiled_as_eager(tmp_path, *LARGE, "trainer.max_opts=1")
    assert summary(tmp_path / "true")["compiler"] == "native" and "eagerly" not in caplog.text


def test_large_batches_give_the_same_bits_on_two_threads_and_in_a_pack(tmp_path):
    train(tmp_path / "alone", *LARGE, "compile=true", "seed=1")
    train(tmp_path / "pack", *LARGE, "compile=true", "threads=2", "n_seeds=2")
    assert summary(tmp_path / "pack/seed-1")["compiler"] == "native"
    assert outcome(tmp_path / "pack/seed-1")["last"] == outcome(tmp_path / "alone")["last"]


def test_large_batches_resume_exactly_within_an_opt(tmp_path):
    given = (*LARGE, "trainer.opt_interval=1024", "agent.batch_size=512", "compile=true", "threads=2")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 5)], *given)
    assert cut == whole


class Shifting(Ppo):
    """A pure field reads a plain value, which changes after the first opt."""

    shift = 0.0

    def old_value(self, rows):
        return super().old_value(rows) + self.shift * rows.obs[:, 0]

    def on_train_batch_start(self, *_):
        self.shift = float(self.loop.opt_steps > 0)


class ReadingValues(Ppo):
    def old_value(self, rows):
        return super().old_value(rows) + 0 * rows.reward[0].item()


class Counting(Ppo):
    """Its count would be frozen if its field, which does not claim to be pure, were compiled."""

    calls = 0

    def data_spec(self):
        spec = super().data_spec()
        derived = {**spec.derived, "old_value": Derived(self.counted, by_row=True)}
        return DataSpec("rollout", derived=derived)

    def counted(self, rows):
        self.calls += 1
        return self.old_value(rows) + self.calls * rows.obs[:, 0]


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        (Shifting, ["Running eagerly, as the agent reads shift"]),
        (ReadingValues, ["Deriving old_log_prob, old_value eagerly"]),
        (Counting, []),
    ],
)
def test_a_field_that_cannot_stay_compiled_is_still_right(agent, said, tmp_path, caplog):
    assert_compiled_as_eager(tmp_path, *SHORT, f"agent._target_={__name__}.{agent.__name__}")
    assert [
        line.partition(", as it")[0].partition(", which")[0] for line in caplog.messages if "eagerly" in line
    ] == said
