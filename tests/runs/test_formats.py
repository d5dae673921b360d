"""Run folders written by earlier versions. Never regenerate them: a new format gets a folder of its own."""

import json
import shutil
from pathlib import Path

import pytest

from border_hydra.commands.main import main
from border_hydra.runs.folder import FORMAT_VERSION
from tests.training.tiny import rows, summary, weights

FIXTURES = Path(__file__).parents[1] / "fixtures"
JOBS = sorted(file.parent for file in FIXTURES.glob("format-*/*/config.yaml"))


def test_every_format_has_fixtures():
    assert {job.parent.name for job in JOBS} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("stored", JOBS, ids=lambda job: f"{job.parent.name}-{job.name}")
def test_a_stored_run_evaluates_as_it_did_and_resumes(stored, tmp_path, monkeypatch, capsys, caplog):
    shutil.copytree(stored.parent, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")  # the offline runs name data.npz beside them
    runs = sorted(file.parent for file in Path(stored.name).rglob("summary.json"))
    for run in runs:
        assert main(["eval", str(run), "--weights", "last", "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["return_mean"] == pytest.approx(summary(run)["eval_return"], rel=1e-4)
    before = [(rows(run), weights(run)) for run in runs]

    assert main(["resume", stored.name, "trainer.max_opts=24"]) == 0
    assert "Resuming at opt 12" in caplog.text
    for run, (old_rows, old_weights) in zip(runs, before, strict=True):
        assert (summary(run)["status"], summary(run)["opt_steps"]) == ("finished", 24)
        assert rows(run)[: len(old_rows)] == old_rows
        assert weights(run) != old_weights
