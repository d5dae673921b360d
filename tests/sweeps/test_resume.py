import json
import os
import shutil
from pathlib import Path

import pytest

from border_hydra.config.compose.folders import CONF_DIR
from border_hydra.config.yaml_file import read_yaml
from tests.sweeps.helpers import all_weights, fault, resume, statuses, summary, sweep, weights
from tests.training.tiny import write_dataset


@pytest.mark.parametrize(
    ("name", "status"), [pytest.param("SIGINT", 130, marks=pytest.mark.slow), ("SIGTERM", 143)]
)
def test_a_signal_stops_the_sweep_and_the_moved_folder_resumes_exactly(
    name, status, unbroken, tmp_path, capsys
):
    folder = tmp_path / "sweep"
    assert sweep(folder, "seed=0,1", *fault(tmp_path / "marker", name)) == status
    out, err = capsys.readouterr()
    assert f"border-hydra resume {folder} --trust" in err
    assert f"stopped by {name}" in out
    assert "not started" in out
    assert statuses(folder, 2) == ["interrupted", None]
    assert not (folder / "1").exists()

    moved = folder.rename(tmp_path / "moved")
    assert resume(moved) == 2
    assert "sweep_faults.Once" in capsys.readouterr().err
    assert resume(moved, "--trust") == 0
    assert all_weights(moved, 2) == unbroken[:2]
    assert summary(moved / "0")["group"] == summary(moved / "1")["group"]
    assert not folder.exists()


def test_a_signal_that_comes_as_a_job_finishes_still_stops_the_sweep(tmp_path):
    folder = tmp_path / "sweep"
    assert sweep(folder, "seed=0,1", "trainer.max_opts=6", *fault(tmp_path / "marker", "SIGINT")) == 130
    assert statuses(folder, 2) == ["finished", None]


@pytest.fixture(scope="module")
def short_sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short") / "sweep"
    assert sweep(folder, "seed=0,1", "trainer.max_opts=10") == 0
    return folder


@pytest.fixture
def short(short_sweep, tmp_path):
    return shutil.copytree(short_sweep, tmp_path / "sweep")


def test_finished_jobs_are_left_alone_and_a_deleted_one_runs_again(short):
    before, written = weights(short / "1"), (short / "0/summary.json").stat().st_mtime_ns
    shutil.rmtree(short / "1")
    assert resume(short) == 0
    assert weights(short / "1") == before
    assert (short / "0/summary.json").stat().st_mtime_ns == written


def test_a_pack_that_lost_a_member_is_refused_and_keeps_its_finished_jobs(short):
    file = short / "sweep.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"packs": [[0, 1]]}))
    shutil.rmtree(short / "0")
    shutil.rmtree(short / "1")
    assert resume(short) == 0
    shutil.rmtree(short / "1")
    assert resume(short) == 1
    outcomes = [json.loads((short / "jobs" / f"{number}.json").read_text()) for number in (0, 1)]
    assert [outcome["status"] for outcome in outcomes] == ["finished", "refused"]


def test_a_larger_budget_reaches_every_job_also_in_a_later_resume(tmp_path):
    short, given = (
        tmp_path / "short",
        ("seed=0,1", "optimizer.schedule=constant", "agent.explorer.final_step=60"),
    )
    assert sweep(tmp_path / "whole", *given) == sweep(short, *given, "trainer.max_opts=10") == 0
    unbroken = all_weights(tmp_path / "whole", 2)
    assert resume(short, "trainer.max_opts=20") == 0
    assert all_weights(short, 2) == unbroken[:2]
    shutil.rmtree(short / "1")
    assert resume(short) == 0
    assert weights(short / "1") == unbroken[1]


