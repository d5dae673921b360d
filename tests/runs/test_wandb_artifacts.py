"""Models, scores and rankings go through the real client to the stand-in server, and models come back."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import wandb

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.yaml_file import read_yaml
from border_hydra.errors import InputError
from border_hydra.runs.discovery import FolderScan
from border_hydra.sweeps.folder import JobRecord, Manifest, Outcome
from border_hydra.sweeps.ranking import ranking, standings_of
from tests.runs.wandb_files import read_offline_run
from tests.runs.wandb_server import KEY, only_server
from tests.training import tiny

LOGGED = (
    *tiny.SAC,
    "logger=wandb",
    "logger.log_model=true",
    "trainer.max_opts=20",
    "trainer.eval_interval=5",
)
FROZEN = (*tiny.SAC, "optimizer.lr=0", "agent.ent_coef_mode.lr=0", "trainer.max_opts=2")
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (8, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "border_hydra")
    monkeypatch.chdir(tmp_path)
    with only_server(tmp_path) as server:
        os.environ.update(WANDB_API_KEY=KEY, BORDER_HYDRA_CACHE_DIR=str(tmp_path / "cache"))
        yield server


def address(run):
    return f"wandb://team/border-hydra/model-{tiny.summary(run)['tracker']['id']}"


def actions(run, weights="best"):
    return border_hydra.load_policy(run, weights).batch(OBSERVATIONS).tolist()


def actor(run, weights="last"):
    return (run / weights / "actor.pt").read_bytes()


def upload(name, fill):
    """As someone else would, with W&B's client alone."""
    with wandb.init(project="theirs") as run:
        fill(artifact := wandb.Artifact(name, type="model"))
        run.log_artifact(artifact)
    return f"wandb://team/theirs/{name}:v0"


@pytest.mark.slow
def test_a_model_comes_back_as_the_same_policy_and_a_resume_adds_a_version(tmp_path, server, caplog):
    tiny.train(run := tmp_path / "run", *LOGGED)
    first = {weights: actions(run, weights) for weights in ("best", "last")}
    assert f"Model: {address(run)}:v0" in caplog.text
    assert not list(run.glob("wandb/model-*"))
    assert actions(f"{address(run)}:latest", "last") == first["last"]

    border_hydra.resume(run, "trainer.max_opts=30")
    assert [version.aliases for version in server.artifacts.versions] == [set(), {"best", "latest"}]
    assert {weights: actions(f"{address(run)}:v0", weights) for weights in first} == first
    assert actions(f"{address(run)}:latest", "last") == actions(run, "last") != first["last"]
    assert actions(f"{address(run)}:best") == actions(address(run)) == actions(run)
    assert json.loads(server.artifacts.versions[1].given["metadata"])["opt_steps"] == 30

    server.requests.clear()
    assert actions(Path(f"{address(run)}:v1")) == actions(run)
    assert server.requests == [], "a version is downloaded once"


@pytest.mark.slow
def test_the_commands_take_an_address(tmp_path, capsys):
    tiny.train(run := tmp_path / "run", *LOGGED)
    wandb.teardown()
    results = []
    for name, source in (("theirs", f"{address(run)}:best"), ("ours", str(run))):
        capsys.readouterr()
        assert main(["eval", source, "--json"]) == 0
        returns = json.loads(capsys.readouterr().out)["returns"]
        assert main(["export", source, "--format=numpy", f"--out={name}.npz"]) == 0
        assert main(["rerun", source, "logger=none", f"hydra.run.dir={name}"]) == 0
        arrays = {key: array.tolist() for key, array in np.load(f"{name}.npz").items() if array.ndim}
        results.append((returns, arrays, actor(tmp_path / name), border_hydra.make_env(source).spec.id))
    assert results[0] == results[1]
    assert "WANDB_SERVICE" not in os.environ, "a sweep's workers would inherit it"


