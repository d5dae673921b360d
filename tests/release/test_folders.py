"""Folders that releases wrote. Never regenerate them: a new format gets a folder of its own.

Each has continued.json, with what its own release reached from them, and most have acted.json, with how its
policies acted. format-1-early lacks the keys and fields that format 1 gained on its way. The runs of
format-1-copies were saved in the middle of a block of steps.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.errors import InputError
from border_hydra.runs.migrate import FORMAT_VERSION
from tests.release.figures import actions_of, assert_as_recorded, runs_in
from tests.release.old_source import record_for
from tests.release.write_fixtures import RUNS, TINY, VARIABLES
from tests.training.tiny import rows, summary

FIXTURES = Path(__file__).parents[1] / "fixtures"
JOBS = sorted(file.parent for file in FIXTURES.glob("format-*/*/config.yaml"))
SWEEPS = sorted(file.parent for file in FIXTURES.glob("format-*/*/sweep.json"))
PROGRAMS = Path(__file__).parent / "programs"  # the code that format-1-early/td3 names
TRUST = ["--trust", "--config-dir", str(PROGRAMS)]
SEED = "--seed=1000000"  # that of the runs' own evaluations

pytestmark = pytest.mark.usefixtures("own_imports")


def name_of(stored):
    return f"{stored.parent.name}-{stored.name}"


@pytest.fixture
def copied(stored, tmp_path, monkeypatch):
    shutil.copytree(stored.parent, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")  # the offline runs name their data beside them
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    return stored.name


def test_every_format_has_fixtures():
    for folders in (JOBS, SWEEPS):
        assert {each.parent.name for each in folders} >= {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("stored", JOBS, ids=name_of)
def test_a_stored_run_acts_evaluates_and_trains_on_as_it_did(stored, copied, tmp_path, capsys, caplog):
    runs = runs_in(copied)
    for run in runs:
        assert main(["eval", str(run), "--weights", "last", "--json", SEED, *TRUST]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["return_mean"] == pytest.approx(summary(run)["eval_return"], rel=1e-4)
        if Path("acted.json").exists():
            acted = json.loads(Path("acted.json").read_text())[run.as_posix()]
            np.testing.assert_allclose(actions_of(run), acted, rtol=1e-4, atol=1e-5)
    before = [rows(run) for run in runs]

    assert main(["resume", copied, "trainer.max_opts=24", *TRUST]) == 0
    assert "Resuming at opt 12" in caplog.text
    assert [rows(run)[: len(old)] for run, old in zip(runs, before, strict=True)] == before
    assert_as_recorded(copied, record_for(stored, Path(copied), tmp_path))
    for run in runs:  # the folder now has files of both formats
        assert summary(run)["format_version"] == FORMAT_VERSION
        assert main(["eval", str(run), "--weights", "best", "--json", SEED, *TRUST]) == 0
        printed = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert printed["return_mean"] == pytest.approx(summary(run)["best_eval_return"], rel=1e-4)
    assert main(["report", copied]) == 0


@pytest.mark.parametrize("stored", [FIXTURES / "format-1/sac-pack"], ids=name_of)
def test_the_program_that_began_a_run_goes_on_with_it_under_todays_defaults(copied):
    for opts in (18, 24):
        given = [*TINY, *RUNS[copied].split(), f"trainer.max_opts={opts}", f"hydra.run.dir={copied}"]
        with border_hydra.build(given, resume=True) as run:
            run.trainer().fit(run.module, run.loader)
    assert_as_recorded(copied, Path("continued.json"))


@pytest.mark.parametrize("upgrade", ["", "critic.n_atoms=null critic.dynamics_units=[]"])
def test_so_does_one_that_began_with_the_earlier_recipe(tmp_path, upgrade):
    given = ["experiment=sac_efficient", *TINY, f"hydra.run.dir={tmp_path}"]
    earlier = """agent.gamma=0.99 agent.ent_coef_mode.entropy_per_dim=-0.33 network.activation=relu
        critic.tau=0.04 critic.n_atoms=null critic.dynamics_units=[] optimizer.lr=1e-3
        optimizer=adamw optimizer.schedule=cosine ~schedules.agent
        agent.n_updates_per_opt=2 agent.policy_delay=2"""
    assert main([*given, *earlier.split()]) == 0
    spaces = json.loads((tmp_path / "spaces.json").read_text())
    (tmp_path / "spaces.json").write_text(json.dumps(spaces | {"format_version": 6}))
    with border_hydra.build([*given, *upgrade.split(), "trainer.max_opts=18"], resume=True) as run:
        run.trainer().fit(run.module, run.loader)
    assert summary(tmp_path)["opt_steps"] == 18
    stored = read_yaml(tmp_path / "config.yaml")
    assert stored["critic"]["n_atoms"] is None and not stored["schedules"]


def test_one_whose_recipe_lowered_the_discount_goes_on_lowering_it(tmp_path):
    given = ["experiment=sac_efficient", *TINY, "agent.gamma=0.9", f"hydra.run.dir={tmp_path}"]
    assert main([*given, "~schedules.agent.gamma.rise_only"]) == 0
    spaces = json.loads((tmp_path / "spaces.json").read_text())
    (tmp_path / "spaces.json").write_text(json.dumps(spaces | {"format_version": 7}))
    with border_hydra.build(
        [*given, "trainer.max_opts=30", "trainer.flush_record_interval=15"], resume=True
    ) as run:
        run.fit()
    discounts = [row["schedules/agent.gamma"] for row in rows(tmp_path, "schedules/agent.gamma")]
    assert discounts == pytest.approx([0.975 - 0.075 * 15 / 18, 0.9])


@pytest.mark.parametrize("stored", [FIXTURES / "format-6/dqn"], ids=name_of)
def test_a_run_without_the_recipe_still_refuses_another_rate(copied):
    given = [*TINY, *RUNS[copied].split(), "optimizer.lr=1e-5", f"hydra.run.dir={copied}"]
    with (
        pytest.raises(InputError, match=r"optimizer\.lr cannot change"),
        border_hydra.build(given, resume=True),
    ):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("stored", SWEEPS, ids=name_of)
def test_a_stopped_sweep_or_study_goes_on_as_it_did(copied, caplog):
    assert main(["resume", copied, "--trust"]) == 0
    assert "Resuming at opt 7" in caplog.text
    assert_as_recorded(copied, Path("continued.json"))
    assert main(["report", copied]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("stored", [FIXTURES / "format-1/study"], ids=name_of)
def test_a_study_that_drew_its_task_goes_on_drawing_it(copied):
    file = Path(copied, "sweep.json")
    manifest = json.loads(file.read_text())
    manifest["study"]["overrides"].append("env.id=Pendulum-v1,MountainCarContinuous-v0")
    file.write_text(json.dumps(manifest))
    assert main(["resume", copied, "--trust"]) == 0
    jobs = json.loads(file.read_text())["jobs"]
    assert len(jobs) == 3 and "env.id" in jobs[2]["params"]


@pytest.mark.parametrize("stored", [FIXTURES / "format-2/td3"], ids=name_of)
def test_what_format_2_implied_is_written_out(copied):
    run = Path(copied)
    stored = read_yaml(run / "config.yaml")
    stored["env"] |= {"max_episode_steps": None}
    stored["env"]["wrappers"] = [{"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 900}]
    (run / "config.yaml").write_text(dump_yaml(stored))
    (run / ".env_set.json").write_text(json.dumps({"PLANET": hashlib.sha256(b"Mars").hexdigest()}))
    env = border_hydra.make_env(run)
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(200)][-2:] == [False, True]
    with pytest.raises(border_hydra.InputError, match="PLANET, which is now unset"):
        border_hydra.resume(run, "trainer.max_opts=24")
