"""Names, selections, and the files of paper/."""

import itertools
import json
import shutil
import subprocess

import numpy as np
import pytest

import border_hydra
from border_hydra.commands.report import main
from border_hydra.errors import InputError
from border_hydra.report.figures.style import COLOURS
from border_hydra.report.statistics import profile
from tests.report.made_up import write_group, write_run
from tests.report.test_files import read_csv

ACROBOT = {"env.id": "Acrobot-v1"}
SAC = {"agent.kind": "sac", "critic.n_nets": 2}


@pytest.fixture
def report(tmp_path, capsys):
    def run(*arguments):
        assert main([str(tmp_path), "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def two_by_two(folder):
    """DQN has other settings on each task, and SAC another budget."""
    write_group(folder / "a", [100, 200, 300], {"agent.tau": 0.1})
    write_group(folder / "b", [-300, -200, -100], {"agent.tau": 0.2, **ACROBOT})
    write_group(folder / "c", [500, 500, 500], {"trainer.max_opts": 10, **SAC})
    write_group(folder / "d", [-500, -400, -300], {"trainer.max_opts": 20, **SAC, **ACROBOT})


def test_a_group_is_called_by_its_name_or_its_agent_and_what_tells_it_from_its_like(tmp_path, report):
    grid = [
        SAC,
        {"agent._target_": "mine.agents.Td3", "critic.n_nets": 3},
        *({"agent.tau": tau} for tau in (0.1, 0.2)),
        {"agent.kind": "td3_bc", "name": "Ours"},
    ]
    for i, settings in enumerate(grid):
        write_run(tmp_path / str(i), -float(i), settings)
    groups = report()
    assert [g["name"] for g in groups] == ["SAC", "Td3", "DQN agent.tau=0.1", "DQN agent.tau=0.2", "Ours"]
    assert groups[-1]["label"] == "Ours"


def test_a_name_neither_parts_nor_joins_groups(tmp_path, report):
    write_run(tmp_path / "a", 3.0, {"name": "Ours"})
    write_run(tmp_path / "b", 4.0, seed=1)
    write_run(tmp_path / "c", 1.0, {"name": "Ours", "agent.batch_size": 7})
    assert [(g["name"], g["n"]) for g in report()] == [
        ("Ours agent.batch_size=1", 2),
        ("Ours agent.batch_size=7", 1),
    ]


def test_tasks_with_their_own_budgets_are_one_ranking_but_a_swept_budget_is_a_setting(tmp_path, report):
    write_run(tmp_path / "a", 1.0, {"trainer.max_opts": 10})
    write_run(tmp_path / "b", 2.0, {"trainer.max_opts": 20, **ACROBOT})
    assert [list(group["tasks"]) for group in report()] == [["Acrobot-v1", "CartPole-v1"]]
    write_run(tmp_path / "c", 3.0, {"trainer.max_opts": 30})
    assert len(report()) == 3


def test_budgets_stay_out_of_names_and_a_failed_trial_run_splits_nothing(tmp_path, report):
    for tau, tasks in ((0.1, [{}, ACROBOT]), (0.2, [{}, ACROBOT]), (0.3, [{}])):
        for n, task in enumerate(tasks, 1):
            write_run(tmp_path / f"{tau}-{n}", tau, {"agent.tau": tau, "trainer.max_opts": 10 * n, **task})
    write_run(tmp_path / "stray", 0.0, {"agent.tau": 0.1, "trainer.max_opts": 1}, seed=5, status="failed")
    assert sorted(group["name"] for group in report()) == [f"DQN agent.tau=0.{n}" for n in (1, 2, 3)]


def test_a_failed_runs_budget_is_no_setting_of_the_runs_that_count(tmp_path, report):
    for tau, opts in itertools.product((0.1, 0.2), (10, 50)):
        status = "failed" if (tau, opts) == (0.2, 50) else "finished"
        write_run(
            tmp_path / f"{tau}-{opts}", tau, {"agent.tau": tau, "trainer.max_opts": opts}, status=status
        )
    assert report()[0]["settings"] == {"agent.tau": 0.2, "trainer.max_opts": 10}


def test_an_order_may_leave_no_room_for_a_method_that_has_a_rank(tmp_path):
    names = [f"M{n}" for n in range(12)]
    for n, name in enumerate(names):
        write_run(tmp_path / name, 1.0, {"name": name, "agent.tau": n / 20})
    for n, task in enumerate(({}, ACROBOT)):
        write_run(tmp_path / f"both-{n}", 2.0, SAC | task)
    assert main([str(tmp_path), "--out", str(tmp_path / "out"), "--order", *names]) == 0
    table = (tmp_path / "out/paper/table.md").read_text()
    assert "first 12 of 13" in table and "All tasks" not in table


def test_load_results_counts_what_a_provisional_report_does(tmp_path):
    write_run(tmp_path / "a", 1.0, status="interrupted")
    assert border_hydra.load_results(tmp_path).runs["counted"].tolist() == [True]


def test_a_number_can_be_picked_as_a_name_shows_it(tmp_path, report):
    for rate in (0.00707189, 0.001):
        write_run(tmp_path / str(rate), rate, {"agent.tau": rate})
    assert [group["iqm"] for group in report("--where", "agent.tau=0.007072")] == [0.00707189]


@pytest.mark.slow
def test_an_order_fixes_columns_and_colours_and_a_manuscript_is_left_alone(tmp_path):
    two_by_two(tmp_path / "runs")
    out, given = tmp_path / "out", [str(tmp_path / "runs"), "--out", str(tmp_path / "out")]
    assert main([*given, "--where", "task=CartPole-v1", "--order", "Gone", "DQN", "SAC"]) == 0
    assert (out / "paper/table.md").read_text().startswith("| Task | DQN | SAC |")
    drawn = (out / "paper/curves.svg").read_text()
    assert [colour.lower() in drawn for colour in COLOURS[:4]] == [False, True, True, False]
    (out / "paper/paper.tex").write_text("my manuscript")
    with pytest.raises(InputError, match="is not as a report wrote it"):
        main(given)
    assert (out / "paper/paper.tex").read_text() == "my manuscript"


@pytest.mark.parametrize(
    ("conditions", "scores"),
    [
        (["agent=sac", "task=CartPole-v1"], [500]),
        (["agent.tau=1e-1,0.2"], [-200, 200]),
        (["name!=SAC", "env.id!=Acrobot-v1"], [200]),
    ],
)
def test_where_keeps_the_runs_that_meet_every_condition(conditions, scores, tmp_path, report):
    two_by_two(tmp_path)
    assert [group["iqm"] for group in report(*(f"--where={each}" for each in conditions))] == scores


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--where agent.tua=1", "Did you mean agent.tau"),
        ("--where agent=ppo", "They have dqn, sac"),
        ("--where agent=sac --where name=DQN", "No run meets all"),
        ("--where sac", "has no value"),
        ("--rename PPO Ours", "the names are 'DQN', 'SAC'"),
        ("--rename DQN SAC", "two groups on one task"),
        ("--reference Hopper-v5 0 1", "the tasks are CartPole-v1, Acrobot-v1"),
        ("--reference Acrobot-v1 1 x", "two numbers"),
        ("--reference Acrobot-v1 -500 0", "needs reference scores"),
    ],
)
def test_a_selection_that_cannot_be_meant_is_refused(arguments, message, tmp_path, report):
    two_by_two(tmp_path)
    with pytest.raises(InputError, match=message):
        report(*arguments.split())


