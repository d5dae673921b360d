"""Lengths that follow the budget."""

import shutil

import pytest

from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.compose.folders import group_options
from border_hydra.config.parts import OptimizerConfig, parts_of
from border_hydra.config.resolve import resolve
from border_hydra.jobs.train import resume_run
from tests.training.tiny import DQN, SAC, interrupted_and_resumed, overrides, rows, summary, train, weights

TO_ZERO = ("optimizer.schedule=linear", "optimizer.final_lr_scale=0", "trainer.flush_record_interval=1")


@pytest.mark.parametrize(
    ("env_steps", "warmup", "exploring", "opts"),
    [(5_000, 354, 1_000, 2_324), (250_000, 2_500, 50_000, 123_751), (50_000_000, 10_000, 10**6, 24_995_001)],
)
def test_warmup_exploration_rate_and_beta_follow_it(env_steps, warmup, exploring, opts):
    config = resolve(compose(["agent=dqn", "buffer=prioritized", f"trainer.max_env_steps={env_steps}"]))
    assert (config.trainer.warmup_period, config.agent.explorer.final_step) == (warmup, exploring)
    assert config.agent.model_config.opt_config.schedule_opts == opts
    assert config.buffer.per_config.n_opts_final == opts


@pytest.mark.slow
def test_no_preset_has_a_schedule_of_its_own_length():
    for name in group_options()["experiment"]:
        given = compose([f"experiment={name}", "trainer.max_opts=7654321"])
        for optimizer in parts_of(resolve(given, training=False).agent, OptimizerConfig):
            assert optimizer.schedule == "constant" or optimizer.schedule_opts == 7654321, name


def rates(run):
    return {row["opt_steps"]: row["lr/critic"] for row in rows(run, "lr/critic")}


def test_a_larger_budget_stretches_the_schedule_and_keeps_the_warmup(tmp_path):
    train(tmp_path, *SAC, *TO_ZERO, "trainer.max_opts=4", "trainer.warmup_period=null")
    assert [rates(tmp_path)[opt] for opt in (1, 3)] == pytest.approx([0.75e-3, 0.25e-3])
    for budget in (16, 25):
        before = weights(tmp_path)
        resume_run(tmp_path, [f"trainer.max_opts={budget}"])
        assert rates(tmp_path)[budget - 1] == pytest.approx(1e-3 / budget)
        assert summary(tmp_path)["env_steps"] == 9 + budget  # after a warm-up of 5·√4
        assert weights(tmp_path) != before


def test_past_a_schedule_that_ends_at_zero_it_still_learns(tmp_path):
    train(tmp_path, *DQN, *TO_ZERO, "trainer.max_opts=4", "optimizer.schedule_opts=4")
    before = weights(tmp_path)
    resume_run(tmp_path, ["trainer.max_opts=6"])
    assert rates(tmp_path)[5] == pytest.approx(1e-5) and weights(tmp_path) != before
    resume_run(tmp_path, ["trainer.max_opts=16", "optimizer.schedule_opts=null"])
    assert rates(tmp_path)[12] == pytest.approx(0.25e-3)


@pytest.mark.slow
def test_an_extended_sweeps_jobs_keep_one_warmup_whether_they_had_begun_or_not(tmp_path):
    given = overrides(*SAC, "trainer.max_opts=4", "trainer.warmup_period=null")
    assert main(["-m", *given, "seed=0,1", f"hydra.sweep.dir={tmp_path}"]) == 0
    shutil.rmtree(tmp_path / "1")
    assert main(["resume", str(tmp_path), "trainer.max_opts=16"]) == 0
    assert [summary(tmp_path / job)["env_steps"] for job in "01"] == [25, 25]


def test_schedules_that_follow_it_resume_bit_for_bit(tmp_path):
    keys = ("trainer.warmup_period", "agent.explorer.final_step", "buffer.per_config.n_opts_final")
    given = (*DQN, "buffer=prioritized", "optimizer.schedule=linear", *(f"{key}=null" for key in keys))
    cut, whole = interrupted_and_resumed(tmp_path, [("env step", 5), ("update", 17)], *given)
    assert cut == whole


def test_explicit_schedules_extend_bit_for_bit(tmp_path):
    explicit = (*DQN, "buffer=prioritized", "buffer.per_config.n_opts_final=30", "optimizer.schedule_opts=30")
    explicit += ("agent.explorer.final_step=30", "optimizer.schedule=linear")
    train(tmp_path / "whole", *explicit)
    train(tmp_path / "extended", *explicit, "trainer.max_opts=15")
    resume_run(tmp_path / "extended", ["trainer.max_opts=40"])
    assert weights(tmp_path / "extended") == weights(tmp_path / "whole")