@pytest.mark.slow
def test_runs_that_start_from_an_alias_record_its_version(tmp_path, server):
    tiny.train(run := tmp_path / "run", *LOGGED)
    start, weights = f"init.run={address(run)}:latest", actor(run)
    tiny.train(tmp_path / "seeds", *FROZEN, start, "n_seeds=2", "logger=wandb")
    assert main(["-m", *tiny.overrides(*FROZEN, start, "seed=0,1"), "hydra.sweep.dir=sweep"]) == 0
    files = [*tmp_path.glob("seeds/config.yaml"), *tmp_path.glob("s*/*/config.yaml")]
    files += tmp_path.glob("sweep/jobs/*.yaml")
    assert [read_yaml(file)["init"]["run"] for file in files] == [f"{address(run)}:v0"] * 7
    assert actor(tmp_path / "seeds/seed-1") == actor(tmp_path / "sweep/1") == weights
    ids = [tiny.summary(seed)["tracker"]["id"] for seed in sorted(tmp_path.glob("seeds/seed-*"))]
    assert [(id, version.number) for id, version in server.artifacts.used] == [(id, 0) for id in ids]

    border_hydra.resume(run, "trainer.max_opts=25")  # the alias moves on
    again = tiny.overrides(*FROZEN, start, "n_seeds=2", "logger=wandb", "trainer.max_opts=3")
    with border_hydra.build([*again, "hydra.run.dir=seeds"], resume=True) as built:
        built.fit()
    assert read_yaml("seeds/seed-0/config.yaml")["init"]["run"] == f"{address(run)}:v0"


class Notes(pl.Callback):
    def __init__(self, folder, token):
        self.folder, self.token = folder, token

    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 12:
            Path(self.folder, "best", "notes.txt").write_text(self.token)
            raise ConnectionError("refused the password swordfish")


def test_an_artifact_holds_no_secret_and_nothing_but_the_model(tmp_path, server):
    os.environ["PLANT_TOKEN"] = "hunter2-hunter2"
    notes = {"_target_": f"{__name__}.Notes", "folder": "run", "token": "${oc.env:PLANT_TOKEN}"}
    tiny.train(
        tmp_path / "run", *LOGGED, *(f"+callbacks.notes.{key}={value}" for key, value in notes.items())
    )
    assert (tmp_path / "run/best/notes.txt").read_text() == "hunter2-hunter2"
    assert "swordfish" in tiny.summary(tmp_path / "run")["error"]

    [version] = server.artifacts.versions
    files = server.artifacts.files(version)
    assert {name for name in files if not name.endswith(".pt")} == {
        "config.yaml",
        "spaces.json",
        "summary.json",
    }
    everything = b"".join(files.values()) + json.dumps(version.given).encode()
    assert not [text for text in ("hunter2", "swordfish", KEY, str(tmp_path)) if text.encode() in everything]
    del os.environ["PLANT_TOKEN"]
    assert actions(address(tmp_path / "run")) == actions(tmp_path / "run")


@pytest.mark.slow
def test_an_offline_model_is_synced_as_it_was_when_the_run_ended(tmp_path, caplog):
    tiny.train(run := tmp_path / "run", *LOGGED, "logger.mode=offline")
    expected = actions(run, "last")
    wandb.teardown()
    (run / "last" / "actor.pt").write_bytes(b"later weights")
    with pytest.raises(InputError, match="wandb sync"):
        actions(address(run))
    subprocess.run(
        [sys.executable, "-m", "wandb", "sync", *run.glob("wandb/offline-run-*")], check=True, timeout=60
    )
    assert actions(address(run), "last") == expected


@pytest.mark.slow
def test_a_refused_upload_is_a_warning_whose_command_sends_the_model(tmp_path, server, caplog):
    server.artifacts.is_full = True
    assert tiny.train(run := tmp_path / "run", *LOGGED).status == "finished"
    assert "storage quota exceeded" in caplog.text and "Model:" not in caplog.text
    server.artifacts.is_full = False
    wandb.teardown()
    command = caplog.text.partition("To send it: ")[2].splitlines()[0]
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, timeout=60)
    assert actions(address(run)) == actions(run)