@pytest.mark.parametrize("override", ["optimizer.lr=0.5", "trainer.max_opts=3", "hydra.sweep.dir=other"])
def test_an_override_that_cannot_apply_is_refused_by_name(override, short, capsys):
    before = (short / "sweep.json").read_text()
    assert resume(short, override) == 2
    assert override.partition("=")[0] in capsys.readouterr().err
    assert (short / "sweep.json").read_text() == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"jobs": [{"number": 0, "subdir": "../elsewhere"}]}, "damaged"),
        ({"packs": [[0, 7]]}, "damaged"),
        ({"jobs": 3}, "damaged"),
        ({"amendments": ["logger.name=${oc.env:HOME}"]}, "--trust"),
        ({"amendments": [r"logger.name=$\{oc.env:HOME\}"]}, "--trust"),
        ({"amendments": ["callbacks.x._target_=theirs.Callback"]}, "--trust"),
        ({"launcher": {"name": "submitit_slurm", "settings": {"setup": ["module load x"]}}}, "module load x"),
    ],
)
def test_a_manifest_that_is_newer_damaged_or_names_code_is_refused(change, words, short, capsys):
    file = short / "sweep.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert resume(short) == 2
    assert words in capsys.readouterr().err


def test_naming_a_launcher_replaces_the_recorded_one_without_trust(short):
    file = short / "sweep.json"
    slurm = {"name": "submitit_slurm", "settings": {"setup": ["module load x"]}}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"launcher": slurm}))
    assert resume(short, "hydra/launcher=basic") == 0
    assert json.loads(file.read_text())["launcher"] == {"name": "basic", "settings": {}}


def offline_sweep(sources):
    for seed, name in enumerate(["a0.npz", "a1.npz"]):
        write_dataset(name, seed)
    given = ["agent=bc", "env.id=Pendulum-v1", "trainer.max_opts=2", "evaluation.episodes=0"]
    assert sweep("s", *given, "seed=0,1", f"dataset.source={sources}") == 0
    Path("moved").mkdir()
    Path("a0.npz").rename("moved/a0.npz")


def sources():
    return [os.path.relpath(read_yaml(f"s/{job}/config.yaml")["dataset"]["source"]) for job in (0, 1)]


@pytest.mark.slow
def test_one_moved_dataset_does_not_replace_other_jobs_data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    offline_sweep("a${seed}.npz")
    assert resume("s", "dataset.source=moved/a0.npz", "trainer.max_opts=3") == 2
    assert "border-hydra resume s/JOB dataset.source=PATH" in capsys.readouterr().err
    assert resume("s/0", "dataset.source=moved/a0.npz", "trainer.max_opts=3") == 0
    assert resume("s", "trainer.max_opts=4") == 0
    assert sources() == ["moved/a0.npz", "a1.npz"]


@pytest.mark.slow
def test_a_dataset_that_all_jobs_share_can_move_and_is_found_from_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offline_sweep("a0.npz")
    assert resume("s", "dataset.source=moved/a0.npz", "trainer.max_opts=3") == 0
    assert sources() == ["moved/a0.npz"] * 2
    monkeypatch.chdir("moved")
    assert resume("../s", "trainer.max_opts=4") == 0


@pytest.mark.slow
def test_one_budget_for_jobs_that_had_their_own_is_refused(tmp_path, capsys):
    assert sweep(tmp_path, "trainer.max_opts=1,2") == 0
    assert resume(tmp_path, "trainer.max_opts=3") == 2
    assert "jobs differ in trainer.max_opts" in capsys.readouterr().err


def test_an_option_file_that_a_sweep_folder_brings_needs_trust(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "sweep"
    assert sweep(folder, "trainer.max_opts=2") == 0
    monkeypatch.setenv("SECRET", "mine")
    (folder / "theirs.yaml").write_text("kind: none\nname: ${oc.env:SECRET}\n")
    manifest = json.loads((folder / "sweep.json").read_text())
    manifest["amendments"] = [f"logger={os.path.relpath(folder / 'theirs', CONF_DIR / 'logger')}"]
    (folder / "sweep.json").write_text(json.dumps(manifest))
    assert resume(folder, "trainer.max_opts=3") == 2
    assert "--trust" in capsys.readouterr().err
    assert resume(folder, "trainer.max_opts=3", "--trust") == 0
    assert "name: mine" in (folder / "0/config.yaml").read_text()
