"""`border-hydra status`, and a running sweep's display."""

import json
import subprocess
import sys
import time

import pytest

from border_hydra.commands.main import main
from border_hydra.runs.folder import RunFolder
from border_hydra.sweeps import progress
from border_hydra.sweeps.folder import JobRecord, Manifest, Outcome, SweepFolder
from tests.report.made_up import write_run
from tests.sweeps.helpers import sweep

RUNNING = {"status": "running", "opt_steps": 100, "planned_opts": 1000, "curve": [1.0, 2.0, 3.0, 4.0]}


@pytest.fixture
def status(tmp_path, capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main(["status", str(tmp_path), *arguments]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if arguments else out

    return run


def test_a_run_is_alive_while_a_process_holds_it(tmp_path, status):
    run = write_run(tmp_path / "run", 4.0, **RUNNING)  # 100 opts a second
    with RunFolder(run).locked():
        (found,) = status("--json")
        assert status().splitlines()[1].split()[2:7] == ["running", "40%", "100", "00:06", "4.0"]
    assert [found[key] for key in ("run", "status", "alive", "seconds_left")] == [
        str(run),
        "running",
        True,
        6,
    ]
    (found,) = status("--json")
    assert [found[key] for key in ("status", "alive", "seconds_left")] == ["killed", False, None]


def test_an_older_runs_budget_is_in_its_config(tmp_path, status):
    budget = {"trainer.max_env_steps": 1000, "trainer.opt_interval": 4}
    write_run(tmp_path / "run", 4.0, budget, status="interrupted", opt_steps=50)
    assert status("--json")[0]["progress"] == 0.2


def half_done(path):
    folder, jobs = (
        SweepFolder(path),
        tuple(JobRecord(n, str(n), ("agent=dqn", f"seed={n}")) for n in range(5)),
    )
    write_run(path / "0", 9.0, opt_steps=1000)
    write_run(path / "1", 4.0, **RUNNING)
    folder.write_manifest(manifest := Manifest(1, "", {}, jobs=jobs))
    folder.write_outcome(jobs[0], Outcome("finished", 9.0))
    folder.write_outcome(jobs[2], Outcome("refused", cause="No such \x1b[31m task"))
    return folder, manifest


def test_a_sweeps_waiting_jobs_are_queued_while_it_runs(tmp_path, status):
    half_done(tmp_path)
    with RunFolder(tmp_path).locked(), RunFolder(tmp_path / "1").locked():
        assert [run["status"] for run in status("--json")] == [
            "finished",
            "running",
            "refused",
            "queued",
            "queued",
        ]
        text = status()
    assert "1 finished, 1 refused, 1 running, 2 queued" in text and "No such" in text and "\x1b" not in text
    assert text.splitlines()[1].split()[2:6] == ["running", "48%", "-", "00:26"]  # 2,600 opts are left
    assert "2 not started" in status()
    assert text.splitlines()[2].endswith(" 0  seed=0")


def test_a_job_waits_again_once_its_sweep_is_extended_and_a_lost_one_has_failed(tmp_path, status):
    folder, manifest = half_done(tmp_path)
    folder.clear_outcome(manifest.jobs[0])
    folder.write_outcome(manifest.jobs[1], Outcome("failed", cause="its process died"))
    with RunFolder(tmp_path).locked():
        assert status("--json")[0]["status"] == "finished"  # and its outcome is about to be written
        manifest.amendments = ("trainer.max_opts=2000",)
        folder.write_manifest(manifest)
        assert [(run["status"], run["progress"]) for run in status("--json")[:2]] == [
            ("queued", None),
            ("failed", 0.4),
        ]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_gets_no_traceback(unbuffered, tmp_path):
    half_done(tmp_path)
    line = f"PYTHONUNBUFFERED={unbuffered} {sys.executable} -m border_hydra status {tmp_path} | true"
    assert subprocess.run(line, shell=True, capture_output=True, text=True).stderr == ""


def test_a_jobs_error_has_its_number_in_this_process_too(tmp_path, caplog):
    assert sweep(tmp_path, "env.id=Nope-v0,Nor-v0") == 2
    assert [text[:7] for text in caplog.messages if "-v0" in text] == ["[job 0]", "[job 1]"]


def test_what_is_damaged_hides_nothing_else(tmp_path, status):
    (write_run(tmp_path / "a", 1.0) / "summary.json").write_text("{")
    write_run(tmp_path / "b", 1.0, opt_steps="many")
    write_run(tmp_path / "c/0", 1.0)
    (tmp_path / "c/sweep.json").write_text("[]")
    assert [run["status"] for run in status("--json")] == ["unreadable", "unreadable", "finished"]


def test_it_imports_no_torch(tmp_path):
    half_done(tmp_path)
    script = "import sys; sys.modules['torch'] = None; from border_hydra.commands.main import main; main()"
    assert "1 finished" in subprocess.check_output(
        [sys.executable, "-c", script, "status", tmp_path], text=True
    )


def test_the_display_sums_up_the_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
    caplog.set_level("INFO", "border_hydra")
    folder, manifest = half_done(tmp_path)
    with RunFolder(tmp_path / "1").locked():
        shown, deadline = progress.ProgressDisplay(folder, manifest), time.monotonic() + 30
        while not caplog.messages and time.monotonic() < deadline:
            time.sleep(0.01)
        shown.close()
    assert caplog.messages[0] == "Sweep 48%: 1 finished, 1 refused, 1 running, 2 queued; latest score 4.0"


def test_a_sweeps_jobs_have_no_stream_of_their_own(tmp_path, capsys, status):
    assert sweep(tmp_path, "seed=0,1", "name=Ours") == 0
    said = capsys.readouterr().err
    assert not any(words in said for words in ("opt/s", "Training", "Run finished"))
    assert [(run["status"], run["progress"]) for run in status("--json")] == [("finished", 1)] * 2
