import sys
from dataclasses import dataclass

import pytest

import border_hydra
from border_hydra.agents.dqn import Dqn
from border_hydra.commands.main import main
from border_hydra.config.agents import DqnConfig
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.config.yaml_file import read_yaml
from border_hydra.runs.folder import RunFolder
from tests.training import tiny

TINY = ["experiment=sac_pendulum", "debug=default", "network.units=[8]", "trainer.max_opts=3", "device=cpu"]
CALLBACK = """
from pathlib import Path
import pytorch_lightning as pl

class Mark(pl.Callback):
    def on_train_start(self, trainer, module):
        Path("marked").touch()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rerun") / "first"
    assert main([*TINY, f"hydra.run.dir={folder}"]) == 0
    return folder


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def weights(folder):
    return (folder / "last" / "actor.pt").read_bytes()


def test_a_rerun_repeats_the_run_in_a_new_folder(run, tmp_path):
    assert main(["rerun", str(run)]) == 0
    (folder,) = tmp_path.glob("outputs/*/*")
    assert weights(folder) == weights(run)


def test_an_overridden_rate_reaches_every_part(run, tmp_path):
    folder = tmp_path / "lr=0.05, again"
    assert main(["rerun", str(run), "optimizer=adamw", "optimizer.lr=0.05", f"hydra.run.dir={folder}"]) == 0
    agent = resolve(RunFolder(folder).read_config()).agent
    parts = (agent.actor_config, agent.critic_config)
    assert {(part.opt_config.kind, part.opt_config.lr) for part in parts} == {("adamw", 0.05)}
    assert weights(folder) != weights(run)


def test_code_that_the_run_names_runs_only_with_trust(tmp_path, capsys):
    (tmp_path / "rerun_marks.py").write_text(CALLBACK)
    RunFolder(tmp_path / "theirs").write_config(compose([*TINY, "callbacks.mark._target_=rerun_marks.Mark"]))
    command = ["rerun", "theirs", "--config-dir", str(tmp_path)]

    assert main(command) == 2
    message = capsys.readouterr().err
    assert "rerun_marks.Mark" in message and "--trust" in message and "rerun_marks" not in sys.modules
    assert main([*command, "--trust"]) == 0
    assert (tmp_path / "marked").exists()


def test_config_dir_finds_a_runs_code_after_it_has_moved(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "moved_network.py").write_text("from torch.nn import Linear")
    own = ["--config-dir=old", "network._target_=moved_network.Linear", "hydra.run.dir=run"]
    assert main(["debug=default", "trainer.max_opts=2", "device=cpu", *own]) == 0
    sys.path.remove(str(tmp_path / "old"))
    (tmp_path / "old").rename("new")
    without = list(sys.path)
    collect = ["collect", "run", "--out=data", "--steps=2"]
    for command in (["eval", "run"], ["resume", "run", "trainer.max_opts=3"], collect):
        monkeypatch.setattr(sys, "path", list(without))
        del sys.modules["moved_network"]
        assert main([*command, "--trust", "--config-dir=new"]) == 0


def test_wrong_input_is_refused(run, tmp_path, capsys):
    assert main(["rerun", "absent"]) == 2
    assert main(["rerun", str(run), "critic.taus=0.1"]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "absent" in first and "Did you mean critic.tau?" in second
    assert not list(tmp_path.iterdir())


def test_another_dataset_brings_its_own_environment_and_reference_scores(run, capsys):
    assert main(["debug=default", "trainer.max_opts=1", "device=cpu", "hydra.run.dir=pole"]) == 0
    for source, out in ((run, "swings"), ("pole", "balances")):
        assert main(["collect", str(source), "--out", out, "--steps=20"]) == 0
    scores = ["dataset.ref_min_score=-1600", "dataset.ref_max_score=0"]
    offline = ["debug=default", "agent=bc", "trainer.max_opts=1", "dataset.source=swings", *scores]
    assert main([*offline, "hydra.run.dir=first"]) == 0
    assert main(["rerun", "first", "dataset.source=balances", "hydra.run.dir=second"]) == 0
    config = resolve(RunFolder("second").read_config())
    assert (config.env.id, config.dataset.ref_max_score) == ("CartPole-v1", None)

    old = RunFolder("first")  # as before format 3, which does not say where its environment came from
    old.write_summary(old.read_summary() | {"own_env": None})
    assert (
        main(["rerun", "first", "dataset.source=balances"]) == 2 and "env=default" in capsys.readouterr().err
    )
    assert main(["rerun", "first", "dataset.source=balances", "env=default"]) == 0


def test_weights_start_another_task_only_under_their_own_action_bounds(run, capsys):
    def with_bounds(*bounds):
        each = [
            f"{{_target_:gymnasium.wrappers.RescaleAction,min_action:{-b},max_action:{b}}}" for b in bounds
        ]
        return main([*TINY, f"init.run={run}", f"env.wrappers=[{','.join(each)}]"])

    assert (
        with_bounds(20.0) == 2
        and "from [-2.0] to [2.0], and this task's go from [-20.0]" in capsys.readouterr().err
    )
    assert with_bounds(20.0, 2.0) == 0


@dataclass(frozen=True)
class Window:
    steps: tuple[int, ...] = (1, 2)


@dataclass(frozen=True)
class PenalisedConfig(DqnConfig):
    penalty: float = 0.1
    window: Window = Window()


class Penalised(Dqn):
    config_class = PenalisedConfig


def test_the_defaults_of_a_config_class_of_ones_own_are_saved(tmp_path):
    given = tiny.overrides(*tiny.DQN, f"agent._target_={__name__}.Penalised", f"hydra.run.dir={tmp_path}")
    for opts in (2, 4):
        with border_hydra.build([*given, f"trainer.max_opts={opts}"], resume=True) as run:
            run.fit()
    saved = read_yaml(tmp_path / "config.yaml")["agent"]
    assert (saved["penalty"], saved["window"], run.result.opt_steps) == (0.1, {"steps": [1, 2]}, 4)
