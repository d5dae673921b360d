"""Diagnostics, evaluation variants and populations in a report."""

import json

import numpy as np
import pytest

import border_hydra
from border_hydra import load_results
from border_hydra.commands.report import main
from border_hydra.report.diagnostics import diagnostic_curves
from border_hydra.report.groups import build_report
from border_hydra.report.runs import read_runs
from border_hydra.report.variants import variant_curves
from tests.report.made_up import write_run
from tests.report.test_files import Page, read_csv

TASK = "CartPole-v1"
MARKUP = "<script>$\\frac{$"


def with_rows(run, *rows):
    """Replace the run's records by these, at opts 100, 200 and so on."""
    axes = ({"opt_steps": 100 * i, "env_steps": 400 * i, "time/wall_s": i} for i in range(1, len(rows) + 1))
    (run / "metrics.jsonl").write_text(
        "".join(json.dumps(a | b) + "\n" for a, b in zip(axes, rows, strict=True))
    )


def gathered(name, mean):
    return {f"{name}/min": -1, f"{name}/max": 1e9, f"{name}/mean": mean, f"{name}/median": -1}


def write_instrumented(folder, variant="heavy"):
    settings = {"evaluation.variants.heavy.kwargs.g": 14}
    for seed in range(3):
        key = f"eval/{variant}/return"
        rows = [
            {"eval/return": 10 * step + seed, key: step + seed, "diagnostics/predicted_value": 7}
            | {"diagnostics/discounted_return": 5, f"diagnostics/{variant}": 0}
            | gathered("diagnostics/grad_norm/critic", 1000**step * (seed + 1))
            for step in (1, 2)
        ]
        with_rows(write_run(folder / str(seed), 20.0 + seed, settings, seed=seed), *rows)


def write_population(folder, finals, seed=0):
    """Member 1 copied member 0 at opt 100, and member 2 diverged."""
    settings = {"population": 3, "space": [{"key": "optimizer.lr", "values": [1e-4, 1], "interval": True}]}

    def stage(member, opts, rate):
        return {"member": member, "opt_steps": opts, "env_steps": 40 * opts, "values": {"optimizer.lr": rate}}

    ancestries = [[stage(0, 0, 0.5)], [stage(0, 0, 0.5), stage(1, 100, 0.6)], [stage(2, 0, 0.9)]]
    curves = [[30.0, finals[0]], [1.0, finals[1]], [999.0]]
    for member, (curve, ancestry) in enumerate(zip(curves, ancestries, strict=True)):
        fields = {"pbt": {"settings": settings, "ancestry": ancestry}}
        fields["pack"] = {"members": ["../0", "../1", "../2"]}
        fields |= {"status": "failed", "diverged": True} if member == 2 else {}
        first = {"optimizer.lr": 0.1 * (member + seed)}
        write_run(folder / str(member), curve[-1], first, seed=3 * seed + member, curve=curve, **fields)


def only_group(folder):
    [group] = build_report(*read_runs([folder])).groups
    return group


def test_diagnostics_are_the_means_of_flushes_and_go_on_past_a_run_that_failed(tmp_path):
    name = "diagnostics/grad_norm/critic"
    with_rows(
        write_run(tmp_path / "a", 1.0), *(gathered(name, v) | {"diagnostics/x/max": 3} for v in (2, 4, 6))
    )
    failed = write_run(tmp_path / "b", None, seed=1, status="failed")
    with_rows(failed, gathered(name, 4), gathered(name, 100), gathered(name, None))
    curves = diagnostic_curves(only_group(tmp_path), TASK)
    assert list(curves["env_steps"]) == ["grad_norm/critic", "x/max"]
    curve = curves["env_steps"]["grad_norm/critic"]
    assert np.array([curve.x, curve.y, curve.low, curve.high]).tolist() == [
        *([400, 800, 1200], [3, 52, 6]),
        *([2, 4, 6], [4, 100, 6]),
    ]
    assert load_results(tmp_path).diagnostics.query("seed == 0")[f"{name}/mean"].tolist() == [2, 4, 6]


