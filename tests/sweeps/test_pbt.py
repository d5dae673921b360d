"""Population-based training: its draws, its refusals, and populations that copy, stop and resume."""

import json
import math
import shlex
import sys
from random import Random

import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.population import PbtSettings, Tuned
from tests.sweeps.helpers import USER, all_weights, resume, statuses, summary, sweep

RATE = "optimizer.lr=tag(log,interval(1e-4,1e-1))"
SHORT = ["env.id=Pendulum-v1", "env.max_episode_steps=5", "trainer.eval_interval=4", "trainer.max_opts=16"]
PBT = ["hydra/sweeper=pbt", "hydra.sweeper.population=4", *SHORT]
SAC = [*PBT, "agent=sac", RATE, "agent.gamma=interval(0.9,0.999)", "critic.tau=0.01,0.1,0.5"]
# Its evaluations fall within rollouts.
PPO = [
    *(*PBT[:-2], "agent=ppo", RATE, "agent.gamma=interval(0.9,0.999)", "env.n_envs=2", "agent.n_epochs=1"),
    *("trainer.opt_interval=16", "trainer.warmup_period=0", "trainer.eval_env_interval=40"),
    *("trainer.eval_interval=null", "trainer.max_opts=10"),
]


def rows(run, key):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {record["opt_steps"]: record for record in records if key in record}


def ancestries(folder):
    return [summary(folder / str(number))["pbt"]["ancestry"] for number in range(4)]


@pytest.mark.parametrize(
    ("tuned", "value", "expected"),
    [
        (Tuned("lr", (1e-5, 1e-2), True, True), 1e-3, {8e-4, 1.2e-3}),
        (Tuned("lr", (1e-5, 1e-2), True, True), 9e-3, {7.2e-3, 1e-2}),
        (Tuned("gamma", (0.9, 0.999), True), 0.99, {0.988, 0.992}),
        (Tuned("clip", (0.1, 0.2, 0.3, 0.4)), 0.2, {0.1, 0.3}),
        (Tuned("clip", (0.1, 0.2, 0.3, 0.4)), 0.4, {0.3}),
    ],
)
def test_a_value_moves_by_a_fifth_or_to_a_neighbour(tuned, value, expected):
    settings = PbtSettings(resample=0, space=(tuned,))
    assert {settings.explore({tuned.key: value}, Random(n))[tuned.key] for n in range(30)} == expected


def test_first_values_come_from_the_start_and_a_quarter_of_later_ones_from_the_whole_space():
    whole, part = Tuned("lr", (1e-6, 1.0), True, True), Tuned("lr", (1e-6, 1e-5), True, True)
    settings, rng = PbtSettings(space=(whole,), start=(part,)), Random(0)
    assert max(settings.first_values(rng)["lr"] for _ in range(100)) <= 1e-5
    later = [settings.explore({"lr": 1e-5}, rng)["lr"] for _ in range(4000)]
    assert sum(value > 1e-3 for value in later) / 4000 == pytest.approx(0.25 / 2, abs=0.02)


