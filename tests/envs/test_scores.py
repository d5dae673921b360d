"""An evaluation's figures mean what they say, whatever the environment's habits."""

import json
import runpy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import make_env
from border_hydra.envs.probe import env_spaces
from border_hydra.errors import InputError
from tests.training.tiny import DQN, PPO, SAC, rows, train


class Scripted(gym.Env):
    """Twenty steps that pay as `pays` says. Step 3 alone is a success."""

    action_space = Discrete(2)
    shared_tick = 0

    def __init__(self, pays="one", offset=0.0, spread=0.0):
        self.pays, self.offset, self.spread = pays, offset, spread
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tick, self.before, Scripted.shared_tick = 0, None, 0
        return np.array([self.offset]), {}

    def step(self, action):
        self.tick, Scripted.shared_tick = self.tick + 1, Scripted.shared_tick + 1
        tick = Scripted.shared_tick if self.pays == "shared" else self.tick
        changed, self.before = self.before not in (None, action), action
        reward = {"change": float(changed), "vector": np.ones(2), "shared": tick / 10.5}.get(self.pays, 1.0)
        obs = np.array([self.offset + self.spread * self.np_random.normal()])
        return obs, reward, tick >= 20, False, {"success": tick == 3}


gym.register("Scripted-v0", Scripted)
ENV = "env.id=Scripted-v0"


def evaluation(result):
    return rows(result.run_dir, "eval/return")[-1]


def printed(capsys, *words):
    capsys.readouterr()
    assert main(["eval", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_success_midway_counts_once_and_one_scenario_has_no_spread(tmp_path, capsys):
    found = evaluation(train(tmp_path, ENV, "trainer.max_opts=1", "evaluation.episodes=3"))
    assert (found["eval/success_once"], found["eval/is_success"]) == (1, 0) and "eval/return_std" not in found
    shown = printed(capsys, tmp_path)
    assert (shown["success_once"], shown["success_rate"], shown["return_std"]) == (1, 0, None)


def test_an_on_policy_agent_is_also_scored_with_its_actions_sampled(tmp_path):
    """A fair coin changes its action at half of 19 steps, and the greedy policy at none."""
    given = *PPO, ENV, "env.kwargs.pays=change", "trainer.max_opts=1", "evaluation.episodes=16"
    greedy = evaluation(train(tmp_path / "greedy", *given))
    assert greedy["eval/return"] == 0 and greedy["eval/sampled_return"] == pytest.approx(9.5, abs=2)
    sampled = train(tmp_path / "sampled", *given, "evaluation.deterministic=false")
    assert sampled.score == greedy["eval/sampled_return"]
    for name, actions in (("greedy", 1), ("sampled", 2)):
        assert len(set(border_hydra.load_policy(tmp_path / name).batch(np.zeros((40, 1))))) == actions
    for name, flags, actions in (("drawing", [], 2), ("fixed", ["--deterministic"], 1)):
        out = tmp_path / name / "policy.py"
        assert main(["export", str(tmp_path / "sampled"), "--format=numpy", f"--out={out}", *flags]) == 0
        policy = runpy.run_path(str(out))["Policy"]()
        assert len({int(policy([0.0])) for _ in range(40)}) == actions


def test_eval_plays_other_episodes_than_those_that_picked_the_weights(tmp_path, capsys):
    result = train(tmp_path, *SAC, "trainer.max_opts=1", "evaluation.episodes=3")
    own, fresh = printed(capsys, tmp_path, "--seed=1000000"), printed(capsys, tmp_path)
    assert own["return_mean"] == pytest.approx(result.score)
    assert set(own["returns"]).isdisjoint(fresh["returns"])


@pytest.mark.parametrize("agent", [DQN, PPO], ids=["dqn", "ppo"])
def test_instances_that_share_a_simulator_are_not_used_side_by_side(agent, tmp_path):
    given = *agent, ENV, "env.kwargs.pays=shared", "trainer.max_opts=2", "evaluation.episodes=4"
    assert train(tmp_path / "run", *given).score == pytest.approx(sum(range(21)) / 10.5)
    assert border_hydra.resume(tmp_path / "run", "trainer.max_opts=3").score == pytest.approx(20)
    with pytest.raises(InputError, match="needs an instance of Scripted-v0 for each"):
        train(tmp_path / "pack", *given, "n_seeds=2")


def test_a_vector_of_rewards_is_refused(tmp_path):
    with pytest.raises(InputError, match="a reward is one number"):
        train(tmp_path, ENV, "env.kwargs.pays=vector")


@pytest.mark.parametrize(("spread", "lost"), [(400, True), (4e6, False), (0, False)])
def test_an_offset_that_float32_cannot_see_past_stops_the_run(spread, lost, tmp_path):
    given = f"env.kwargs={{offset:1.5e11,spread:{spread}}}", "trainer.warmup_period=510", "trainer.max_opts=1"
    assert ("Subtract that offset" in str(train(tmp_path, ENV, *given).error)) == lost


def test_and_so_does_one_in_a_table(tmp_path):
    obs = np.random.default_rng(0).normal([0, 1.5e11], [1, 400], (20, 2))
    np.savez(
        tmp_path / "log.npz",
        observations=obs,
        actions=np.arange(20) % 2,
        rewards=obs[:, 0],
        terminals=np.ones(20),
    )
    with pytest.raises(InputError, match=r"column 'observations': entry 1 is about 1\.5e"):
        train(tmp_path / "run", "agent=bc", f"dataset.source={tmp_path}/log.npz")


class BootstrapOnTimeLimit(gym.Wrapper):
    pass


def test_a_wrapper_that_is_only_named_like_a_time_limit_leaves_the_registered_one():
    env = make_env(EnvConfig("Pendulum-v1", wrappers=({"_target_": f"{__name__}.BootstrapOnTimeLimit"},)))
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(200)][-1]


def test_a_longer_time_limit_among_the_wrappers_holds():
    longer = ({"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 250},)
    env = make_env(EnvConfig("Pendulum-v1", wrappers=longer))
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(250)] == [False] * 249 + [True]
    with pytest.raises(InputError, match="one of 100 beneath it"):
        env_spaces(EnvConfig("Pendulum-v1", max_episode_steps=100, wrappers=longer), check_limit=True)
