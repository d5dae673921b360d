import json
import subprocess
import sys

import pytest
import yaml

from border_hydra.commands.help import COMMANDS
from border_hydra.commands.main import main

TINY = ["debug=default", "network.units=[8]", "trainer.max_opts=3", "device=cpu"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_help_lists_commands_groups_and_experiments_with_the_users_own(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "my_study.yaml").touch()
    assert main(["--help", "--config-dir", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    for expected in ("border-hydra resume", "adam, adamw", "sac_pendulum", "my_study"):
        assert expected in text


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_reached(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"border-hydra {command}" in capsys.readouterr().out


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("optimizer.lr=-1", 2)])
def test_help_and_a_config_error_import_nothing_heavy(argument, status):
    command = [sys.executable, "-X", "importtime", "-m", "border_hydra", argument]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status and "border_hydra.commands.main" in imported
    assert not imported & {"torch", "pytorch_lightning", "wandb", "gymnasium", "numpy", "ray", "optuna"}


def test_cfg_shows_the_config_and_trains_nothing(tmp_path, capsys):
    assert main(["agent=sac", "--cfg", "job", "optimizer.lr=0.5"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["optimizer"]["lr"], shown["critic"]["opt_config"]["lr"]) == (0.5, None)
    assert main(["seed=7", "threads=${seed}", "-c", "job", "--resolve", "-p", "threads"]) == 0
    assert yaml.safe_load(capsys.readouterr().out) == 7
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("choice", "n_step"),
    [([], 4), (["seed=3", "logger=none"], 4), (["agent=dqn"], 1), (["optimizer.lr=0.1"], 1)],
)
def test_a_command_that_chooses_nothing_trains_the_cartpole_preset(choice, n_step, tmp_path, capsys):
    # A sweep records its job's config, and the device then keeps it from training.
    main(["-m", *choice, "hydra.sweep.dir=sweep", "device=cuda:99"])
    assert yaml.safe_load((tmp_path / "sweep/jobs/0.yaml").read_text())["buffer"]["n_step"] == n_step
    assert ("so this is experiment=dqn_cartpole" in capsys.readouterr().err) == (n_step == 4)


def test_info_shows_the_defaults_list():
    # In a process of its own, because Hydra prints this by taking over the root logger.
    command = [sys.executable, "-m", "border_hydra", "optimizer=adam", "--info", "defaults"]
    assert "optimizer/adam " in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("evall run", "Did you mean eval?"),
        ("--seed 3", "KEY=VALUE"),
        ("agent=dqn hydra/launcher=packed", "Add -m"),
        ("--config-dir absent", "is not a folder"),
        ("--cfg job optimizer.rate=1", "Unknown key optimizer.rate"),
        ("agent=dqn --cfg job --package nothing", "--package nothing"),
        ("env.id=CartPol-v1", "CartPole"),
        ("agent=awac", "continuous actions"),
        ("agent=bc dataset.source=absent.npz", "absent.npz"),
    ],
)
def test_wrong_input_is_one_message_with_status_2_and_leaves_no_run(arguments, expected, tmp_path, capsys):
    assert main([*arguments.split(), "logger=none"]) == 2
    out, err = capsys.readouterr()
    assert out == "" and expected in err and len(err.splitlines()) == 1
    assert not list(tmp_path.glob("outputs/*/*"))


def test_a_run_goes_under_outputs_and_its_folder_is_never_used_twice(tmp_path, capsys):
    assert main(TINY) == 0
    (folder,) = tmp_path.glob("outputs/*/*")
    summary = (folder / "summary.json").read_text()
    assert (json.loads(summary)["status"], json.loads(summary)["opt_steps"]) == ("finished", 3)

    assert main([*TINY, f"hydra.run.dir={folder}"]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert (folder / "summary.json").read_text() == summary