def test_a_downloaded_model_is_someone_elses_folder(tmp_path):
    tiny.train(run := tmp_path / "run", *tiny.SAC, "trainer.max_opts=2")
    (tmp_path / "their_agent.py").write_text("from border_hydra.agents.sac import Sac")
    config = (run / "config.yaml").read_text()
    expected = actions(run)
    (run / "config.yaml").write_text(config.replace("\nagent:\n", "\nagent:\n  _target_: their_agent.Sac\n"))
    theirs = upload("own-agent", lambda artifact: artifact.add_dir(str(run)))
    with pytest.raises(InputError, match=r"their_agent\.Sac.*trust"):
        actions(theirs)
    assert "their_agent" not in sys.modules
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        assert border_hydra.load_policy(theirs, trust=True).batch(OBSERVATIONS).tolist() == expected


def test_what_cannot_be_a_model_is_refused_with_its_address(tmp_path, server):
    for name in ("config.yaml", "spaces.json"):
        (tmp_path / name).write_text("{}")

    def refer(artifact):
        artifact.add_file("spaces.json")
        artifact.add_reference((tmp_path / "config.yaml").as_uri())

    cases = {
        upload("other", lambda artifact: artifact.add_file("config.yaml")): "has no spaces.json",
        upload("linked", refer): "refers to a file elsewhere",
        "wandb://team/theirs/other:v7": "not found",
        "wandb://theirs/other:v0": "ENTITY/PROJECT/NAME:VERSION",
    }
    for given, message in cases.items():
        with pytest.raises(InputError, match=f"{given}.*{message}"):
            border_hydra.load_policy(given)
    assert not list(tmp_path.glob("cache/wandb/*"))

    wandb.teardown()
    server.refuses = True
    with pytest.raises(InputError, match="could not be fetched"):
        border_hydra.load_policy("wandb://team/theirs/other:v0")
    del os.environ["WANDB_API_KEY"]
    server.requests.clear()
    with pytest.raises(InputError, match="wandb login"):
        border_hydra.load_policy("wandb://team/theirs/other:v0")
    assert server.requests == []


class FailSecond(pl.Callback):
    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 7:
            agent.loop.members[1].fail(RuntimeError("the simulator broke"))


@pytest.mark.parametrize("one_fails", [False, True])
def test_a_wandb_sweep_scores_a_job_by_the_mean_of_all_its_seeds(tmp_path, one_fails):
    os.environ.update(WANDB_SWEEP_ID="sweep1", WANDB_RUN_ID="agentrun", WANDB_MODE="offline")
    fault = [f"+callbacks.fail._target_={__name__}.FailSecond"] if one_fails else []
    tiny.train(tmp_path / "job", *tiny.SAC, "logger=wandb", "n_seeds=3", "trainer.max_opts=10", *fault)
    run = read_offline_run(tmp_path / "job/seed-0")
    assert (run.id, run.sweep, run.exit_code) == ("agentrun", "sweep1", 0)
    logged = [row["job_score"] for row in run.history if "job_score" in row]
    if one_fails:
        assert logged == [] and "job_score" not in run.summary
    else:
        a, b, c = (tiny.rows(seed, "eval/return")[-1]["eval/return"] for seed in tmp_path.glob("job/seed-*"))
        assert logged == [run.summary["job_score"]] == [pytest.approx((a + b + c) / 3)]
        assert len({a, b, c}) == 3


def table(server):
    version = [each for each in server.artifacts.versions if each.collection[2].endswith("-ranking")][-1]
    stored = json.loads(server.artifacts.files(version)["ranking.table.json"])
    return [dict(zip(stored["columns"], row, strict=True)) for row in stored["data"]]


