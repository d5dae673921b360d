import csv
import re
import shlex
from pathlib import Path

import pytest

from border_hydra.commands.main import main
from tests.sweeps.helpers import summary

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"
SMALL = ["trainer.max_opts=5", "trainer.warmup_period=10", "evaluation.episodes=1", "network.units=[8]"]


def commands():
    blocks = re.findall(r"```bash\n(.*?)```", PAGE.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("border-hydra")]


@pytest.mark.slow
def test_the_walkthroughs_commands_run_at_a_small_size(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    for arguments in commands():
        trains = arguments[0] == "-m" or "=" in arguments[0]
        fewer_seeds = [re.sub(r"range\((\d+),\d+\)", r"\1", word) for word in arguments]
        small = [*SMALL, "logger=none", "compile=false"] if trains else []
        one_process = ["hydra.launcher.n_jobs=1"] if "hydra/launcher=packed" in arguments else []
        assert main([*fewer_seeds, *small, *one_process]) == 0, arguments

    sweep = tmp_path / "outputs/adam-or-adamw"
    runs = [summary(file.parent) for file in sweep.glob("*/summary.json")]
    assert [(run["status"], run["pack"]["size"]) for run in runs] == [("finished", 3)] * 6
    with open(tmp_path / "outputs/adam-or-adamw-report/groups.csv", newline="", encoding="utf-8-sig") as file:
        means = sorted(float(row["mean"]) for row in csv.DictReader(file))
    assert means == pytest.approx(sorted(run["eval_return"] for run in runs))
    assert len(list(tmp_path.glob("outputs/confirm/*/seed-*/summary.json"))) == 20
    assert (tmp_path / "outputs/policy").exists()
