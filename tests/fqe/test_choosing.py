"""`border-hydra estimate` and `evaluation.score`, in runs that have no environment."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.errors import InputError
from tests.sweeps.helpers import resume, sweep
from tests.training import tiny

ESTIMATED = ("evaluation.score=eval/estimate", "evaluation.updates=500")
HELD_OUT = ("dataset.holdout=0.2", "evaluation.score=holdout/loss_policy")
BC = ("agent=bc", "optimizer.lr=0.05", "env.max_episode_steps=null")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """One step an episode, and action 1 pays 1. A log takes it with the chance in its name."""
    folder, rng = tmp_path_factory.mktemp("logs"), np.random.default_rng(0)
    for chance in (0.15, 0.85):
        actions = (rng.random(400) < chance).astype(int)
        columns = {"obs": rng.normal(size=(400, 2)), "actions": actions, "rewards": actions}
        np.savez(folder / f"{chance}.npz", **columns, terminals=np.ones(400))
    return folder


def printed(capsys, *words):
    capsys.readouterr()
    assert main([str(word) for word in words]) == 0
    return capsys.readouterr().out


def test_the_command_ranks_runs_in_the_logs_own_rewards(logs, tmp_path, capsys):
    scaled = ("dataset.reward_scale=5", "dataset.normalize_obs=true")
    for chance in (0.15, 0.85):
        tiny.train(tmp_path / str(chance), *BC, *scaled, f"dataset.source={logs}/{chance}.npz")
    words = ("estimate", tmp_path, "--dataset", logs / "0.15.npz", "--updates", 500)
    found = json.loads(printed(capsys, *words, "--json"))
    assert {Path(each["run"]).name: round(each["estimate"], 1) for each in found} == {"0.15": 0, "0.85": 1}
    assert found[1]["data_return"] == pytest.approx(np.load(logs / "0.15.npz")["rewards"].mean(), abs=0.01)
    assert found[1]["difference_low"] < 0.85 < found[1]["difference_high"]
    own, other = (table.splitlines() for table in printed(capsys, *words).split("\n\n")[::2])
    assert "on 80 held-out episodes" in own[0] and own[2].endswith("the logged policy")
    assert "on 400 episodes" in other[0] and other[2].endswith("0.85")


def test_the_episodes_that_a_run_trained_on_are_left_out_of_a_longer_log(logs, tmp_path, capsys):
    tiny.train(tmp_path / "run", *BC, f"dataset.source={logs}/0.85.npz")
    old, new = np.load(logs / "0.85.npz"), np.load(logs / "0.15.npz")
    np.savez(tmp_path / "more.npz", **{key: np.concatenate([new[key][:20], old[key][::-1]]) for key in old})
    table = printed(capsys, "estimate", tmp_path / "run", "--dataset", tmp_path / "more.npz", "--updates", 50)
    assert "on 100 episodes" in table  # the 80 that it held out, and the 20


def test_a_run_is_estimated_only_on_rows_that_it_never_trained_on(logs, tmp_path):
    """Its rewards are coins. The function takes data from memory too."""
    rng = np.random.default_rng(0)
    log = {
        "obs": rng.normal(size=(600, 20)),
        "actions": rng.integers(2, size=600),
        "rewards": rng.integers(2, size=600),
    }
    given = [
        "agent=dqn",
        "network.units=[64]",
        "agent.batch_size=128",
        "optimizer.lr=0.02",
        "trainer.max_opts=400",
    ]
    given = tiny.overrides(*given, "dataset.episode_ends=every_row")
    for name, more in (("held", []), ("all", ["dataset.holdout=0"])):
        border_hydra.train([*given, *more, f"hydra.run.dir={tmp_path / name}"], dataset=log)
    agrees = border_hydra.load_policy(tmp_path / "held").batch(log["obs"]) == log["actions"]
    assert log["rewards"][agrees].mean() > 0.75
    found = border_hydra.estimate(tmp_path, dataset=log).set_index("run")
    held, whole = (found.loc[str(tmp_path / name)] for name in ("held", "all"))
    assert (
        held.ci_low < 0.5 < held.ci_high < 0.75
        and found.loc["the logged policy"].estimate == held.data_return
    )
    assert np.isnan(whole.estimate) and "would flatter" in whole.warnings[0]


def test_a_log_that_has_grown_since_is_refused(logs, tmp_path):
    columns = dict(np.load(logs / "0.85.npz"))
    np.savez(tmp_path / "log.npz", **{name: values[:300] for name, values in columns.items()})
    tiny.train(tmp_path / "run", *BC, f"dataset.source={tmp_path}/log.npz")
    np.savez(tmp_path / "log.npz", **columns)
    with pytest.raises(InputError, match="the rows that it held out are unknown"):
        border_hydra.estimate(tmp_path / "run")


def test_a_run_with_no_estimate_is_never_ranked_first(tmp_path, capsys):
    """Only a twentieth of the log takes action 1, which pays more. Too few of those rows are held out."""
    actions = (np.arange(400) % 20 == 0).astype(int)
    np.savez(tmp_path / "log.npz", obs=np.ones(400), actions=actions, rewards=actions, terminals=np.ones(400))
    given = (*BC, *ESTIMATED, f"dataset.source={tmp_path}/log.npz", "agent.batch_size=64")
    assert tiny.train(tmp_path / "runs/bc", *given).score == pytest.approx(0, abs=0.01)
    bold = tiny.train(tmp_path / "runs/dqn", *given, "agent=dqn")
    assert bold.score is None and "held-out rows take the policy's action" in bold.score_doubts[0]
    groups = json.loads(printed(capsys, "report", tmp_path / "runs", "--json"))
    assert [group["rank"] for group in groups] == [1, None]


def test_an_online_run_needs_a_dataset(tmp_path, capsys):
    tiny.train(tmp_path, *tiny.DQN)
    assert main(["estimate", str(tmp_path)]) == 2
    assert "Name one with --dataset" in capsys.readouterr().err


def test_an_estimate_scores_the_run_and_the_report_says_what_it_is(logs, tmp_path, capsys):
    given = (*BC, *ESTIMATED, f"dataset.source={logs}/0.85.npz", "dataset.reward_shift=-3")
    result = tiny.train(tmp_path / "run", *given)
    assert result.score == tiny.rows(tmp_path / "run", "eval/estimate")[-1]["eval/estimate"]
    assert result.score == pytest.approx(1, abs=0.05)
    text = printed(capsys, "report", tmp_path, "--out", tmp_path / "report")
    assert "final estimated return" in text and "no measured returns" in text
    assert (tmp_path / "report/figures/curves_opt_steps.svg").exists()
    (group,) = json.loads(printed(capsys, "report", tmp_path, "--json"))
    assert (group["metric"], group["iqm"]) == ("eval/estimate", result.score)


@pytest.mark.slow
@pytest.mark.parametrize("score", [ESTIMATED, HELD_OUT], ids=["estimate", "loss"])
def test_a_scored_pack_resumes_exactly(score, logs, tmp_path):
    given = (*BC, *score, f"dataset.source={logs}/0.85.npz", "n_seeds=2")
    cut, whole = tiny.interrupted_and_resumed(tmp_path, [("update", 20)], *given)
    assert cut == whole


def test_the_lowest_held_out_loss_picks_best(logs, tmp_path):
    given = (*BC, *HELD_OUT, f"dataset.source={logs}/0.85.npz", "optimizer.lr=0.3", "trainer.eval_interval=4")
    tiny.train(tmp_path / "whole", *given)
    rows = tiny.rows(tmp_path / "whole", "holdout/loss_policy")
    lowest = min(rows, key=lambda row: row["holdout/loss_policy"])
    assert lowest is not rows[-1]
    tiny.train(tmp_path / "short", *given, f"trainer.max_opts={lowest['opt_steps']}")
    assert tiny.weights(tmp_path / "whole", "best") == tiny.weights(tmp_path / "short", "last")


def test_a_study_and_a_report_put_the_lowest_loss_first(logs, tmp_path, capsys):
    study = ("hydra/sweeper=optuna", "optimizer.lr=tag(log,interval(1e-5,1e-1))", "hydra.sweeper.n_trials=2")
    assert sweep(tmp_path, "agent=bc", *HELD_OUT, f"dataset.source={logs}/0.85.npz", *study) == 0
    assert resume(tmp_path, "hydra.sweeper.n_trials=3") == 0
    losses = [
        tiny.rows(tmp_path / str(job), "holdout/loss_policy")[-1]["holdout/loss_policy"] for job in range(3)
    ]
    assert re.findall(r"Best: job (\d)", capsys.readouterr().out)[-1] == str(np.argmin(losses))
    groups = json.loads(printed(capsys, "report", tmp_path, "--json"))
    assert [group["iqm"] for group in groups] == sorted(losses)
    assert set(groups[0]["beats"].values()) == {1.0}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["evaluation.score=estimate"], "is no evaluation's metric"),
        ([*tiny.DQN, "dataset.source=null", *ESTIMATED], "is measured on a dataset"),
        ([*HELD_OUT, "dataset.holdout=0"], "needs held-out episodes"),
        ([*HELD_OUT, "evaluation.score=holdout/loss"], "Did you mean holdout/loss_policy"),
        (["evaluation.score=eval/is_success"], "is not among this run's scores"),
        (["agent=dqn", *HELD_OUT, "evaluation.score=holdout/tgt_mean"], "is not among this run's scores"),
    ],
)
def test_a_score_that_the_run_cannot_have_is_refused(given, message, logs, tmp_path):
    with pytest.raises(InputError, match=message):
        tiny.train(tmp_path / "run", *BC, f"dataset.source={logs}/0.85.npz", *given)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("score", "other"), [(HELD_OUT, "dataset.holdout=0.5"), (ESTIMATED, "dataset.columns.rewards=terminals")]
)
def test_scores_that_mean_different_things_are_ranked_apart(score, other, logs, tmp_path, capsys):
    given = (*BC, *score, f"dataset.source={logs}/0.85.npz", "dataset.columns.terminals=terminals")
    tiny.train(tmp_path / "one", *given)
    tiny.train(tmp_path / "other", *given, other)
    assert [group["rank"] for group in json.loads(printed(capsys, "report", tmp_path, "--json"))] == [1, 1]


def test_a_critic_that_runs_away_fails_its_run_and_a_missing_value_gets_no_action(tmp_path, caplog):
    rng = np.random.default_rng(0)
    data = {"obs": rng.normal(size=(200, 2)), "actions": rng.integers(2, size=200), "rewards": np.ones(200)}
    np.savez(tmp_path / "log.npz", **data, terminals=np.zeros(200), timeouts=np.arange(200) % 20 == 19)
    given = [
        "agent=cql",
        f"dataset.source={tmp_path}/log.npz",
        "agent.gamma=0.5",
        "env.max_episode_steps=null",
    ]
    given += ["trainer.record_agent_info_interval=1", "critic.tau=1"]
    run = tiny.train(tmp_path / "calm", *given).run_dir
    assert "diverged" not in caplog.text
    wild = tiny.train(tmp_path / "wild", *given, "optimizer.lr=30")
    assert wild.diverged and "The critic has diverged" in wild.error
    with pytest.raises(border_hydra.InputError, match="nan at index 0"):
        border_hydra.load_policy(run)(np.array([np.nan, 0.0]))
