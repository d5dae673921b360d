"""The scoring behind docs/results.md."""

import json
import shutil

import gymnasium as gym
import pytest

import border_hydra
from benchmarks.results import goals, protocol, runs
from benchmarks.results.summary import Estimate
from border_hydra.commands.main import main
from tests.envs.goal_tasks import BITS, Bits
from tests.training import tiny


def test_the_mean_return_is_that_of_episodes_played_one_by_one():
    lengths = []
    for seed in range(5, 9):
        env = gym.make("CartPole-v1")
        obs, over, length = env.reset(seed=seed)[0], False, 0
        while not over:
            obs, _, over, _, _ = env.step(int(obs[2] > 0))
            length += 1
        lengths.append(length)
    assert len(set(lengths)) > 1
    mean = protocol.mean_return(lambda: gym.make("CartPole-v1"), lambda o: (o[:, 2] > 0) * 1, range(5, 9))
    assert mean == sum(lengths) / 4


def test_no_two_seeds_share_an_episode_with_each_other_or_with_training():
    episodes = [*protocol.WATCHED_EPISODES, *(e for seed in range(10) for e in protocol.final_episodes(seed))]
    assert len(set(episodes)) == 10 + 10 * 100


def test_a_stopped_table_goes_on_and_scores_as_the_eval_command_does(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(protocol, "FINAL_EPISODES", 3)
    given = tiny.overrides(*tiny.SAC, tiny.INTERRUPT)
    tiny.Interrupt.at = ("update", 17)
    with pytest.raises(SystemExit, match="143"):
        runs.train_and_score(tmp_path, given, 2)
    scores = runs.train_and_score(tmp_path, given, 2)
    assert tiny.summary(tmp_path / "seed-1")["opt_steps"] == 40

    capsys.readouterr()
    options = ["--weights", "last", "--episodes", "3", "--seed", "2001000", "--json", "--trust"]
    assert main(["eval", str(tmp_path / "seed-1"), *options]) == 0
    assert scores[1] == pytest.approx(json.loads(capsys.readouterr().out)["return_mean"], rel=1e-5)


def test_a_goal_tasks_score_is_the_share_of_its_episodes_that_succeed(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "FINAL_EPISODES", 16)
    given = tiny.overrides("agent=dqn", f"env.id={BITS}", "env.kwargs.n=2", "trainer.max_opts=2")
    monkeypatch.setattr(goals, "train", lambda folder, own: runs.train(folder, [*given, *own[1:]]))
    monkeypatch.setitem(goals.SEEDS_AND_MARKS, "bits", (2, 1.5))
    *_, with_her, without = goals.page(tmp_path, ["bits"]).splitlines()

    policy = border_hydra.load_policy(tmp_path / "goals/bits-her/seed-1", "last", trust=True)
    env, successes = Bits(2), 0
    for seed in range(2_001_000, 2_001_016):
        obs, terminated, truncated = env.reset(seed=seed)[0], False, False
        while not (terminated or truncated):
            obs, _, terminated, truncated, _ = env.step(policy(obs))
        successes += terminated
    assert successes and with_her.endswith(f", {successes / 16:.2f} |") and "**missed**" in with_her
    assert "`uniform`" in without and "missed" not in without


def test_runs_made_with_other_settings_are_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "FINAL_EPISODES", 1)
    folder, changed = tmp_path / "row", tiny.overrides(*tiny.SAC, "optimizer.lr=0.5")
    scores = runs.train_and_score(folder, tiny.overrides(*tiny.SAC), 2)
    with pytest.raises(SystemExit, match="other settings"):
        runs.train_and_score(folder, changed, 2)
    assert runs.train_and_score(folder, tiny.overrides(*tiny.SAC), 2) == scores
    (tmp_path / "row.settings.json").unlink()
    with pytest.raises(SystemExit, match="unknown"):
        runs.train_and_score(folder, changed, 2)
    shutil.rmtree(folder)
    assert runs.train_and_score(folder, changed, 2) != scores


def test_an_interval_is_below_another_only_if_all_of_it_is():
    low, middle, high = Estimate.of([1, 2, 3]), Estimate.of([5, 6, 7]), Estimate.of([6, 7, 8])  # ± 2.48
    assert (low.beside(high), low.beside(middle), high.beside(low)) == ("below", "overlaps", "above")