def test_a_variant_has_a_curve_and_a_final_score(tmp_path, capsys):
    write_instrumented(tmp_path)
    curves = variant_curves(only_group(tmp_path), TASK)["opt_steps"]
    assert {name: curve.y.tolist() for name, curve in curves.items()} == {
        "(no variant)": [11, 21],
        "heavy": [2, 3],
    }
    main([str(tmp_path), "--json"])
    half = 4.302653 / 3**0.5  # Student's t for two degrees of freedom, and a deviation of 1
    assert json.loads(capsys.readouterr().out)[0]["tasks"][TASK]["variants"] == {
        "heavy": pytest.approx({"n": 3, "iqm": 3, "ci_low": 3 - half, "ci_high": 3 + half}, rel=1e-5)
    }
    main([str(tmp_path)])
    assert "3.000 [0.516, 5.484]" in capsys.readouterr().out
    assert border_hydra.load_results(tmp_path).runs["eval/heavy/return"].tolist() == [2, 3, 4]


def test_a_population_counts_once_as_its_winner_with_its_ancestors_evaluations(tmp_path, capsys):
    write_population(tmp_path / "a", [40.0, 50.0])
    write_population(tmp_path / "b", [70.0, 60.0], seed=1)
    group = only_group(tmp_path)
    assert [run.evaluations()[:, -2].tolist() for run in group.runs] == [[30, 50], [30, 70]]
    assert (group.n, group.mean, group.n_diverged) == (2, 60, 0)
    main([str(tmp_path)])
    printed = capsys.readouterr().out
    assert "a seed is a population's winner" in printed and "rerun" not in printed


def test_a_damaged_ancestry_makes_its_run_unreadable(tmp_path):
    write_population(tmp_path, [40.0, 50.0])
    file = tmp_path / "1" / "summary.json"
    file.write_text(file.read_text().replace('"member": 1', '"member": 7'))
    runs, [reason] = read_runs([tmp_path])
    assert [run.score for run in runs] == [40] and f"{file} is damaged" in reason


@pytest.mark.slow
def test_the_page_shows_them_all_and_their_names_stay_text(tmp_path):
    write_instrumented(tmp_path / "runs" / "plain", variant=MARKUP)
    write_population(tmp_path / "runs" / "evolved", [40.0, 50.0])
    main([str(tmp_path / "runs"), "--out", str(out := tmp_path / "out")])
    page = Page(out / "report.html")
    assert "script" not in page.tags and MARKUP in page.text and "from opt" in page.text
    for axis in ("env_steps", "opt_steps", "wall_s"):
        diagnostics = (out / f"figures/diagnostics_{axis}.svg").read_text()
        assert diagnostics.count('id="axes_') == 3 and "discounted_return (circles)" in diagnostics
        assert (out / f"figures/variants_{axis}.svg").read_text().count('id="axes_') == 2
    assert "optimizer.lr" in (out / "figures/ancestry1.svg").read_text()
    assert [(row["variant"], row["iqm"]) for row in read_csv(out / "variants.csv")] == [(MARKUP, "3.0")]
    stages = [(row["opt_steps"], row["member"], row["value"]) for row in read_csv(out / "schedules.csv")]
    assert stages == [("0", "0", "0.5"), ("100", "1", "0.6")]


@pytest.mark.slow
def test_each_task_has_its_own_diagnostics_even_if_every_run_failed(tmp_path):
    for task in ("A-v0", "B-v0"):
        run = write_run(tmp_path / "runs" / task, None, {"env.id": task}, status="failed", diverged=True)
        with_rows(run, {"diagnostics/dormant": 0.5}, {"diagnostics/dormant": 0.9})
    main([str(tmp_path / "runs"), "--out", str(tmp_path / "out")])
    drawn = sorted(file.name for file in (tmp_path / "out/figures").glob("*.svg"))
    assert drawn == ["diagnostics1_env_steps.svg", "diagnostics2_env_steps.svg"]
    assert "Diagnostics" in Page(tmp_path / "out/report.html").text
