"""A single run is a Hydra job."""

import json
import os
import subprocess
import sys
from pathlib import Path

import hydra
import numpy as np
import pytest
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose_run
from border_hydra.config.yaml_file import read_yaml
from border_hydra.errors import InputError
from tests.hydra_users.hooks import events, notes, process_key
from tests.sweeps.helpers import TINY, fault, summary

SHORT = [*TINY, "trainer.max_opts=10"]


def test_callbacks_see_the_run_the_job_and_the_score_also_in_a_rerun(tmp_path):
    assert main([*SHORT, "seed=4", events(tmp_path / "first")]) == 0
    (run,) = tmp_path.glob("outputs/*/*")
    assert notes("first") == [
        {"hook": "run_start"},
        {"hook": "job_start", "seed": 4},
        {"hook": "job_end", "seed": 4, "value": summary(run)["eval_return"], "folder": str(run)},
        {"hook": "run_end", "status": "COMPLETED"},
    ]
    assert main(["rerun", str(run), events(tmp_path / "second"), "hydra.run.dir=again"]) == 0
    assert notes("second")[2] == notes("first")[2] | {"folder": str(tmp_path / "again")}


def test_a_failed_run_is_a_failed_job(tmp_path):
    assert main([*SHORT, events(tmp_path / "events"), *fault(tmp_path / "marker", "raise")]) == 1
    assert notes("events")[-1] == {"hook": "run_end", "status": "FAILED"}


def test_chdir_env_set_and_the_output_dir_with_relative_inputs(tmp_path):
    rows = np.arange(40)
    np.savez("d.npz", observations=np.ones((40, 4)), actions=rows % 2, rewards=rows, terminals=rows % 4 == 3)
    given = [*SHORT, "agent=bc", "dataset.source=d.npz", "env.id=CartPole-v1"]
    assert main([*given, "hydra.run.dir=teacher"]) == 0
    hydras = ["hydra.job.chdir=true", "hydra.job.env_set.PLANET=Mars", "init.run=teacher"]
    seen = [process_key("seen"), "callbacks.seen.given=['${hydra:runtime.output_dir}','${oc.env:PLANET}']"]
    run = border_hydra.train([*given, *hydras, *seen]).run_dir
    assert run.name.endswith("_bc-CartPole-v1")
    assert notes(run / "seen") == [{"cwd": str(run), "variable": "Mars", "given": [str(run), "Mars"]}]
    assert read_yaml(run / "config.yaml")["dataset"]["source"] == str(tmp_path / "d.npz")
    assert Path.cwd() == tmp_path and "PLANET" not in os.environ


def test_a_chosen_relative_folder_under_chdir_holds_the_run_and_hydras_files(tmp_path):
    assert main([*SHORT, "hydra.job.chdir=true", "hydra.run.dir=a/b", "hydra.output_subdir=.hydra"]) == 0
    assert summary(tmp_path / "a/b")["opt_steps"] == 10
    before = (tmp_path / "a/b/.hydra/overrides.yaml").read_text()
    assert "trainer.max_opts=10" in before
    assert main([*SHORT, "seed=1", "hydra.run.dir=a/b", "hydra.output_subdir=.hydra"]) == 2
    assert (tmp_path / "a/b/.hydra/overrides.yaml").read_text() == before


@pytest.mark.parametrize("wrong", ["env.id=Nope-v0", "hydra.callbacks.x._target_=no.Such", "seed=-1"])
def test_a_refusal_leaves_no_folder(wrong, tmp_path):
    hydras = ["hydra.run.dir=a/b", "hydra.job.chdir=true", "hydra.output_subdir=.hydra"]
    assert main([*SHORT, *hydras, wrong]) == 2
    assert not list(tmp_path.iterdir())


def test_a_config_that_names_its_folder_keeps_that_folder(capsys):
    raw, folder = compose_run(["vars.here=${hydra:runtime.output_dir}"])
    assert raw["vars"]["here"] == str(folder.absolute())
    assert compose_run([])[1] is None
    assert main(["vars.here=${hydra:runtime.output_dir}", "-c", "job", "--resolve", "-p", "vars.here"]) == 0
    assert capsys.readouterr().out.startswith(str(Path.cwd() / "outputs"))
    assert not HydraConfig.initialized()


