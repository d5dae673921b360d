"""Folders that name code of the user's own: the commands printed for them, and who asks for trust."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.compose.folders import ADDED_DIRS
from border_hydra.errors import InputError
from tests.sweeps.helpers import TINY, summary

pytestmark = pytest.mark.usefixtures("own_imports")

CODE = """
import gymnasium as gym
import pytorch_lightning as pl
import torch

from border_hydra.agents.dqn import Dqn

if "Pasted-v0" not in gym.registry:
    gym.register("Pasted-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=20)

class Agent(Dqn): pass
class Callback(pl.Callback): pass
class Optimizer(torch.optim.SGD): pass

def momentum():
    return 0.5
"""
OWN = {
    "env": ["env.id=pasted:Pasted-v0"],
    "agent": ["agent._target_=pasted.Agent"],
    "training": [
        "callbacks.mine._target_=pasted.Callback",
        "optimizer._target_=pasted.Optimizer",
        "agent.model_config.opt_config._target_=torch.optim.SGD",
        "agent.model_config.opt_config.kwargs.momentum._target_=pasted.momentum",
    ],
}
SHORT = [*TINY, "trainer.max_opts=3", "--config-dir", "my code"]


@pytest.fixture(autouse=True)
def code(in_an_empty_folder):
    Path("my code").mkdir()
    Path("my code/pasted.py").write_text(CODE)


def run(*arguments):
    """The exit status, in a process that has not yet heard of the user's code."""
    forget()
    return main(arguments)


def forget():
    sys.modules.pop("pasted", None)
    sys.path[:] = [entry for entry in sys.path if entry not in ADDED_DIRS]
    ADDED_DIRS.clear()


def printed(capsys, command):
    text = "\n".join(capsys.readouterr())
    return re.findall(rf"border-hydra {command} .*", text)[-1]


def paste(line):
    return run(*shlex.split(line)[1:])


def new_runs():
    return sorted((summary(file.parent) for file in Path("outputs").rglob("metrics.jsonl")), key=seed_of)


def seed_of(found):
    return found["seed"]


@pytest.mark.slow
def test_the_reports_command_repeats_a_pack_in_a_real_shell(capsys):
    assert run(*SHORT, *OWN["env"], "n_seeds=2", "hydra.run.dir=it's a run") == 0
    assert run("report", "it's a run") == 0
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(printed(capsys, "rerun"), shell=True, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first = [summary(Path(f"it's a run/seed-{seed}"))["eval_return"] for seed in (0, 1)]
    assert [found["eval_return"] for found in new_runs()] == first


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["n_seeds=2", "hydra.run.dir=a b"], ["-m", "hydra.sweep.dir=a b"]])
def test_a_taken_folder_is_continued_by_the_command_in_its_refusal(arguments, capsys):
    assert run(*SHORT, *OWN["agent"], *arguments) == 0
    assert run(*SHORT, *arguments) == 2
    assert paste(printed(capsys, "resume") + " trainer.max_opts=5") == 0
    assert {summary(file.parent)["opt_steps"] for file in Path("a b").glob("*/summary.json")} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("given", ["n_seeds=2", "env.exclusive=true"])
def test_a_studys_best_trial_is_confirmed_by_the_printed_command(given, capsys):
    study = ["-m", "+search=dqn", "hydra.sweeper.n_trials=1", "hydra.sweep.dir=a study"]
    assert run(*SHORT, *OWN["agent"], *study, given) == 0
    assert paste(printed(capsys, "rerun")) == 0
    assert list(map(seed_of, new_runs())) == [1000, 1001, 1002, 1003, 1004]


def test_the_report_repeats_an_exclusive_environments_seeds_one_by_one(capsys):
    assert run(*SHORT, "-m", "env.exclusive=true", "seed=3,4", "hydra.sweep.dir=s") == 0
    capsys.readouterr()
    assert run("report", "s") == 0
    assert paste(printed(capsys, "rerun")) == 0
    assert list(map(seed_of, new_runs())) == [3, 4]


def test_the_report_has_no_command_for_an_environment_from_memory(capsys):
    border_hydra.train([*TINY, "trainer.max_opts=3", "hydra.run.dir=r"], env=lambda: gym.make("CartPole-v1"))
    capsys.readouterr()
    assert run("report", "r") == 0
    assert "repeat" not in (out := capsys.readouterr().out) and "rerun" not in out


def test_a_sweep_whose_dataset_names_code_is_continued_with_trust(capsys):
    assert run(*SHORT, *OWN["env"], "hydra.run.dir=r") == 0
    assert run("collect", "r", "--trust", "--steps", "40", "--out", "data") == 0
    Path("s").mkdir()
    Path("s/0").touch()  # the job fails, and the sweep can be continued
    sweep = ["-m", "--trust", "agent=bc", "dataset.source=data", "seed=0,1", "hydra.sweep.dir=s"]
    assert run(*SHORT, *sweep) == 1
    Path("s/0").unlink()
    assert paste(printed(capsys, "resume")) == 0
    assert summary(Path("s/0"))["status"] == "finished"


@pytest.mark.parametrize(
    ("own", "allowed"),
    [
        ("env", {"export", "load_policy"}),
        ("agent", {"make_env"}),
        ("training", {"export", "load_policy", "make_env", "eval", "collect"}),
    ],
)
def test_trust_is_asked_only_for_what_is_built(own, allowed, capsys):
    assert run(*SHORT, *OWN[own], "hydra.run.dir=r") == 0
    forget()
    sys.path.append(str(Path("my code").resolve()))  # it could be imported
    commands = {
        "export": ["--format", "numpy", "--out", "out"],
        "eval": [],
        "collect": ["--steps", "5", "--out", "data"],
        "rerun": [],
        "resume": [],
    }
    for name, arguments in commands.items():
        capsys.readouterr()
        assert main([name, "r", *arguments]) == (0 if name in allowed else 2), name
        assert ("If you trust" in capsys.readouterr().err) == (name not in allowed)
    for name in {"load_policy", "make_env"} - allowed:
        with pytest.raises(InputError, match="If you trust"):
            getattr(border_hydra, name)("r")
    if "make_env" in allowed:
        assert border_hydra.make_env("r").reset()[0].shape == (4,)
    if "load_policy" in allowed:
        policy = border_hydra.load_policy("r")
        assert policy(np.zeros(4)) in (0, 1)
    if own == "training":
        with pytest.raises(InputError, match=r"pasted\.momentum \(not trusted\)"):
            policy.agent.configure_optimizers()
    assert "pasted" not in sys.modules
