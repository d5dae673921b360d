"""The examples, run as their docstrings say."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import border_hydra
from border_hydra.commands.main import main
from tests.agents.helpers import EXAMPLES
from tests.training.tiny import UNSCALED

QUICK = ["logger=none", "compile=false", "device=cpu", "trainer.warmup_period=20", "evaluation.episodes=1"]


@pytest.fixture(autouse=True)
def _restore_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def train(run_dir, *overrides):
    return border_hydra.train([*overrides, f"hydra.run.dir={run_dir}"], config_dirs=[EXAMPLES])


def in_a_new_process(arguments):
    return subprocess.run([sys.executable, "-m", "border_hydra", *arguments]).returncode


@pytest.mark.parametrize("command", [main, pytest.param(in_a_new_process, marks=pytest.mark.slow)])
def test_the_network_and_the_env_from_the_command_line_outside_the_repository(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["--config-dir", str(EXAMPLES), "agent=sac", "network=residual", "env=point_reach", *QUICK]
    assert command([*arguments, "network.kwargs.width=16", "trainer.max_opts=4", "hydra.run.dir=run"]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["status"], summary["opt_steps"]) == ("finished", 4)
    assert load_file(tmp_path / "run/last/actor.pt")["actor.stem.weight"].shape == (16, 2)
    assert load_file(tmp_path / "run/last/critic.pt")["critic1.stem.weight"].shape == (16, 4)


def test_a_pack_of_td3_learns_to_steer_towards_the_goal(tmp_path):
    tuning = ["optimizer.lr=0.01", "agent.gamma=0.5", "critic.tau=0.1", "trainer.warmup_period=1000"]
    given = ["agent=td3", "env=point_reach", "network.units=[32]", "agent.batch_size=32", *QUICK]
    train(tmp_path, *given, *tuning, "n_seeds=2", "trainer.max_opts=200")
    policies = [border_hydra.load_policy(tmp_path / f"seed-{seed}", "last", trust=True) for seed in (0, 1)]
    corners = np.float32([[0.7, 0.7], [0.7, -0.7], [-0.7, 0.7], [-0.7, -0.7]])
    for policy in policies:
        assert (np.sign(policy.act(corners)) == -np.sign(corners)).all()
    assert not np.array_equal(*(policy.act(corners / 10) for policy in policies))


def test_ppo_learns_to_hold_the_pucks_of_the_torch_simulator(tmp_path):
    """A puck that is left alone pays about 14, and one that is at the centre throughout would pay 100."""
    given = ["agent=ppo", "env=torch_simulator", "env.n_envs=256", "agent.n_epochs=4", *QUICK[:3]]
    train(tmp_path, *given, "trainer.max_opts=5")
    assert json.loads((tmp_path / "summary.json").read_text())["eval_return"] > 50


def test_an_agent_of_your_own_takes_the_place_of_a_built_in_one_of_its_name(tmp_path):
    (tmp_path / "agent").mkdir()
    shutil.copy(EXAMPLES / "agent/qr_dqn.yaml", tmp_path / "agent/dqn.yaml")
    given = ["agent=dqn", "env.id=CartPole-v1", "network=residual", *QUICK, "trainer.max_opts=4", "n_seeds=2"]
    border_hydra.train([*given, f"hydra.run.dir={tmp_path}/run"], config_dirs=[tmp_path, EXAMPLES])
    assert load_file(tmp_path / "run/seed-1/last/agent.pt")["quantiles.0.head.weight"].shape == (2 * 10, 64)


@pytest.mark.slow
def test_qr_dqn_learns_the_quantiles_of_a_gamble(tmp_path):
    given = ["agent=qr_dqn", "env.id=tests.agents.tasks:Gamble-v0", "agent.n_quantiles=4", *QUICK]
    tuning = ["network.units=[32]", "optimizer.lr=0.02", "agent.batch_size=256", "trainer.warmup_period=5000"]
    train(tmp_path, *given, *tuning, *UNSCALED, "trainer.max_opts=300")
    agent = border_hydra.load_policy(tmp_path, "last", trust=True).agent
    # It pays 4, or uniformly from 0 to 20, where Huber's loss is least at 1/2 + 19τ.
    expected = [[4] * 4, 0.5 + 19 * np.array([1, 3, 5, 7]) / 8]
    np.testing.assert_allclose(agent.quantiles(torch.ones(1, 1))[0].detach(), expected, atol=1)


def test_the_subclass_and_the_layers_in_the_docs(tmp_path, own_imports):
    subclass, layers = re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parent / "docs/extending.md").read_text(), re.S
    )
    imports = "import torch\nfrom border_hydra.networks import TrainingLayer\n"
    network = """
class Net(torch.nn.Sequential):
    def __init__(self, in_dim, out_dim):
        super().__init__(Centre(in_dim), torch.nn.Linear(in_dim, 8), Dropout(), torch.nn.Linear(8, out_dim))
"""
    (tmp_path / "cautious.py").write_text(subclass + imports + layers + network)
    given = [
        "agent=sac",
        "env.id=Pendulum-v1",
        "agent._target_=cautious.Cautious",
        "network._target_=cautious.Net",
    ]
    given += [*QUICK, "trainer.max_opts=4", "trainer.record_agent_info_interval=1"]
    for penalty in (0, 50):
        border_hydra.train(
            [*given, f"agent.penalty={penalty}", f"hydra.run.dir={tmp_path}/{penalty}"], [tmp_path]
        )
    free, cautious = (load_file(tmp_path / f"{penalty}/last/actor.pt") for penalty in (0, 50))
    assert not torch.equal(free["actor.3.bias"], cautious["actor.3.bias"])
    assert free["actor.0.mean"].any() and "spread/mean" in (tmp_path / "0/metrics.jsonl").read_text()


@pytest.mark.slow
def test_lagrangian_ppo_keeps_to_a_cost_limit_that_ppo_breaks(tmp_path):
    """Full speed costs 10. For a cost of 3, the best return is 10.95, and a constant speed gets 6."""
    given = ["env=speed_limit", *QUICK[:3], "trainer.opt_interval=640", "trainer.max_opts=60"]
    given += ["agent.batch_size=160", "agent.n_epochs=3", "network.units=[16]", "optimizer.lr=0.01"]
    given += ["agent.gamma=0.5", "trainer.eval_interval=null"]
    scores = {}
    for name, more in {"ppo": ["trainer.max_opts=10"], "lagrangian_ppo": ["agent.cost_limit=3"]}.items():
        train(tmp_path / name, f"agent={name}", *given, *more)
        policy = border_hydra.load_policy(tmp_path / name, "last", trust=True)
        risks = np.linspace(0, 1, 201, dtype=np.float32)
        speeds = policy.batch(risks[:, None])[:, 0]
        scores[name] = 20 * speeds.mean(), 20 * (speeds * risks).mean()
    assert scores["ppo"][1] > 8
    assert scores["lagrangian_ppo"][0] > 9 and scores["lagrangian_ppo"][1] < 3.15
