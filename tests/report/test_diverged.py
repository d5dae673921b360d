"""A setting is not ranked on the seeds that survived it."""

import json

import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.report.curves import learning_curves
from border_hydra.report.groups import build_report
from border_hydra.report.paper.comparison import compare
from border_hydra.report.paper.table import as_markdown, tabulate
from border_hydra.report.runs import read_runs
from tests.report.made_up import write_run
from tests.training.tiny import FAULTY, train

NAN = "The critic loss is NaN or infinite in update 9. Try a lower optimizer.lr"


@pytest.fixture
def runs(tmp_path):
    """Each starts at 10. Of the steady setting, a sixth run is lost to the machine."""
    for seed in range(5):
        write_run(
            tmp_path / f"steady/{seed}",
            50,
            {"name": "steady", "optimizer.lr": 1},
            seed=seed,
            curve=[10, 40, 50],
        )
        write_run(
            tmp_path / f"hopeless/{seed}",
            None,
            {"name": "hopeless", "optimizer.lr": 3},
            seed=seed,
            curve=[],
            status="failed",
            error=NAN,
        )
        outcome = (
            {"curve": [10, 70], "status": "failed", "error": NAN} if seed > 1 else {"curve": [10, 70, 100]}
        )
        write_run(
            tmp_path / f"lucky/{seed}",
            outcome["curve"][-1],
            {"name": "lucky", "optimizer.lr": 2},
            seed=seed,
            **outcome,
        )
    write_run(
        tmp_path / "steady/5",
        None,
        {"name": "steady", "optimizer.lr": 1},
        seed=5,
        curve=[],
        status="failed",
        error="The disk is full",
    )
    return tmp_path


def test_a_diverged_run_counts_as_the_worst_and_a_lost_one_not_at_all(runs, capsys):
    assert main(["report", str(runs), "--json"]) == 0
    groups = json.loads(capsys.readouterr().out)
    assert [(g["name"], g["rank"], g["n"], g["iqm"], g["n_diverged"], g["n_failed"]) for g in groups] == [
        ("steady", 1, 5, 50, 0, 1),
        ("lucky", 2, 5, (10 + 10 + 100) / 3, 3, 3),
        ("hopeless", None, 0, None, 5, 5),
    ]
    assert list(groups[0]["beats"].values()) == [0.6]
    means = border_hydra.load_results(runs).runs.query("counted").groupby("name")["score"].mean()
    assert means.to_dict() == {"steady": 50, "lucky": 46}
    assert border_hydra.load_results(runs).runs.query("name == 'hopeless'")["score"].isna().all()


def test_its_curve_falls_and_a_setting_with_no_survivor_keeps_its_column(runs):
    report = build_report(read_runs([runs])[0])
    curve = learning_curves(report.groups[1], report.rankings[0].scale)["opt_steps"]
    assert (curve.x[-1], curve.y[-1], curve.y.max()) == (300, 40, 70)
    table = as_markdown(tabulate(*compare(report)))
    assert "| hopeless |" in table and "3 of lucky, 5 of hopeless" in table


def test_a_run_records_whether_it_diverged(tmp_path):
    assert train(tmp_path / "nan", *FAULTY, "env.kwargs.fault=reward").diverged
    assert not train(tmp_path / "error", *FAULTY, "env.kwargs.fault=raise").diverged