def test_the_worst_quarter_copies_the_best_quarter_unless_they_tie():
    scores = dict(enumerate([5, math.nan, 9, 3, 1, 8, 4, 6]))
    pairs = {pair for n in range(30) for pair in PbtSettings().exploit(scores, Random(n)).items()}
    assert pairs == {(1, 2), (1, 5), (4, 2), (4, 5)}
    assert PbtSettings().exploit(dict.fromkeys(range(8), 500.0), Random(0)) == {}
    assert PbtSettings(quantile=0).exploit(scores, Random(0)) == {}
    assert PbtSettings(quantile=0.5).exploit({0: 1, 1: 2, 2: 3}, Random(0)) == {0: 2}
    assert PbtSettings().exploit({3: 1}, Random(0)) == {}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["agent.batch_size=8,16"], "agent.batch_size cannot vary within a pack"),
        (["+search=sac", "agent.batch_size=8,16"], "agent.batch_size cannot vary within a pack"),
        (["optimizer=adam,adamw"], "optimizer cannot vary within a pack"),
        (["critic.n_nets=int(interval(2,4))"], "critic.n_nets cannot vary within a pack"),
        (["evaluation.epsilon=0.1,0.2"], "evaluation.epsilon cannot vary within a pack"),
        ([], "nothing to tune"),
        (["agent.gamma=0.9,0.95", "schedules.agent.gamma.to=0.99"], "agent.gamma is set by `schedules`"),
        (["schedules.agent.gamma.to=0.9,0.95"], "schedules.agent.gamma.to is set by `schedules`"),
        ([RATE, "seed=0,1"], "For several populations, give n_seeds"),
        (["agent.gamma=interval(0.9,1.5)"], "agent.gamma"),
        (["optimizer.lr=tag(log,interval(0,1))"], "above 0 on a log scale"),
        ([RATE, "critic.tau=${optimizer.lr}"], "critic.tau refers to optimizer.lr"),
        ([RATE, "evaluation.seed=${seed}"], "these differ in evaluation.seed"),
        ([RATE, "evaluation.episodes=0"], "no score to rank the members by"),
        ([RATE, "hydra.sweeper.interval=4"], "Set trainer.eval_interval=1."),
        ([RATE, "hydra.sweeper.quantile=0.9"], "hydra.sweeper.quantile"),
        ([RATE, "hydra.sweeper.start={optimizer.lr:0.5}"], "Widen the search"),
        ([RATE, "hydra.sweeper.start={agent.gamma:0.9}"], "only optimizer.lr are tuned"),
    ],
)
def test_what_cannot_evolve_is_refused_before_anything_is_written(overrides, message, tmp_path, capsys):
    assert sweep(tmp_path / "sweep", *PBT, "agent=sac", *overrides) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["agent=ppo", "agent.log_std_init=interval(-1,0)"], "it sets the first value of a weight"),
        (
            ["agent=sac", "buffer=prioritized", "buffer.per_config.alpha=0.4,0.6"],
            "neither a setting of an optimizer",
        ),
    ],
)
def test_a_number_that_is_read_only_at_the_start_is_refused(overrides, cause, tmp_path, capsys):
    assert sweep(tmp_path, *PBT, *overrides) == 2
    printed = capsys.readouterr().err
    assert f"{overrides[-1].partition('=')[0]} cannot change during a run" in printed and cause in printed
    assert statuses(tmp_path, 4) == [None] * 4


