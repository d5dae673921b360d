import json
import math
from pathlib import Path

import pytest
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

from border_hydra.commands.main import main
from border_hydra.config.yaml_file import read_yaml
from border_hydra.runs.folder import RunFolder
from tests.runs.wandb_files import read_offline_run
from tests.sweeps.helpers import TINY, USER, fault, resume, statuses, summary, sweep, weights
from tests.training.tiny import write_dataset


@pytest.mark.parametrize("small", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_grid_gives_four_run_folders_and_four_wandb_runs(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    line = "-m experiment=sac_pendulum optimizer=adam,adamw optimizer.lr=3e-4,1e-3 trainer.max_opts=500"
    smaller = ["trainer.max_opts=5", "trainer.warmup_period=10", "evaluation.episodes=1", "network.units=[8]"]
    assert main(line.split() + (smaller if small else [])) == 0

    (manifest,) = tmp_path.glob("outputs/*/*/sweep.json")
    folders = [manifest.parent / str(number) for number in range(4)]
    runs = [read_offline_run(folder) for folder in folders]
    grid = [("adam", 3e-4), ("adam", 1e-3), ("adamw", 3e-4), ("adamw", 1e-3)]
    assert [(run.config["optimizer"]["kind"], run.config["optimizer"]["lr"]) for run in runs] == grid
    assert len({run.id for run in runs}) == 4
    assert {run.group for run in runs} == {json.loads(manifest.read_text())["group"]}
    for run, folder in zip(runs, folders, strict=True):
        last = [row for row in run.history if "eval/return" in row][-1]
        assert (last["opt_steps"], last["eval/return"]) == (
            5 if small else 500,
            summary(folder)["eval_return"],
        )
        assert run.exit_code == 0


def test_a_job_is_the_run_that_its_overrides_give_alone(unbroken, tmp_path):
    assert main([*TINY, "seed=1", f"hydra.run.dir={tmp_path / 'run'}"]) == 0
    assert weights(tmp_path / "run") == unbroken[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["optimizer.lr=1e-3,-1"], "optimizer.lr=-1"),
        (["optimizer=adam,adamx"], "adamw"),
        (["optimizer=adamw,adam", "optimizer.weight_decay=0.1"], "weight_decay"),
        (["optimizer.lr=interval(0,1)"], "hydra/sweeper=optuna"),
        (["seed=range(0,0)"], "no values"),
        (["seed=range(0,5,0)"], "step of 0"),
        (["seed=range(0,1000000000)"], "at most 10,000 jobs"),
        (["seed=range(0,1000)", "buffer.seed=range(0,1000)"], "1,000,000 jobs"),
        (["seed=0,1", "hydra.sweep.subdir=same"], "a folder of its own"),
        (["hydra.sweep.subdir=../out"], "a folder of its own"),
        (["hydra/launcher=pakced"], "packed"),
        (["hydra/launcher=packed", "hydra.launcher.n_jobs=0"], "hydra.launcher.n_jobs=0"),
        (["seed=range(200)", "optimizer.lr=0.1,0.2,-0.3"], "optimizer.lr=-0.3 is not allowed"),
        (["seed=range(200,-2,-1)"], "seed=-1 is not allowed"),
        (["hydra.job.env_copy=[NOT_SET_ANYWHERE]"], "env_copy names NOT_SET_ANYWHERE, which is not set"),
    ],
)
def test_a_bad_job_stops_the_sweep_before_anything_is_written(overrides, words, tmp_path, capsys):
    assert sweep(tmp_path / "sweep", *overrides) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("entry", ["sweep.json", "config.yaml", "1/config.yaml", "jobs/0.yaml"])
def test_an_occupied_folder_is_refused_and_left_alone(entry, tmp_path, capsys):
    file = tmp_path / entry
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert sweep(tmp_path, "seed=0,1") == 2
    assert "already" in capsys.readouterr().err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [file]
    assert file.read_text() == "mine"


def test_failed_jobs_stop_no_other_and_each_cause_is_listed(unbroken, tmp_path, capsys):
    folder = tmp_path / "sweep"
    assert sweep(folder, "seed=0,1", "env.id=CartPole-v1,Nope-v0", *fault(tmp_path / "marker", "raise")) == 1
    rows = capsys.readouterr().out.splitlines()
    assert [row.split()[1] for row in rows[1:5]] == ["failed", "refused", "finished", "refused"]
    assert "the fault" in rows[1]
    assert "Nope-v0 is not" in rows[2]
    assert float(rows[3].split()[2]) == summary(folder / "2")["eval_return"]
    assert weights(folder / "2") == unbroken[1]

    assert resume(folder, "--trust") == 1
    assert weights(folder / "0") == unbroken[0]


