import json
import sys

import gymnasium
import numpy as np
import pytest

from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.sweeps.multirun import open_sweep
from tests.sweeps.helpers import TINY, fault, resume, statuses, summary, sweep
from tests.training.tiny import write_dataset

RATE = "optimizer.lr=tag(log,interval(1e-5,1e-2))"
STUDY = ["hydra/sweeper=optuna", RATE, "hydra.sweeper.n_startup_trials=2"]


def drawn(folder):
    return [job["params"] for job in json.loads((folder / "sweep.json").read_text())["jobs"]]


@pytest.mark.slow
def test_a_stopped_and_extended_study_draws_what_an_unbroken_one_does(tmp_path, capsys):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    study = [*STUDY, "hydra.sweeper.start={optimizer.lr:1e-5}"]
    assert sweep(whole, *study, "hydra.sweeper.n_trials=4") == 0
    rates = [read_yaml(whole / str(number) / "config.yaml")["optimizer"]["lr"] for number in range(4)]
    assert rates == [params["optimizer.lr"] for params in drawn(whole)]
    assert rates[0] == 1e-5
    assert len(set(rates)) == 4
    scores = [summary(whole / str(number))["eval_return"] for number in range(4)]
    assert f"Best: job {scores.index(max(scores))}, score {max(scores):g}" in capsys.readouterr().out

    assert sweep(cut, *study, "hydra.sweeper.n_trials=3", *fault(tmp_path / "marker", "SIGINT")) == 130
    assert resume(cut, "--trust") == 0
    assert resume(cut, "--trust", "optimizer.lr=1") == 2
    assert resume(cut, "--trust", "hydra.sweeper.n_trials=4") == 0
    assert drawn(cut) == drawn(whole)


def test_a_study_survives_failed_trials_and_scores_over_seeds(tmp_path):
    overrides = ["n_seeds=2", "hydra.sweeper.n_trials=2", *fault(tmp_path / "marker", "raise")]
    folder = tmp_path / "study"
    assert sweep(folder, *STUDY, *overrides) == 0
    failed, finished = (json.loads((folder / f"jobs/{number}.json").read_text()) for number in range(2))
    assert (failed["status"], failed["score"]) == ("failed", None)
    assert finished["score"] == sum(summary(folder / f"1/seed-{seed}")["eval_return"] for seed in (0, 1)) / 2


@pytest.mark.slow
def test_a_trial_whose_values_cannot_go_together_is_refused_and_the_study_goes_on(tmp_path, capsys):
    space = ["optimizer=adamw,adam", "trainer.max_opts=2", "hydra/sweeper=optuna"]
    bounds = ["actor.min_log_std=choice(-5,1)", "actor.max_log_std=choice(2,0)"]
    start = "hydra.sweeper.start={actor.min_log_std:1,actor.max_log_std:0}"
    sac = ["agent=sac", "env.id=Pendulum-v1", "hydra.sweeper.n_trials=3"]
    assert sweep(tmp_path, *space, *bounds, start, *sac) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[1] == "refused"
    assert "finished" in statuses(tmp_path, 3)
    assert resume(tmp_path) == 0


def test_a_mistake_outside_the_space_ends_the_study_early(tmp_path):
    assert sweep(tmp_path, *STUDY, "env.id=Nope-v0") == 2
    assert len(drawn(tmp_path)) == 3


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["hydra/sweeper=optuna"], "nothing to search"),
        (["hydra/sweeper=optuna", "agent.tau=interval(0.5,2.0)"], "agent.tau=2"),
        (["hydra/sweeper=optuna", "optimizer.lr=tag(log,interval(0,1))"], "cannot be searched"),
        ([*STUDY, "hydra.sweeper.start={optimizer.lr:1}"], "outside"),
        ([*STUDY, "hydra.sweeper.start={seed:1}"], "only optimizer.lr"),
        ([*STUDY, "hydra.sweeper.n_trials=0"], "hydra.sweeper.n_trials=0"),
        ([*STUDY, "evaluation.episodes=0"], "no score"),
        (["+search=sac"], "agent.gamma"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(overrides, words, tmp_path, capsys):
    assert sweep(tmp_path / "study", *overrides) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_without_optuna_the_error_gives_the_install_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert sweep(tmp_path, *STUDY) == 2
    assert "pip install '.[optuna]'" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "iqn", "sac", "awac", "iql", "bc"])
def test_each_agents_space_holds_its_own_keys_with_legal_ends(agent):
    from border_hydra.config.compose.composer import apply_overrides
    from border_hydra.config.compose.overrides import parse_override
    from border_hydra.sweeps.study.space import distribution, extremes

    with open_sweep([f"+search={agent}"], []) as opened:
        params = dict(opened.cfg.hydra.sweeper.params)
    raw = compose(
        [f"agent={agent}", *(["dataset.source=data.npz"] if agent in ("awac", "iql", "bc") else [])]
    )
    assert "optimizer.lr" in params
    for key, text in params.items():
        values = extremes(distribution(parse_override(f"{key}={text}")))
        configs = [resolve(apply_overrides(raw, [f"{key}={value}"])) for value in values]
        assert configs[0] != configs[-1]


