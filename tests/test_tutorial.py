"""Runs the tutorial's `bash` and `python` blocks in order, with smaller budgets."""

import csv
import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import border_hydra
from border_hydra.commands.main import main
from tests.sweeps.helpers import summary

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(tmp_path, monkeypatch, own_imports):
    """Return a function that follows a page, adds `small` to all training, and returns the variables."""
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    train, estimate = border_hydra.train, border_hydra.estimate

    def run_command(line, small):
        program, *words = shlex.split(re.sub(r"range\((\d+),\d+\)", r"\1", line), comments=True)
        if program == "python":
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            return
        more = small if words[0].startswith("-") else ["--updates=300"] * (words[0] == "estimate")
        one_process = ["hydra.launcher.n_jobs=1"] * ("hydra/launcher=packed" in words)
        assert program == "border-hydra" and main([*words, *more, *one_process]) == 0, line

    def follow(page, *small):
        small, variables = [*small, "logger=none"], {}
        monkeypatch.setattr(border_hydra, "train", lambda given, **more: train([*given, *small], **more))
        monkeypatch.setattr(border_hydra, "estimate", partial(estimate, updates=300))
        text = (ROOT / "docs/tutorial" / page).read_text("utf-8")
        for language, block in re.findall(r"```(bash|python)\n(.*?)```", text, re.DOTALL):
            if language == "bash":
                for line in block.replace("\\\n", " ").splitlines():
                    run_command(line, small)
            elif file := re.match(r"# (\S+\.py)\n", block):
                Path(file[1]).parent.mkdir(exist_ok=True)
                Path(file[1]).write_text(block)
            else:
                exec(block, variables)
        return variables

    yield follow
    gym.registry.pop("Reach-v0", None)
    for name in ("my", "my.reach", "shipped", "shipped.policy"):
        sys.modules.pop(name, None)


def test_an_environment_ends_in_a_figure_and_a_policy_that_steers_to_the_centre(follow):
    variables = follow("environment.md", "trainer.max_opts=1000", "network.units=[32,32]")
    for policy in (variables["Policy"](), variables["policy"]):
        right, up = policy([80.0, -60.0])
        assert right < -5 and up > 5
    assert all(Path("outputs/reach-report", file).exists() for file in ("report.html", "paper/curves.pdf"))


def test_a_log_ends_in_a_figure_and_a_policy_that_services_a_worn_machine(follow):
    pytest.importorskip("onnxruntime")
    variables = follow("log.md", "trainer.max_opts=3000", "network.units=[32,32]", "optimizer.lr=3e-3")
    assert variables["jobs"].tolist() == ["run", "service"]
    assert len(variables["rows"]) == 4 and Path("machines.pdf").exists()
    variables["plt"].close()


def test_a_comparison_ends_in_a_report_of_its_runs(follow):
    small = ["trainer.max_opts=5", "trainer.warmup_period=10", "evaluation.episodes=1", "network.units=[8]"]
    follow("compare.md", *small, "compile=false")
    runs = [summary(file.parent) for file in Path("outputs/compared").glob("*/summary.json")]
    assert [(run["status"], run["pack"]["size"]) for run in runs] == [("finished", 3)] * 6
    with open("outputs/compared-report/groups.csv", newline="", encoding="utf-8-sig") as file:
        means = sorted(float(row["mean"]) for row in csv.DictReader(file))
    assert means == pytest.approx(sorted(run["eval_return"] for run in runs))
    assert len(list(Path("outputs/confirm").glob("*/seed-*/summary.json"))) == 20