@pytest.mark.slow
def test_a_sweep_ends_with_its_ranking_and_a_resume_replaces_it(tmp_path, server, caplog):
    given = tiny.overrides(*tiny.SAC, "logger=wandb", "logger.project=mine", "trainer.max_opts=5")
    command = ["-m", *given, "seed=3,4", "hydra.sweep.dir=sweep"]
    for arguments in (command, ["resume", "sweep", "trainer.max_opts=8"]):
        assert main(arguments) == 0
        scores = {job: tiny.summary(tmp_path / "sweep" / job)["eval_return"] for job in "01"}
        assert table(server) == [
            {"rank": rank, "job": job, "status": "finished", "score": scores[job], "seed": 3 + int(job)}
            for rank, job in enumerate(sorted(scores, key=scores.get, reverse=True), 1)
        ]
    [id] = [run for run, summary in server.summaries.items() if "ranking" in summary]
    assert len(server.places) == 3 and server.places[id] == {("team", "mine")}
    assert f"/team/mine/runs/{id}" in caplog.text
    assert [run.name for run in FolderScan([tmp_path / "sweep"]).runs] == ["0", "1"]


@pytest.mark.slow
def test_a_populations_ranking_has_the_values_that_its_members_ended_with(tmp_path, server):
    given = tiny.overrides(*tiny.SAC, "logger=wandb", "trainer.max_opts=4", "trainer.eval_interval=2")
    given += ["hydra/sweeper=pbt", "hydra.sweeper.population=2", "agent.gamma=interval(0.9,0.999)"]
    assert main(["-m", *given, "hydra.sweep.dir=sweep"]) == 0
    ended = {
        job: tiny.rows(tmp_path / "sweep" / job, "pbt/agent.gamma")[-1]["pbt/agent.gamma"] for job in "01"
    }
    assert {row["job"]: row["agent.gamma"] for row in table(server)} == ended


def test_the_config_file_that_wandb_keeps_repeats_the_run(tmp_path):
    tiny.train(run := tmp_path / "run", *tiny.SAC, "logger=wandb", "trainer.max_opts=3")
    [file] = run.glob("wandb/*/files/config.yaml")
    assert main(["rerun", str(file), "logger=none", "hydra.run.dir=again"]) == 0
    assert tiny.weights(tmp_path / "again") == tiny.weights(run)


@pytest.mark.slow
def test_an_offline_ranking_is_uploaded_by_the_command_that_is_printed(server, caplog):
    given = tiny.overrides(*tiny.SAC, "logger=wandb", "logger.mode=offline", "trainer.max_opts=2")
    assert main(["-m", *given, "optimizer=adam,adamw"]) == 0
    assert server.requests == []
    wandb.teardown()
    command = caplog.text.partition("To upload the ranking to W&B: ")[2].splitlines()[0]
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, timeout=60)
    assert sorted(row["optimizer"] for row in table(server)) == ["adam", "adamw"]


def test_a_ranking_of_losses_with_a_tie_and_a_failure():
    units = ("[4]", "[8]", "[4,4]", "[8,8]")
    jobs = [
        JobRecord(n, str(n), ("agent=bc", f"network.units={u}", f"+x={n}e-1")) for n, u in enumerate(units)
    ]
    outcomes = [Outcome("failed"), *(Outcome("finished", score) for score in (0.5, 0.0, 0.0))]
    standings = standings_of(None, Manifest(1, "", {}, jobs=jobs), outcomes, sign=-1)
    assert [list(row.values()) for row in ranking(jobs, outcomes, standings)] == [
        [1, "2", "finished", 0.0, "[4,4]", 0.2],
        [1, "3", "finished", 0.0, "[8,8]", 0.3],
        [3, "1", "finished", 0.5, "[8]", 0.1],
        [None, "0", "failed", None, "[4]", 0.0],
    ]