@pytest.mark.slow
def test_the_worst_goes_on_as_a_copy_of_the_best_and_the_winner_is_reported(tmp_path, capsys):
    look = [f"--config-dir={USER}", "callbacks.look._target_=sweep_probes.Look"]
    decay = ["optimizer.schedule=linear", "optimizer.final_lr_scale=0"]
    assert sweep(tmp_path, *SAC, *look, *decay) == 0
    printed, seen = capsys.readouterr(), sys.modules["sweep_probes"].SEEN
    runs = [tmp_path / str(number) for number in range(4)]
    for opt in (4, 8, 12):
        scores = [rows(run, "eval/return")[opt]["eval/return"] for run in runs]
        worst, best = scores.index(min(scores)), scores.index(max(scores))
        parents = [rows(run, "pbt/optimizer.lr")[opt].get("pbt/parent") for run in runs]
        assert parents == [best if number == worst else None for number in range(4)]
        assert all(seen[opt][worst][part] == seen[opt][best][part] for part in ("weights", "moments"))
        assert seen[opt + 1][worst]["weights"] != seen[opt + 1][best]["weights"]
        for run, later in zip(runs, seen[opt + 2], strict=True):
            values = rows(run, "pbt/optimizer.lr")[opt]
            rate, left = values["pbt/optimizer.lr"], 1 - (opt + 2) / 16
            assert later["rates"] == pytest.approx([rate * left, rate, rate * left])  # α's has no schedule
            assert later["gamma"] == pytest.approx(values["pbt/agent.gamma"])
    assert all(16 not in rows(run, "pbt/optimizer.lr") for run in runs)

    for run, ancestry in zip(runs, ancestries(tmp_path), strict=True):
        policy, last = border_hydra.load_policy(run, "last", trust=True), rows(run, "pbt/agent.gamma")[12]
        assert ancestry[-1]["values"]["agent.gamma"] == last["pbt/agent.gamma"]
        assert policy.agent.gamma.item() == pytest.approx(last["pbt/agent.gamma"])
    winner = max(runs, key=lambda run: summary(run)["eval_return"])
    rate = rows(winner, "pbt/optimizer.lr")[12]["pbt/optimizer.lr"]
    assert f"Winner: job {winner.name}," in printed.out and f"ending with optimizer.lr={rate} " in printed.out
    advice = printed.err.partition("Score it on new ones: border-hydra ")[2].splitlines()[0]
    assert main(shlex.split(advice)) == 0
    capsys.readouterr()
    assert main(["report", str(tmp_path), "--json"]) == 0
    assert [group["runs"] for group in json.loads(capsys.readouterr().out)] == [[str(winner)]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("population", "compile", "resumed"),
    [
        (SAC, "true", ""),
        ([*PPO, "agent.desired_kl=0.01", "agent.max_lr=0.1"], "false", "2"),
        ([*SAC, "network.memory=gru", "network.memory_size=4", "agent.sequence_length=4"], "false", ""),
    ],
    ids=["sweep", "member", "memory"],
)
def test_a_population_stops_and_resumes_exactly(population, compile, resumed, tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    words = [*population, f"compile={compile}"]
    assert sweep(whole, *words) == 0
    stop = ["callbacks.stop._target_=sweep_probes.StopAt", "callbacks.stop.opt=8"]  # a round follows it
    assert sweep(cut, *words, f"--config-dir={USER}", *stop) == 143
    assert statuses(cut, 4) == ["interrupted"] * 4
    assert resume(cut / resumed, "--trust", f"--config-dir={USER}") == 0
    assert all_weights(cut, 4) == all_weights(whole, 4) and ancestries(cut) == ancestries(whole)
    assert max(map(len, ancestries(whole))) > 1 and not summary(cut / "0")["inexact_resumes"]


@pytest.mark.slow
def test_an_extended_population_holds_the_round_that_its_end_left_out(tmp_path):
    words = [*SAC, "optimizer.schedule=constant"]
    assert sweep(tmp_path / "whole", *words) == 0
    assert sweep(tmp_path / "cut", *words, "trainer.max_opts=8") == 0
    assert resume(tmp_path / "cut", "trainer.max_opts=16") == 0
    assert all_weights(tmp_path / "cut", 4) == all_weights(tmp_path / "whole", 4)


@pytest.mark.slow
def test_a_built_in_space_needs_no_other_key_and_each_seed_is_a_population(tmp_path, capsys):
    words = [
        *SHORT,
        "+search=td3",
        "hydra/sweeper=pbt",
        "agent=td3",
        "n_seeds=2",
        "seed=3",
        "logger=none",
    ]
    words += ["network.units=[8]", "device=cpu", "compile=false", "hydra.sweeper.population=2"]
    assert main(["-m", *words, f"hydra.sweep.dir={tmp_path}"]) == 0
    printed = capsys.readouterr()
    assert "agent.batch_size cannot vary within a pack" in printed.err and printed.out.count("Winner:") == 2
    summaries = [summary(tmp_path / str(number)) for number in range(4)]
    assert [(each["seed"], each["pack"]["index"]) for each in summaries] == [(6, 0), (7, 1), (8, 0), (9, 1)]
    assert main(["report", str(tmp_path), "--json"]) == 0
    assert [group["n"] for group in json.loads(capsys.readouterr().out)] == [2]


@pytest.mark.slow
def test_the_others_go_on_when_a_member_diverges(tmp_path, capsys):
    assert sweep(tmp_path, *PBT, "agent=sac", "optimizer.lr=1e-3,1e30", "hydra.sweeper.quantile=0.5") == 0
    assert set(statuses(tmp_path, 4)) == {"finished", "failed"} and "Winner:" in capsys.readouterr().out


@pytest.mark.slow
def test_a_copys_n_step_returns_have_its_discount_and_span_no_reset_of_its_wrappers(tmp_path):
    look = [f"--config-dir={USER}", "callbacks.look._target_=sweep_probes.Look"]
    wrapper = "env.wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation}]"
    given = [wrapper, "env.normalize_obs=false", "buffer.n_step=2", "env.max_episode_steps=50"]
    assert sweep(tmp_path, *SAC, *look, *given) == 0
    copied = ["pbt/parent" in rows(tmp_path / str(n), "pbt/agent.gamma")[4] for n in range(4)]
    seen = sys.modules["sweep_probes"].SEEN[6]
    fewest = min(each["episodes"] for each in seen)
    assert any(copied) and [each["episodes"] - fewest for each in seen] == copied
    assert [each["discount"] for each in seen] == pytest.approx([each["gamma"] for each in seen])