def test_sys_exit_in_a_job_fails_that_job_alone(unbroken, tmp_path, capsys):
    assert sweep(tmp_path / "sweep", "seed=0,1", *fault(tmp_path / "marker", "exit")) == 1
    assert [row.split()[1] for row in capsys.readouterr().out.splitlines()[1:3]] == ["failed", "finished"]
    assert weights(tmp_path / "sweep/1") == unbroken[1]


def test_a_setting_without_effect_is_named_once(tmp_path, caplog):
    sweep(tmp_path, "env.id=Nope-v0", "dataset.holdout=null,0.1,0.2")
    assert [r.message for r in caplog.records if "no effect" in r.message] == [
        "In job 1, dataset.holdout=0.1 has no effect: it is for a dataset, and dataset.source is not set."
    ]


def test_a_sweep_of_refused_jobs_is_bad_input_and_the_mended_command_takes_its_folder(tmp_path):
    assert sweep(tmp_path, "seed=0,1,2", "env.id=Nope-v0") == 2
    assert sweep(tmp_path, "env.id=CartPole-v1,Nope-v0") == 1
    assert sorted(file.name for file in tmp_path.glob("jobs/*.yaml")) == ["0.yaml", "1.yaml"]
    assert sweep(tmp_path, "seed=0,1") == 2 and summary(tmp_path / "0")["status"] == "finished"


def test_a_sweep_with_no_scores_points_to_estimates(tmp_path, caplog):
    data = write_dataset(tmp_path / "data.npz", seed=0)
    assert sweep(tmp_path / "sweep", "agent=bc", f"dataset.source={data}") == 0
    assert "Compare the runs: border-hydra estimate" in caplog.text


def test_no_resume_is_suggested_when_only_refused_jobs_are_left(tmp_path, caplog):
    assert sweep(tmp_path, "env.id=CartPole-v1,Nope-v0") == 1
    assert "Compare the runs" in caplog.text
    assert "Continue with" not in caplog.text


def test_odd_folder_names_own_configs_and_n_seeds(unbroken, tmp_path):
    folder = tmp_path / "lr=1, it's (a) sweep"
    arguments = [f"--config-dir={USER}", "experiment=mine", "n_seeds=2", "hydra.sweep.subdir=s${seed}"]
    assert main(["-m", *TINY[:2], *arguments, "seed=4", f"hydra.sweep.dir={folder}"]) == 0
    members = [folder / "s4" / f"seed-{seed}" for seed in (4, 5)]
    assert read_yaml(members[0] / "config.yaml")["agent"]["batch_size"] == 7
    mean = sum(summary(member)["eval_return"] for member in members) / 2
    assert json.loads((folder / "jobs/0.json").read_text())["score"] == mean
    assert [path.name for path in tmp_path.iterdir()] == [folder.name]


def test_hydra_sees_the_score_as_the_jobs_return_value(tmp_path):
    callback = "+hydra.callbacks.keep={_target_:tests.sweeps.test_multirun.KeepReturns}"
    assert sweep(tmp_path, "seed=3", callback) == 0
    assert (tmp_path / "0/returned").read_text() == f"3 {summary(tmp_path / '0')['eval_return']}"


class KeepReturns:
    def on_job_end(self, config, job_return, **_):
        text = f"{job_return.cfg.seed} {job_return.return_value}"
        Path(config.hydra.runtime.output_dir, "returned").write_text(text)

    def on_job_start(self, **_): ...
    def on_multirun_start(self, **_): ...
    def on_multirun_end(self, **_): ...


class TwoRounds(Sweeper):
    def __init__(self, **settings): ...

    def setup(self, *, config, **_):
        self.config = config

    def sweep(self, arguments):
        batches = [[[*arguments, extra]] for extra in ("env.id=Nope-v0", "seed=2")]
        scores = [self.launcher.launch(batch, number)[0].return_value for number, batch in enumerate(batches)]
        Path(self.config.hydra.sweep.dir, "scores.json").write_text(json.dumps(scores))


def test_another_sweeper_is_given_scores_and_nan_for_a_failure(tmp_path, monkeypatch):
    name = "hydra_plugins.mine.TwoRounds"
    monkeypatch.setitem(Plugins.instance().class_name_to_class, name, TwoRounds)
    assert sweep(tmp_path, f"hydra.sweeper._target_={name}") == 1
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert math.isnan(scores[0])
    assert scores[1] == summary(tmp_path / "1")["eval_return"]


def test_two_processes_cannot_drive_one_sweep(tmp_path, capsys):
    assert sweep(tmp_path, "env.id=Nope-v0") == 2
    with RunFolder(tmp_path).locked():
        assert resume(tmp_path) == 2
    assert "Another process" in capsys.readouterr().err
    assert statuses(tmp_path, 1) == [None]
