import dataclasses
import random

import numpy as np
import pytest
import torch

from border_hydra.agents.sac import Sac
from border_hydra.config.agents import SacConfig
from border_hydra.config.compose.composer import compose
from border_hydra.errors import InputError
from border_hydra.jobs.train import Job, run_pack
from tests.training.tiny import DQN, SAC, outcome, overrides, rows, summary, train, weights


@pytest.mark.slow
@pytest.mark.parametrize("task", [DQN, SAC], ids=["dqn", "sac"])
def test_a_seed_gives_the_same_weights_whatever_is_evaluated_logged_and_saved(tmp_path, task):
    train(tmp_path / "a", *task)
    torch.manual_seed(1), np.random.seed(1), random.seed(1)
    busy = ("eval", "save", "flush_record", "record_agent_info", "record_compute_cost")
    train(tmp_path / "b", *task, "evaluation.episodes=2", *(f"trainer.{name}_interval=7" for name in busy))
    train(tmp_path / "other", *task, "seed=1")
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "other")


def test_training_leaves_the_global_generators_alone(tmp_path):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    train(tmp_path, *SAC)
    assert states() == before


def pack(folder, *members):
    return run_pack([Job(compose(overrides(*SAC, *own)), folder / str(i)) for i, own in enumerate(members)])


@pytest.mark.slow
def test_changing_one_member_leaves_the_others_the_same_even_if_it_diverges(tmp_path):
    pack(tmp_path / "a", ["seed=0"], ["seed=1"], ["seed=2", "optimizer.lr=1e-2"])
    results = pack(
        tmp_path / "b", ["seed=0"], ["seed=7", "optimizer.lr=1e30"], ["seed=2", "optimizer.lr=1e-2"]
    )
    assert [result.status for result in results] == ["finished", "failed", "finished"]
    for member in "02":
        assert outcome(tmp_path / "a" / member) == outcome(tmp_path / "b" / member)
    failed = summary(tmp_path / "b" / "1")
    assert failed["status"] == "failed"
    assert failed["opt_steps"] < 5


def test_n_seeds_gives_whole_run_folders_that_agree_with_single_runs_to_rounding(tmp_path):
    result = train(tmp_path / "pack", *SAC, "seed=3", "n_seeds=2", "trainer.max_opts=10")
    assert [member.run_dir.name for member in result.members] == ["seed-3", "seed-4"]
    assert result.score == pytest.approx(np.mean([member.score for member in result.members]))
    recorded = summary(tmp_path / "pack" / "seed-4")["pack"]
    assert (recorded["size"], recorded["index"]) == (2, 1)
    train(tmp_path / "alone", *SAC, "seed=4", "trainer.max_opts=10")
    packed = weights(tmp_path / "pack" / "seed-4")
    for name, alone in weights(tmp_path / "alone").items():
        np.testing.assert_allclose(np.frombuffer(packed[name], "f4"), np.frombuffer(alone, "f4"), atol=1e-5)


def test_only_seeds_and_scalars_may_differ_in_a_pack(tmp_path):
    def key(*given):
        return Job(compose(overrides(*SAC, *given)), tmp_path).pack_key

    assert key() == key("seed=5", "optimizer.lr=0.1", "critic.tau=0.5", "agent.gamma=0.9")
    for other in ("optimizer=adam", "agent.batch_size=9", "trainer.max_opts=41", "network.units=[9]"):
        assert key(other) != key()
    with pytest.raises(InputError, match="share a pack"):
        pack(tmp_path, [], ["agent.batch_size=9"])


@dataclasses.dataclass(frozen=True)
class CarelessConfig(SacConfig):
    bonus: float = 0.0


class Careless(Sac):
    config_class = CarelessConfig

    def critic_loss(self, batch, noise):
        loss = super().critic_loss(batch._replace(reward=batch.reward + self.config.bonus), noise)
        return dataclasses.replace(loss, metrics={"bonus": loss.value * 0 + self.config.bonus})


@pytest.mark.slow
@pytest.mark.parametrize("compile", ["false", "true"])
def test_a_users_scalar_that_is_no_buffer_is_each_members_own(tmp_path, compile, caplog):
    own = [
        "agent.kind=null",
        f"agent._target_={__name__}.Careless",
        "trainer.max_opts=6",
        f"compile={compile}",
    ]
    # Six members would be stacked, and their buffers differ too.
    pack(tmp_path, *([*own, f"agent.bonus={n}.0", f"agent.gamma=0.9{n}"] for n in range(6)))
    runs = sorted(file.parent for file in tmp_path.rglob("metrics.jsonl"))
    assert [rows(run, "bonus/mean")[0]["bonus/mean"] for run in runs] == list(range(6))
    assert caplog.text.count("Running eagerly, one member at a time") == 1
