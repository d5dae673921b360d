"""`evaluation.variants` and `env.train_wrappers`."""

from pathlib import Path

import pytest

import border_hydra
from border_hydra.config.trust import check_trusted
from border_hydra.errors import InputError
from tests.research import test_schedules  # noqa: F401 (registers Steady-v0)
from tests.training import tiny

STEADY = ("env.id=Steady-v0", "trainer.max_opts=30")
HALVED = "{_target_:gymnasium.wrappers.ClipReward,min_reward:0,max_reward:0.5}"
STACKED = "{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:2}"


def test_a_variant_is_scored_beside_the_task_and_changes_no_training(tmp_path):
    short = "evaluation.variants.short.max_episode_steps=7"
    result = tiny.train(tmp_path / "with", *STEADY, short, "evaluation.score=eval/short/return")
    tiny.train(tmp_path / "without", *STEADY)
    last = tiny.rows(tmp_path / "with", "eval/return")[-1]
    assert (last["eval/return"], last["eval/short/return"], result.score) == (25, 7, 7)
    assert tiny.weights(tmp_path / "with") == tiny.weights(tmp_path / "without")


def test_the_report_has_a_finished_runs_variant(tmp_path):
    tiny.train(tmp_path, *STEADY, "evaluation.variants.short.max_episode_steps=7")
    assert border_hydra.load_results(tmp_path).runs["eval/short/return"].tolist() == [7]


def test_a_variant_of_a_batched_environment(tmp_path):
    given = (*tiny.DQN, "env.vector=native", "env.n_envs=2", "trainer.opt_interval=2")
    tiny.train(tmp_path, *given, "evaluation.variants.short.max_episode_steps=3")
    assert tiny.rows(tmp_path, "eval/return")[-1]["eval/short/return"] == 3


def test_train_wrappers_change_what_is_learned_from_but_no_score(tmp_path):
    limit = "{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:5}"
    tiny.train(tmp_path, *STEADY, f"env.train_wrappers=[{HALVED},{limit}]", "agent.record_verbose_level=2")
    assert {row["episode/return"] for row in tiny.rows(tmp_path, "episode/return")} == {5}
    assert tiny.rows(tmp_path, "reward_mean/max")[-1]["reward_mean/max"] == pytest.approx(0.5)
    assert tiny.summary(tmp_path)["eval_return"] == 25


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("evaluation.variants.other.id=Acrobot-v1", "variants.other: the observations become"),
        ("evaluation.variants.other.n_envs=2", "Unknown key evaluation.variants.other.n_envs"),
        ("evaluation.variants.other.kwargs.gravity=2", "variants.other: .*gravity"),
        (f"env.train_wrappers=[{STACKED}]", "train_wrappers: the observations become"),
        ("env.train_wrappers=[{_target_:gymnasium.wrappers.TimeLimit}]", r"env.train_wrappers\[0\]"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        tiny.train(tmp_path / "run", *tiny.DQN, given)
    assert not (tmp_path / "run" / "config.yaml").exists()


@pytest.mark.parametrize(
    "raw",
    [
        {"evaluation": {"variants": {"other": {"id": "theirs:Task-v0"}}}},
        {"evaluation": {"variants": {"other": {"kwargs": {"xml_file": "/some/file.xml"}}}}},
        {"env": {"train_wrappers": [{"_target_": "gymnasium.wrappers.TimeLimit", "name": "/some/file"}]}},
    ],
)
def test_they_need_trust_where_env_would(raw):
    with pytest.raises(InputError, match="If you trust"):
        check_trusted(raw, Path("config.yaml"), trust=False)