def test_the_table_joins_a_methods_groups_over_tasks_and_uses_the_references(tmp_path, report):
    two_by_two(tmp_path)
    given = "--reference Acrobot-v1 -500 0 --reference CartPole-v1 0 500"
    given += " --rename Acrobot-v1 Swing --rename DQN Ours"
    report(*given.split(), "--out", str(tmp_path / "out"))
    lines = (tmp_path / "out/paper/table.md").read_text().splitlines()
    assert lines[0] == "| Task | SAC | Ours |"
    assert lines[2] == "| Swing | -400 [-648, -152] | **-200** [-448, 48] |"  # ± 4.303·100/√3
    assert lines[3] == "| CartPole-v1 | **500** [500, 500] | 200 [-48, 448] |"
    # SAC: 0, 20, 40, 100, 100, 100 without the ends. Ours: 20, 40, 40, 60, 60, 80.
    assert lines[4].startswith("| All tasks (normalised score) | **65.0** [") and "| 50.0 [" in lines[4]
    points = [
        (row["name"], row["task"], row["x"], row["iqm"])
        for row in read_csv(tmp_path / "out/paper/curves.csv")
    ]
    assert len(points) == 4 and ("Ours", "Swing", "4000.0", "-200.0") in points
    assert "Swing" in (tmp_path / "out/paper/curves.svg").read_text()
    assert "Swing" in (tmp_path / "out/figures/ranking1_scores.svg").read_text()


