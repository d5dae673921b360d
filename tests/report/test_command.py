import json
import shlex
import subprocess
import sys

import pytest

from border_hydra.commands.report import main
from border_hydra.errors import InputError
from tests.report.made_up import write_group, write_run


@pytest.fixture
def text(tmp_path, capsys):
    def run(*arguments):
        assert main([str(tmp_path), *arguments]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def groups(text):
    return lambda *arguments: json.loads(text("--json", *arguments), parse_constant=pytest.fail)


def test_groups_are_ranked_by_the_iqm_of_final_returns(tmp_path, groups, text):
    write_group(tmp_path / "a", [1, 2, 3, 4, 1000], {"optimizer.lr": 0.001})
    write_group(tmp_path / "b", [10, 11, 12, 13, 14], {"optimizer.lr": 0.01})
    best, other = groups()
    assert [best[key] for key in ("label", "n", "mean", "iqm")] == ["optimizer.lr=0.01", 5, 12, 12]
    assert [other[key] for key in ("label", "n", "mean", "iqm")] == ["optimizer.lr=0.001", 5, 202, 3]
    assert (best["ci_low"], best["ci_high"]) == pytest.approx((12 - 3.928, 12 + 3.928), abs=1e-3)
    assert best["beats"] == {"optimizer.lr=0.001": pytest.approx(0.8)}
    assert "#1 is ahead" in text()
    write_group(tmp_path / "c", [5, 6, 7, 8, 9], {"optimizer.lr": 0.1})
    assert "No clear winner: the interval of #1 overlaps with #2." in text()


def test_the_best_evaluation_seen_does_not_count(tmp_path, groups):
    write_run(tmp_path / "a", 10.0, {"agent.tau": 0.1}, curve=[500, 10], best_eval_return=500)
    write_run(tmp_path / "b", 20.0, {"agent.tau": 0.2}, curve=[5, 20], best_eval_return=20)
    assert [(group["iqm"], group["ci_low"]) for group in groups()] == [(20, None), (10, None)]


@pytest.mark.parametrize(
    ("seeds", "verdict"), [(1, "Too few seeds"), (4, "Too few seeds"), (5, "#1 is ahead")]
)
def test_a_winner_needs_five_seeds(tmp_path, text, seeds, verdict):
    write_group(tmp_path / "a", range(seeds), {"agent.tau": 0.1})
    write_group(tmp_path / "b", range(100, 100 + seeds), {"agent.tau": 0.2})
    assert verdict in text()


def test_where_and_how_a_run_was_recorded_makes_no_new_group(tmp_path, groups):
    write_run(tmp_path / "a", 1.0, {"trainer.max_opts": 1e5, "logger.kind": "none", "device": "cpu"})
    other = {"trainer.max_opts": 100000, "threads": 4, "n_seeds": 2, "checkpoint.keep": 3, "agent.clip": None}
    write_run(tmp_path / "b", 2.0, other, seed=1)
    config = tmp_path / "b" / "config.yaml"
    config.write_bytes(b"\xef\xbb\xbf# mine\r\n" + config.read_bytes().replace(b"\n", b"\r\n"))
    assert [(group["label"], group["n"]) for group in groups()] == [("all runs", 2)]


@pytest.mark.parametrize(
    ("grid", "labels"),
    [
        (
            [{"optimizer.kind": "adam"}, {"optimizer.kind": "adamw", "optimizer.weight_decay": 0.01}],
            ["optimizer=adam", "optimizer=adamw"],
        ),
        (
            [
                {"optimizer.kind": "adam"},
                *({"optimizer.kind": "adamw", "optimizer.decay": d} for d in (0, 1)),
            ],
            ["optimizer=adam", "optimizer=adamw optimizer.decay=0", "optimizer=adamw optimizer.decay=1"],
        ),
        ([{}, {"env.kwargs.g": 3}], ["env.kwargs.g=null", "env.kwargs.g=3"]),
        ([{"network.units": [8]}, {"network.units": [8, 8]}], ["network.units=[8]", "network.units=[8,8]"]),
        ([{"env.kwargs.v": 1}, {"env.kwargs.v": "1"}], ["env.kwargs.v=1", 'env.kwargs.v="1"']),
    ],
)
def test_labels_hold_just_the_keys_that_differ(tmp_path, groups, grid, labels):
    for i, settings in enumerate(grid):
        write_run(tmp_path / str(i), -float(i), {"agent.batch_size": 32, **settings})
    assert [group["label"] for group in groups()] == labels


def test_failed_unfinished_and_unreadable_runs_are_listed(tmp_path, groups, text):
    write_group(tmp_path / "good", [1, 3])
    write_run(tmp_path / "nan", 900.0, seed=2, status="failed", error="loss_critic is NaN\nTraceback")
    write_run(tmp_path / "all-failed", None, {"agent.tau": 1}, status="failed")
    live = write_run(tmp_path / "live", None, seed=3, status="running", curve=[5.0, 8.0])
    with open(live / "metrics.jsonl", "a") as metrics:
        metrics.write('{"opt_steps": 300, "eval/return": 9')
    write_run(tmp_path / "future", 5.0, seed=4, format_version=99)
    (write_run(tmp_path / "damaged", 5.0, seed=5) / "summary.json").write_text('{"status": "fini')
    (write_run(tmp_path / "deep", 5.0, seed=6) / "config.yaml").write_text("[" * 100_000)

    scored, failed = groups()
    assert (scored["n"], scored["mean"], scored["n_failed"]) == (2, 2, 1)
    assert (failed["n"], failed["iqm"], failed["n_failed"]) == (0, None, 1)
    listing = text().partition("Not counted (6):")[2]
    for expected in (
        "loss_critic is NaN",
        "running, latest return 8",
        "format_version 99",
        "damaged/",
        "deep/",
    ):
        assert expected in listing
    assert groups("--unfinished")[0]["mean"] == 4


def test_a_sweep_with_nothing_finished_is_ranked_provisionally(tmp_path, groups, text):
    write_run(tmp_path / "live", None, status="running", curve=[5.0, 8.0])
    assert groups()[0]["iqm"] == 8
    assert "Provisional" in text()


def test_no_run_counts_twice(tmp_path, groups):
    write_group(tmp_path / "a", [1, 2])
    write_run(tmp_path / "rerun", 2.0, seed=1)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    [group] = groups(str(tmp_path / "a"))
    assert group["n"] == 2
    assert [run["path"] for run in group["not_counted"]] == [str(tmp_path / "rerun")]


def test_runs_are_found_below_a_run_and_below_a_config_of_another_kind(tmp_path, groups):
    (tmp_path / "config.yaml").write_text("theme: dark\n")
    first = write_run(tmp_path / "first", 1.0)
    write_run(first / "again", 3.0, seed=1)
    write_run(first / "wandb" / "files", 100.0, seed=2)
    assert [(group["n"], group["mean"]) for group in groups()] == [(2, 2)]


def test_several_tasks_are_pooled_on_one_scale(tmp_path, groups):
    for tau, cartpole, acrobot in [(0.1, [100, 200], [-300, -250]), (0.2, [400, 500], [-150, -100])]:
        write_group(tmp_path / f"c{tau}", cartpole, {"agent.tau": tau})
        write_group(tmp_path / f"a{tau}", acrobot, {"agent.tau": tau, "env.id": "Acrobot-v1"})
    best, other = groups()
    assert (best["label"], best["n"], best["score"]) == ("agent.tau=0.2", 2, "rescaled")
    assert (best["iqm"], other["iqm"]) == (0.875, 0.125)  # on each task: 0, 1/4, 3/4, 1
    assert best["tasks"]["Acrobot-v1"]["returns"] == [-150, -100]
    assert groups("--score", "return")[0]["iqm"] == 150
    assert [(group["label"], group["iqm"]) for group in groups("--per-task")][::2] == [
        ("agent.tau=0.2 env.id=Acrobot-v1", -125),
        ("agent.tau=0.2 env.id=CartPole-v1", 450),
    ]
    with pytest.raises(InputError, match="needs reference scores"):
        groups("--score", "normalized")


def test_reference_scores_are_used_when_every_run_has_them(tmp_path, groups):
    write_run(tmp_path / "a", 3000.0, {"dataset.source": "pen"}, eval_normalized=80.0)
    write_run(tmp_path / "b", 5.0, {"dataset.source": "door"}, eval_normalized=40.0)
    assert [(group["score"], group["mean"]) for group in groups()] == [("normalized", 60)]


def test_groups_on_different_tasks_are_not_ranked_against_each_other(tmp_path, groups):
    write_run(tmp_path / "a", 500.0)
    write_run(tmp_path / "b", -150.0, {"agent.kind": "sac", "env.id": "Pendulum-v1", "critic.n_nets": 2})
    assert [(group["label"], group["rank"], group["beats"]) for group in groups()] == [
        ("agent=dqn env.id=CartPole-v1", 1, {}),
        ("agent=sac env.id=Pendulum-v1", 1, {}),
    ]


def test_the_repeat_command_survives_a_shell(tmp_path, groups):
    folder = tmp_path / "it's $HOME; lr=1"
    for seed in (3, 4, 5, 9):
        write_run(folder / str(seed), float(seed), seed=seed)
    assert [shlex.split(command) for command in groups()[0]["repeat"]] == [
        ["border-hydra", "rerun", str(folder / "3"), "seed=3", "n_seeds=3"],
        ["border-hydra", "rerun", str(folder / "3"), "seed=9", "n_seeds=1"],
    ]


def test_folders_without_runs_are_refused(tmp_path):
    with pytest.raises(InputError, match="Found no run"):
        main([str(tmp_path)])
    with pytest.raises(InputError, match="nowhere is not a folder"):
        main([str(tmp_path / "nowhere")])


def test_the_table_needs_neither_torch_nor_an_extra(tmp_path):
    write_group(tmp_path, [1, 2])
    script = (
        "import sys; sys.modules.update(torch=None, matplotlib=None)\n"
        "from border_hydra.commands.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "report", str(tmp_path)]
    assert "1.500" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    refused = subprocess.run([*command, "--out", str(tmp_path / "out")], capture_output=True, text=True)
    assert refused.returncode == 2
    assert "'.[report]'" in refused.stderr


def test_a_run_from_before_a_key_existed_groups_with_one_that_has_its_default(tmp_path, groups):
    old = {"optimizer.lr": 0.01}
    new = old | {"optimizer.warmup_opts": 0, "optimizer._target_": None, "env.exclusive": False}
    write_run(tmp_path / "old", 1.0, old)
    write_run(tmp_path / "new", 2.0, new, seed=1)
    write_run(tmp_path / "warm", 3.0, new | {"optimizer.warmup_opts": 5})
    found = [(group["label"], group["n"]) for group in groups()]
    assert found == [("optimizer.warmup_opts=5", 1), ("optimizer.warmup_opts=0", 2)]


def test_vars_and_trainer_flags_make_a_group_only_where_they_limit_training(tmp_path, groups):
    write_run(tmp_path / "a", 1.0)
    write_run(tmp_path / "b", 2.0, {"lightning.profiler": "simple", "vars.note": "again"}, seed=1)
    write_run(tmp_path / "c", 3.0, {"lightning.max_time.hours": 1})
    found = [(group["label"], group["n"]) for group in groups()]
    assert found == [("lightning.max_time.hours=1", 1), ("lightning.max_time.hours=null", 2)]
