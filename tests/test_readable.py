"""Scores stay readable in any unit."""

import json
import math
from xml.etree import ElementTree

import gymnasium as gym
import pytest

from benchmarks.results.summary import Estimate, each, verdict
from border_hydra.commands.main import main
from border_hydra.readable import show_number, show_numbers
from tests.report.made_up import write_group, write_run
from tests.training import tiny


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (498.24, "498.2"),
        (-82.66, "-82.7"),
        (0.96312, "0.963"),
        (500, "500.0"),
        (1650.31, "1650.3"),
        (118_000.4, "118,000"),
        (0.01, "0.01"),
        (-0.0, "0.0"),
        (1e-9, "1e-09"),
        (-2.504e-10, "-2.5e-10"),
        (1.234e12, "1.23e+12"),
        (math.nan, "nan"),
        (-math.inf, "-inf"),
    ],
)
def test_a_number(value, text):
    assert show_number(value) == text


@pytest.mark.parametrize(
    ("values", "beside", "text"),
    [
        ([498.24, 478.2, 500], 0, "498.2 478.2 500.0"),
        ([0.963, 0.32, 0.965], 0, "0.963 0.320 0.965"),
        ([1000.02, 1000.01, 1000.03], 0, "1000.02 1000.01 1000.03"),
        ([0.01, -0.001, 500], 0, "0.01 0.00 500.00"),
        ([0.3, 0.3, 0.1 + 0.2], 0, "0.300 0.300 0.300"),
        ([1e-17, -1, 1], 0, "0.00 -1.00 1.00"),
        ([2e-9, 0, 3e-9], 0, "2.00e-09 0 3.00e-09"),
        ([1.0002e12, 1.0001e12, 1.0003e12], 0, "1.0002e+12 1.0001e+12 1.0003e+12"),
        ([9.26, 8, 11], 500, "9.3 8.0 11.0"),
        ([0.0126, 0.01, 0.02], 1e12, "0.0126 0.0100 0.0200"),
        ([2, math.nan, math.inf], 0, "2.00 nan inf"),
    ],
)
def test_an_estimate_and_its_interval(values, beside, text):
    assert show_numbers(values, beside=beside) == text.split()


def test_a_benchmarks_cells():
    assert str(Estimate(-82.7, -85.6, -81)) == "−82.7 (−85.6 to −81.0)"
    assert str(Estimate(0.01, 0.009, 0.012)) == "0.0100 (0.0090 to 0.0120)"
    assert verdict(0.963, 0.9) == "0.90, met"
    assert [each(scores) for scores in ([-83.2, -103], [0.963, 0], [118e3, 9e3], [2e-9])] == [
        "−83, −103",
        "0.96, 0.00",
        "118,000; 9,000",
        "2.0e−09",
    ]


class Paying(gym.RewardWrapper):
    def __init__(self, pay):
        super().__init__(gym.make("MountainCar-v0").unwrapped)
        self.pay = pay

    def reward(self, _):
        return self.pay


gym.register("Paying-v0", lambda pay: Paying(pay))


@pytest.mark.parametrize(("pay", "alone"), [(1e-10, "2.5e-09"), (1e11, "2.5e+12")])
def test_a_run_with_a_tiny_or_huge_reward(pay, alone, tmp_path, capsys):
    run = str(tmp_path / "run")
    given = tiny.overrides("agent=dqn", "env.id=Paying-v0", f"env.kwargs.pay={pay}", "trainer.max_opts=2")
    for words, expected in [
        ([*given, f"hydra.run.dir={run}"], f"final return {alone}, best {alone}."),
        (["eval", run], f"Return {alone} in one episode"),
        (["status", run], f" {alone} "),
        (["collect", run, "--steps", "25", "--out", str(tmp_path / "paid-v0")], f"mean return {alone}\n"),
    ]:
        assert main(words) == 0
        assert expected in "".join(capsys.readouterr())


def test_a_report_on_tiny_and_huge_returns(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    for name, task, scores in [
        ("A", "Tiny-v0", [1e-9, 2e-9, 3.123456789e-9]),
        ("A", "Huge-v0", [1.0001e12, 1.0002e12, 1.0003e12]),
        ("B", "Huge-v0", [117e3, 118e3, 119e3]),
    ]:
        write_group(tmp_path / name / task, scores, {"name": name, "agent.tau": ord(name), "env.id": task})
    words = ["report", str(tmp_path), "--per-task"]
    assert main([*words, "--out", str(tmp_path / "out")]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text("utf-8")):
        # Each is the mean ± 4.303·s/√3.
        for interval in ("[-5.978e-10, 4.680e-09]", "[9.9995e+11, 1.0004e+12]", "[115,516, 120,484]"):
            assert interval in text
    assert (tmp_path / "out/paper/table.md").read_text().splitlines()[2:4] == [
        "| Huge-v0 | **1.0002e+12** [9.9995e+11, 1.0004e+12] | 118,000 [115,516, 120,484] |",
        "| Tiny-v0 | **2.04e-09** [-5.98e-10, 4.68e-09] | - |",
    ]
    latex = (tmp_path / "out/paper/table.tex").read_text()
    assert r"$\mathbf{2.04{\times}10^{-9}}$" in latex and "$[115{,}516, 120{,}484]$" in latex
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[-1]["tasks"].popitem()[1]["returns"][-1] == 3.123456789e-9


def test_the_ticks_of_panels_differ_where_scores_are_large_and_close(tmp_path):
    pytest.importorskip("matplotlib")
    for n in range(7):
        write_run(tmp_path / str(n), 5e6 + n, {"agent.tau": n / 10})
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    figure = ElementTree.parse(tmp_path / "out/figures/curves_opt_steps.svg").getroot()
    assert {"5,000,000", "5,000,002.5", "5,000,005"} <= set(figure.itertext())