def test_a_profile_weighs_tasks_alike():
    share, low, high = profile([np.array([1, 2, 3, 4]), np.array([10, 0])], np.array([-1, 2, 10]))
    assert share.tolist() == [1, 0.5, 0]
    assert low[1] < 0.5 < high[1]
    # As for 16/3 runs, of which all, and none, are above.
    assert (low[0], 1 - high[2]) == pytest.approx([0.025 ** (3 / 16)] * 2)


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
def test_the_paper_compiles_and_names_stay_text(tmp_path, report):
    names = [r"\input{x} 5% & #1 $", "[a] <b> c--d", "*λ=0.9 naïve 日", '"q" ~^`|_', "e", "f"]
    for i, name in enumerate(names):
        for task in ("A-v0", "B-v0"):
            write_group(tmp_path / f"{i}{task}", [-i, -i - 1], {"name": name, "agent.tau": i, "env.id": task})
    report("--out", str(tmp_path / "out"))
    folder = tmp_path / "out/paper"
    flags = ["-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode"]
    made = subprocess.run(["pdflatex", *flags, "paper.tex"], cwd=folder, capture_output=True, text=True)
    assert made.returncode == 0 and "Overfull" not in made.stdout, made.stdout
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)
    table = text[text.index("Method") : text.index("Figure 1")].partition("\nf ")[0]
    for shown in (r"\input{x} 5% & #1 $", "[a] <b> c--d", "λ=0.9", "[U+65E5]"):
        assert shown.replace(" ", "") in table.replace(" ", "")


def test_load_results_has_a_row_for_each_run_and_each_evaluation(tmp_path):
    write_run(tmp_path / "a", 7.0, {"optimizer.lr": 0.5, "name": "Ours"}, curve=[3.0, 7.0])
    write_run(tmp_path / "b", None, SAC, seed=1, status="failed", curve=[], error="NaN")
    (write_run(tmp_path / "c", 1.0) / "summary.json").write_text("{")
    with pytest.warns(UserWarning, match="c/summary.json"):
        results = border_hydra.load_results(str(tmp_path))
    runs, curves = results.runs, results.curves
    assert runs[["name", "status", "seed"]].values.tolist() == [["Ours", "finished", 0], ["SAC", "failed", 1]]
    assert runs["counted"].tolist() == [True, False]
    assert (runs["score"].sum(), runs["optimizer.lr"][0], runs["run"][0]) == (7, 0.5, str(tmp_path / "a"))
    assert curves[["name", "env_steps", "eval/return"]].values.tolist() == [
        ["Ours", 4000, 3],
        ["Ours", 8000, 7],
    ]