def test_the_command_line_fixes_a_searched_key(tmp_path):
    assert sweep(tmp_path, "+search=dqn", "hydra.sweeper.n_trials=1") == 0
    assert "agent.batch_size=8" in TINY
    assert set(drawn(tmp_path)[0]) == {
        "optimizer.lr",
        "agent.discount_factor",
        "agent.tau",
        "agent.double_dqn",
    }
    assert read_yaml(tmp_path / "0/config.yaml")["agent"]["batch_size"] == 8


def write_demonstrations(file, episodes=4):
    """CartPole under a linear controller that keeps the pole up, with some random actions for coverage."""
    env, rng, rows = gymnasium.make("CartPole-v1"), np.random.default_rng(0), []
    for seed in range(episodes):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            action = int(obs @ [0.1, 0.5, 3.0, 1.0] > 0)
            after, reward, terminated, truncated, _ = env.step(
                rng.integers(2) if rng.random() < 0.2 else action
            )
            rows.append((obs, action, reward, after, terminated, truncated))
            obs, done = after, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    np.savez(
        file, **{name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    )


@pytest.mark.slow
def test_a_study_from_a_bad_rate_finds_one_that_is_better_on_new_seeds(tmp_path):
    write_demonstrations(tmp_path / "data.npz")
    task = ["agent=bc", "env.id=CartPole-v1", f"dataset.source={tmp_path / 'data.npz'}", "network.units=[16]"]
    budget = ["trainer.max_opts=200", "trainer.eval_interval=null", "evaluation.episodes=3", "n_seeds=2"]
    study = [RATE, "hydra/sweeper=optuna", "hydra.sweeper.start={optimizer.lr:1e-5}"]
    trials = ["hydra.sweeper.n_trials=6", "hydra.sweeper.n_startup_trials=4"]
    plain = ["logger=none", "compile=false", "device=cpu", f"hydra.sweep.dir={tmp_path / 'study'}"]
    assert main(["-m", *task, *budget, *study, *trials, *plain]) == 0
    scores = [json.loads((tmp_path / f"study/jobs/{n}.json").read_text())["score"] for n in range(6)]

    confirmed = {}
    for name, number in (("bad", 0), ("best", scores.index(max(scores)))):
        again = ["seed=1000", "n_seeds=5", f"hydra.run.dir={tmp_path / name}"]
        assert main(["rerun", str(tmp_path / "study" / str(number)), *again]) == 0
        confirmed[name] = [summary(run)["eval_return"] for run in sorted((tmp_path / name).glob("seed-*"))]
    assert min(confirmed["best"]) > max(confirmed["bad"])
    assert sum(confirmed["best"]) > 3 * sum(confirmed["bad"])


def test_new_trials_keep_what_the_study_began_with(tmp_path, caplog):
    folder, file = tmp_path / "study", tmp_path / "conf/experiment/mine.yaml"
    file.parent.mkdir(parents=True)
    text = "# @package _global_\nagent: {tau: 0.25}\nvars: {rate: '${optimizer.lr}'}\n"
    file.write_text(text)
    given = [*STUDY, "experiment=mine", "hydra.sweeper.n_trials=1", f"--config-dir={tmp_path / 'conf'}"]
    assert sweep(folder, *given) == 0
    file.write_text(text.replace("0.25", "0.5") + "env: {kwargs: {sutton_barto_reward: true}}\n")
    assert resume(folder, "--trust", "hydra.sweeper.n_trials=2") == 0
    config = read_yaml(folder / "1/config.yaml")
    assert (config["agent"]["tau"], config["vars"]["rate"]) == (0.25, drawn(folder)[1]["optimizer.lr"])
    assert config["env"]["kwargs"] == {} and "agent.tau" in caplog.text


def test_so_do_those_that_draw_another_option_after_a_default_has_changed(tmp_path):
    folder, data = tmp_path / "study", write_dataset(tmp_path / "data.npz", seed=0)
    given = [*STUDY, "agent=bc", "env.id=Pendulum-v1", f"dataset.source={data}", "optimizer=adam,adamw"]
    assert sweep(folder, *given, "hydra.sweeper.n_trials=1") == 0
    first = read_yaml(folder / "jobs/0.yaml") | {"format_version": 5}  # which held nothing out
    for name in ("episode_ends", "actions", "holdout"):
        del first["dataset"][name]
    (folder / "jobs/0.yaml").write_text(dump_yaml(first))
    assert resume(folder, "--trust", "hydra.sweeper.n_trials=4") == 0
    assert {params["optimizer"] for params in drawn(folder)} == {"adam", "adamw"}
    assert [read_yaml(folder / f"jobs/{job}.yaml")["dataset"]["holdout"] for job in (1, 2, 3)] == [0, 0, 0]