def test_composing_without_a_job_refuses_a_jobs_settings():
    with pytest.raises(InputError, match=r"hydra\.job\.chdir needs a Hydra job"):
        compose_run(["hydra.job.chdir=true"])


def test_train_leaves_an_enclosing_app_as_it_was(monkeypatch):
    def state():
        job = HydraConfig.get()
        return job.runtime.output_dir, JobRuntime().get("name"), hydra.version.getbase(), Path.cwd()

    states = []

    @hydra.main(config_path=str(Path.cwd()), version_base="1.2")
    def app(cfg):
        states.append(state())
        border_hydra.train([*SHORT, "hydra.job.chdir=true", "hydra.run.dir=inner"])
        states.append(state())

    monkeypatch.setattr(sys, "argv", ["app", "hydra/job_logging=none", "hydra/hydra_logging=none"])
    app()
    assert states[0] == states[1] and summary(Path("inner"))["status"] == "finished"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("optimizer=ad", "optimizer=adam optimizer=adamw"),
        ("agent=sac --trust critic.t", "critic.tau="),
        ("rerun RUN -m optimizer.warm", "optimizer.warmup_opts="),
        ("-cd mine experiment=my", "experiment=my_study"),
        ("agent=nothing optimizer.l", ""),
    ],
)
def test_completion_answers_a_query(line, expected, monkeypatch, capsys):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/my_study.yaml").touch()
    monkeypatch.setenv("COMP_LINE", f"border-hydra {line}")
    assert main(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out.strip() == expected


def test_bash_completes_once_it_is_installed():
    script = """
        eval "$(border-hydra -sc install=bash)"
        COMP_LINE="border-hydra buffer=pr" COMP_CWORD=1
        $(complete -p border-hydra | grep -o '[a-z_]*_completion')
        echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == "buffer=prioritized", done.stderr


def test_a_refusal_removes_nothing_that_was_there():
    Path("old").mkdir()
    Path("old/notes.txt").touch()
    assert main([*SHORT, "hydra.run.dir=new/../old", "env.id=Nope-v0"]) == 2
    assert Path("old/notes.txt").exists()


def test_resume_and_rerun_need_a_variable_as_it_was(capsys, monkeypatch):
    def refused(*arguments):
        return main(arguments) == 2 and "variable PLANET" in capsys.readouterr().err

    assert main([*SHORT, "n_seeds=2", "hydra.job.env_set.PLANET=Mars", "hydra.run.dir=r"]) == 0
    assert not any(b"Mars" in file.read_bytes() for file in Path("r").iterdir() if file.is_file())
    assert refused("resume", "r", "trainer.max_opts=30") and refused("rerun", "r/seed-1")
    assert main(["rerun", "r/seed-1", "hydra.job.env_set.PLANET=Venus"]) == 0
    monkeypatch.setenv("PLANET", "Venus")
    assert refused("resume", "r", "trainer.max_opts=30")
    monkeypatch.setenv("PLANET", "Mars")
    assert main(["resume", "r", "trainer.max_opts=30"]) == 0


def test_runs_that_name_their_own_folders_are_one_experiment(tmp_path, caplog, capsys):
    given = [process_key(tmp_path / "seen"), "callbacks.seen.given=['${hydra:runtime.output_dir}/x',1]"]
    assert main([*SHORT, *given, "n_seeds=2", "hydra.run.dir=a pack"]) == 0
    assert main(["rerun", "a pack/seed-0", "--trust", "seed=2", "hydra.run.dir=again"]) == 0
    assert notes("seen")[-1]["given"] == [f"{tmp_path}/again/x", 1]
    capsys.readouterr()
    assert main(["report", "a pack", "again", "--json"]) == 0
    assert [group["n"] for group in json.loads(capsys.readouterr().out)] == [3]


def test_a_run_and_a_resume_each_resolve_their_config_once(monkeypatch):
    calls = []
    monkeypatch.setattr("border_hydra.config.resolve.check_trainable", calls.append)
    assert main([*SHORT, "hydra.run.dir=r"]) == 0
    assert len(calls) == 1
    assert main(["resume", "r", "trainer.max_opts=20"]) == 0
    assert len(calls) == 2
