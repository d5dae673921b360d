"""Environments and data that come from Python, and what a policy answers."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from hydra import compose, initialize_config_module

import border_hydra
from border_hydra.agents.sac import Sac
from border_hydra.commands.main import main
from border_hydra.errors import InputError
from tests.agents.helpers import as_arrays, mlp
from tests.training.tiny import (
    DQN,
    INTERRUPT,
    SAC,
    UNSCALED,
    Interrupt,
    outcome,
    overrides,
    rows,
    weights,
    write_dataset,
)


def train(run_dir, *given, **passed):
    return border_hydra.train(overrides(*given, f"hydra.run.dir={run_dir}"), **passed)


def make_cartpole():
    return gym.make("CartPole-v1")


def test_a_dictconfig_trains_as_its_overrides_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with initialize_config_module("border_hydra.conf", version_base=None):
        cfg = compose("config", overrides("agent=dqn"))
    cfg.optimizer.lr = 0.02
    result = border_hydra.train(cfg, env=make_cartpole)
    assert outcome(result.run_dir) == outcome(train(tmp_path / "plain", *DQN, "optimizer.lr=0.02").run_dir)


@pytest.mark.slow
@pytest.mark.parametrize("given", [("n_seeds=2",), ("env.n_envs=2", "env.vector=subprocess")], ids=str)
def test_a_factory_trains_as_the_id_does(given, tmp_path):
    train(tmp_path / "made", "agent=dqn", *given, env=lambda: CartPoleEnv())
    train(tmp_path / "named", *DQN, *given)
    assert "id: in-memory/CartPoleEnv" in (tmp_path / "made/config.yaml").read_text()
    member = "seed-1" if "n_seeds=2" in given else ""
    assert outcome(tmp_path / "made" / member) == outcome(tmp_path / "named" / member)


class OneSimulator(gym.Env):
    """Every instance drives the same simulator, whose episodes have seven steps that each pay 1."""

    observation_space, action_space = gym.spaces.Box(0, 7, (1,)), gym.spaces.Discrete(2)
    step_count = alive = 0

    def __init__(self):
        OneSimulator.alive += 1
        assert OneSimulator.alive == 1

    def reset(self, *, seed=None, options=None):
        OneSimulator.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        OneSimulator.step_count += 1
        return np.float32([self.step_count]), 1.0, self.step_count == 7, False, {}

    def close(self):
        OneSimulator.alive -= 1


@pytest.mark.parametrize("instance", [True, False], ids=["instance", "env.exclusive"])
def test_one_environment_serves_training_and_evaluation_in_turn(instance, tmp_path, capsys):
    env, given = (OneSimulator(), ()) if instance else (OneSimulator, ("env.exclusive=true",))
    given = ("agent=dqn", "evaluation.episodes=3", "buffer.n_step=3", INTERRUPT, *given)
    assert train(tmp_path / "whole", *given, env=env).score == 7
    # Evaluations at env steps 24 and 39 cut the episodes that began at 21 and 38.
    episodes = [
        (row["env_steps"], row["episode/return"]) for row in rows(tmp_path / "whole", "episode/return")
    ]
    assert episodes == [(step, 7) for step in (7, 14, 21, 31, 38, 46)]

    Interrupt.at = ("update", 18)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", *given, env=env)
    assert f"border_hydra.resume({str(tmp_path / 'cut')!r}, env=..., trust=True)" in capsys.readouterr().out
    assert main(["resume", str(tmp_path / "cut"), "--trust"]) == 2
    assert "border_hydra.resume(RUN, env=...)" in capsys.readouterr().err
    border_hydra.resume(tmp_path / "cut", env=env, trust=True)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    assert OneSimulator.alive == instance  # the user's own is the user's to close
    OneSimulator.alive = 0


@pytest.mark.slow
@pytest.mark.parametrize("form", [dict, lambda c: pd.DataFrame({k: list(v) for k, v in c.items()})])
def test_data_in_memory_trains_as_its_file_does_and_is_left_as_it_was(form, tmp_path):
    with np.load(write_dataset(tmp_path / "data.npz", 0)) as file:
        columns = {name: file[name].astype(np.float32) for name in file.files}
    before = {name: values.copy() for name, values in columns.items()}
    given = ("agent=iql", "dataset.normalize_obs=true", "dataset.reward_scale=3", "dataset.holdout=0.2")
    train(tmp_path / "file", *given, f"dataset.source={tmp_path / 'data.npz'}")
    train(tmp_path / "memory", *given, "trainer.max_opts=20", dataset=form(columns))
    with pytest.raises(InputError, match=r"resume\(RUN, dataset=\.\.\.\)"):
        border_hydra.resume(tmp_path / "memory", "trainer.max_opts=40")
    with pytest.raises(InputError, match="not what this run was trained on"):
        border_hydra.resume(
            tmp_path / "memory", "trainer.max_opts=40", dataset=before | {"rewards": np.ones(100)}
        )
    border_hydra.resume(tmp_path / "memory", "trainer.max_opts=40", dataset=form(columns))
    assert weights(tmp_path / "memory") == weights(tmp_path / "file")
    np.testing.assert_equal(columns, before)


@pytest.mark.parametrize(
    ("passed", "message"),
    [
        ({"env": "CartPole-v1"}, "env.id=NAME"),
        ({"env": lambda: None}, "made a NoneType"),
        ({"dataset": "data.npz"}, "dataset.source=PATH"),
        (
            {"dataset": {"observations": [[1], [1, 2]], "actions": [0, 1], "rewards": [0, 1]}},
            "column 'observations' is not one array",
        ),
    ],
)
def test_what_cannot_be_passed_is_named(passed, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", "agent=dqn", **passed)


class Shifted(gym.Env):
    observation_space = gym.spaces.Dict(a=gym.spaces.Box(-9, 9, (2,)), b=gym.spaces.Discrete(2, start=3))
    action_space = gym.spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        return {"a": np.zeros(2, np.float32), "b": 3}, {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


def test_a_discrete_policys_values_batches_and_samples(tmp_path):
    result = train(
        tmp_path,
        "agent=dqn",
        "agent.explorer=softmax",
        "agent.explorer.temperature=1",
        *UNSCALED,
        env=Shifted,
    )
    policy = border_hydra.load_policy(result.run_dir)
    a, b = np.random.default_rng(0).uniform(-9, 9, (50, 2)), np.arange(50) % 2 + 3
    q = mlp(as_arrays(policy.agent.weight_files()["qnet.pt"]), "", np.column_stack([a, b == 3, b == 4]))
    singles = [{"a": a[i], "b": b[i]} for i in range(50)]
    np.testing.assert_allclose([policy.q_values(obs) for obs in singles], q, atol=1e-5)
    assert policy.q_values(singles[0], 6) == pytest.approx(q[0, 1], abs=1e-5)
    for observations in (singles, {"a": a, "b": b}):
        assert policy.batch(observations).tolist() == (5 + q.argmax(axis=1)).tolist()
    drawn = policy.batch([singles[0]] * 4000, deterministic=False)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=8)[5:] / 4000, np.exp(q[0]) / np.exp(q[0]).sum(), atol=0.03
    )

    def sample():
        policy.reset(seed=1)
        return [policy({"a": [0, 0], "b": 3}, deterministic=False) for _ in range(30)]

    assert sample() == sample() and len(set(sample())) > 1


def test_a_continuous_policys_values_are_in_the_environments_units(tmp_path):
    """One step pays 2 whatever is done, and training sees ten times that."""
    rng = np.random.default_rng(0)
    obs, actions = 100 + 50 * rng.normal(size=(200, 3)), rng.uniform(10, 12, (200, 1))
    columns = {"obs": obs, "actions": actions, "rewards": np.full(200, 2.0), "terminals": np.ones(200)}
    given = ("agent=iql", "dataset.normalize_obs=true", "dataset.reward_scale=10", "optimizer.lr=0.05")
    result = train(tmp_path, *given, "trainer.max_opts=150", "agent.batch_size=64", dataset=columns)
    policy = border_hydra.load_policy(result.run_dir)
    assert policy.q_values(obs[0], actions[0]) == pytest.approx(2, abs=0.3)
    with pytest.raises(InputError, match=r"q_values\(obs, action\)"):
        policy.q_values(obs[0])
    np.testing.assert_allclose(policy.batch(obs[:5]), [policy(each) for each in obs[:5]], rtol=1e-5)
    drawn = policy.batch(obs, deterministic=False)
    assert drawn.min() >= 10 and drawn.max() <= 12 and (drawn != policy.batch(obs)).any()


class WithGain(Sac):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.gain = torch.nn.Linear(1, 1)

    def act(self, obs):
        return self.gain(super().act(obs))


def test_what_a_subclass_adds_is_saved_with_its_weights(tmp_path):
    result = train(tmp_path, *SAC, f"agent._target_={__name__}.WithGain")
    assert {name for file, name in weights(tmp_path) if file == "other.pt"} == {"gain.weight", "gain.bias"}
    policy, env = (
        border_hydra.load_policy(tmp_path, "last", trust=True),
        border_hydra.make_env(tmp_path, True),
    )
    obs, total = env.reset(seed=1_000_000)[0], 0
    for _ in range(25):
        obs, reward, *_ = env.step(policy(obs))
        total += reward
    assert total == pytest.approx(result.score)
