"""The statistics that observations and rewards are scaled by."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import border_hydra
from border_hydra.agents import Batch
from border_hydra.agents.core.scaling import Scaling
from border_hydra.commands.main import main
from border_hydra.config.agents import SacConfig
from border_hydra.config.run import EnvConfig, RunConfig
from border_hydra.datasets.moments import Moments
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.wrapper_statistics import load, pooled
from border_hydra.errors import InputError
from border_hydra.training.statistics import Statistics, obs_mean_and_scale
from tests.envs.transitions import Transition, block
from tests.training.tiny import (
    DQN,
    PPO,
    SAC,
    interrupted_and_resumed,
    overrides,
    rows,
    train,
    weights,
    write_dataset,
)

NEITHER = "env.normalize_obs=false", "env.normalize_reward=false"


class Level(gym.Env):
    """One step at a level of 10,000 or 10,001. Naming it pays 1,000."""

    observation_space, action_space = Box(0, 2e4, (1,)), Discrete(2)

    def __init__(self, base=10_000):
        self.base = base

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = int(self.np_random.integers(2))
        return np.float32([self.base + self.level]), {}

    def step(self, action):
        return np.float32([self.base + self.level]), 1000.0 * (action == self.level), True, False, {}


gym.register("Level-v0", Level)


def following(width, **choices):
    spaces = Spaces(
        Box(-np.inf, np.inf, (width,)), Discrete(2), standardized=True, scaled_rewards=True, **choices
    )
    scaling = Scaling(spaces)
    return scaling, Statistics(scaling, spaces, RunConfig(SacConfig(), env=EnvConfig(n_envs=2)), lambda: 0.9)


def test_the_statistics_are_those_of_all_observations_and_discounted_returns():
    rng, (scaling, statistics) = np.random.default_rng(0), following(3)
    obs, returns, episodes = rng.normal([0, 50, -3], [1, 2, 20], (3000, 3)), [], [[], []]
    for step, row in enumerate(obs):
        env, reward, (terminated, truncated) = step % 2, rng.normal(2), rng.random(2) < 0.05
        statistics.add(block(Transition(env, row, None, reward, row, terminated, truncated, None)))
        episodes[env].append(reward)
        returns.append(np.polyval(episodes[env], 0.9))
        if terminated or truncated:
            episodes[env] = []
        statistics.publish_if_stale()
        assert step - scaling.obs_count < max(1, step / 64)
    statistics.publish_obs()
    statistics.publish_returns()
    np.testing.assert_allclose(scaling.obs(torch.tensor(obs)), (obs - obs.mean(0)) / obs.std(0), atol=1e-4)
    assert scaling.value(torch.tensor(1.0)).item() == pytest.approx(np.std(returns), rel=1e-5)
    assert scaling.obs(torch.tensor([99.0, -99, -3]))[:2].tolist() == [10, -10]


@pytest.mark.parametrize(("clipped", "rare", "loss"), [(False, 10, -5), (True, 10, -10)])
def test_a_rare_value_widens_the_scale_unless_it_is_to_be_clipped(clipped, rare, loss):
    scaling, statistics = following(2, clipped=clipped)
    for step in range(10_000):
        row, reward = np.float32([4e-8, 3 * (step == 9_000)]), -1e6 * (step == 9_999)
        statistics.add(block(Transition(0, row, None, reward, row, True, False, None)))
        statistics.publish_if_stale()  # at once for the loss, which the next batch may hold
    obs = torch.tensor([[123.0, 3], [0, 1.5]])
    batch = scaling.batch(Batch(obs, None, torch.tensor([-1e6, 0]), obs, None, None, None))
    assert batch.reward.tolist() == [loss, 0]
    # The first column never varied. Clipping cannot tell half of the rare value from all of it.
    np.testing.assert_allclose(batch.obs, [[0, rare], [0, rare if clipped else 5]], atol=1e-3)


def test_an_images_channel_has_one_scale():
    spaces = Spaces(Box(-np.inf, np.inf, (5, 5, 2)), Discrete(2), image_leaves=[0], standardized=True)
    grids = np.random.default_rng(0).normal(np.arange(50).reshape(5, 5, 2), 1, (40, 5, 5, 2)) * [1, 1000]
    mean, scale = (
        each.reshape(25, 2) for each in obs_mean_and_scale(spaces, Moments.of(grids.reshape(40, -1)))
    )
    np.testing.assert_allclose(mean, [grids.mean((0, 1, 2))] * 25)
    np.testing.assert_allclose(scale, [grids.std((0, 1, 2))] * 25)


@pytest.mark.parametrize(
    ("keys", "count"),
    [((), 149), (("env.normalize_obs=false",), 100), (("dataset.normalize_obs=false",), 49)],
)
def test_a_dataset_and_the_collected_steps_each_count_unless_told_not_to(keys, count, tmp_path):
    data = f"dataset.source={write_dataset(tmp_path / 'data.npz', 0)}", "dataset.online=true"
    train(tmp_path / "run", *SAC, *data, *keys, "buffer.capacity=200")
    found = border_hydra.load_policy(tmp_path / "run", "last").agent.scaling.obs_count
    assert count - 3 <= found <= count


def test_recorded_values_are_in_the_tasks_rewards(tmp_path):
    train(tmp_path, *DQN, f"env.id={__name__}:Level-v0", "agent.record_verbose_level=2")
    assert 200 < rows(tmp_path, "tgt_mean/mean")[-1]["tgt_mean/mean"] < 1000  # half of the steps pay 1,000


@pytest.mark.slow
@pytest.mark.parametrize("agent", [DQN, PPO], ids=["dqn", "ppo"])
def test_the_policy_takes_its_statistics_along(agent, tmp_path):
    opts = 500 if agent is DQN else 25
    given = (*agent, f"env.id={__name__}:Level-v0", f"trainer.max_opts={opts}", "optimizer.lr=0.01")
    given += ("evaluation.episodes=16", "trainer.eval_interval=null")
    assert train(tmp_path / "plain", *given, *NEITHER).score < 900
    assert train(tmp_path / "run", *given).score == 1000
    policy = border_hydra.load_policy(tmp_path / "run", "last", trust=True)
    assert (
        main(["export", str(tmp_path / "run"), "--trust", "--format=numpy", f"--out={tmp_path / 'out'}"]) == 0
    )
    exported = runpy.run_path(str(tmp_path / "out/policy.py"))["Policy"]()
    levels = np.float32([[10_000], [10_001]])
    assert policy.batch(levels).tolist() == exported(levels).tolist() == [0, 1]
    if agent is DQN:
        np.testing.assert_allclose(policy.q_values(levels[1]), [0, 1000], atol=150)
    else:  # the statistics stand still while a later rollout is collected and learned from
        train(tmp_path / "two", *given, "trainer.max_opts=2")
        assert border_hydra.load_policy(tmp_path / "two", "last", trust=True).agent.scaling.obs_count == 24


@pytest.mark.slow
@pytest.mark.parametrize("way", [(), ("compile=true", "n_seeds=2")], ids=["eager", "compiled-packed"])
def test_a_replaying_agent_resumes_exactly(way, tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("env step", 5), ("update", 17)], *SAC, *way)
    assert cut == whole


def test_a_run_that_starts_from_weights_goes_on_from_their_statistics(tmp_path):
    train(tmp_path / "first", *SAC)
    train(tmp_path / "second", *SAC, f"init.run={tmp_path / 'first'}")
    counts = [
        border_hydra.load_policy(tmp_path / run, "last").agent.scaling.obs_count
        for run in ("first", "second")
    ]
    assert counts[0] == 49 and 96 <= counts[1] <= 98
    train(tmp_path / "third", *SAC, *NEITHER, f"init.run={tmp_path / 'first'}")
    kept = [weights(tmp_path / run)["statistics.pt", "obs_scale"] for run in ("first", "third")]
    assert kept[0] == kept[1]


def test_weights_statistics_are_widened_for_a_dataset_that_lies_beyond_them(tmp_path):
    x, start = np.linspace(-1, 1, 51), ()
    for name, (wide, varies, pays) in {"first": (1, 0, 0), "second": (1000, 1, 1e4)}.items():
        obs = np.stack([x, wide * x, varies * x], 1)
        np.savez(tmp_path / name, obs=obs, actions=x, rewards=pays * x, dones=x < 2)
        train(
            tmp_path / name, "agent=iql", f"dataset.source={tmp_path / name}.npz", "dataset.holdout=0", *start
        )
        start = (f"init.run={tmp_path / name}",)
    scaling = border_hydra.load_policy(tmp_path / "second").agent.scaling
    np.testing.assert_allclose(scaling.obs_scale, [x.std(), 100, x.std()], rtol=1e-5)
    assert scaling.return_scale == pytest.approx(1e4 * x.std())


def test_a_fitted_wrapper_of_the_users_keeps_its_statistics(tmp_path):
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    env.obs_rms.mean, env.obs_rms.count, env.update_running_mean = np.full(4, 3.0), 1e5, False
    border_hydra.train([*overrides("agent=dqn", "trainer.max_opts=1"), f"hydra.run.dir={tmp_path}"], env=env)
    assert env.obs_rms.mean.tolist() == [3] * 4 and load(tmp_path / "last")["0.count"] == 1e5


def test_data_recorded_through_the_wrapper_is_evaluated_through_it(tmp_path):
    for name, kept in (("raw", ()), ("normalised", ("env.normalize_obs=false",))):
        train(tmp_path / name, *DQN, WRAPPER, *kept)
        assert main(["collect", str(tmp_path / name), f"--out={tmp_path / name}-data", "--steps=30"]) == 0
        run = train(tmp_path / f"{name}-bc", "agent=bc", f"dataset.source={tmp_path / name}-data").run_dir
        first = (env.reset(seed=0)[0] for env in (border_hydra.make_env(run), gym.make("CartPole-v1")))
        assert np.array_equal(*first) == (name == "raw")


def test_weights_that_lost_their_statistics_are_refused(tmp_path):
    train(tmp_path, *PPO, "trainer.max_opts=1")
    assert sorted(file.name for file in (tmp_path / "last").iterdir()) == [
        "actor.pt",
        "critic.pt",
        "statistics.pt",
    ]
    (tmp_path / "last/statistics.pt").unlink()
    with pytest.raises(InputError, match=r"statistics\.pt"):
        border_hydra.load_policy(tmp_path, "last")


WRAPPER = "env.wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation}]"
BENEATH = WRAPPER.replace("]", ",{_target_:border_hydra.envs.wrappers.KeepEntries,entries:[0]}]")


def test_gymnasiums_wrapper_gives_way_so_that_the_policy_takes_raw_observations(tmp_path):
    train(tmp_path / "plain", *DQN)
    train(tmp_path / "wrapped", *DQN, WRAPPER)
    assert weights(tmp_path / "wrapped") == weights(tmp_path / "plain")
    first = [
        env.reset(seed=0)[0] for env in (border_hydra.make_env(tmp_path / "wrapped"), gym.make("CartPole-v1"))
    ]
    np.testing.assert_array_equal(*first)


@pytest.mark.parametrize("more", [("env.n_envs=2",), ("env.exclusive=true",)], ids=["copies", "exclusive"])
def test_beneath_another_wrapper_gymnasiums_takes_its_statistics_along(more, tmp_path, capsys):
    given = (*DQN, f"env.id={__name__}:Level-v0", BENEATH, *more)
    given += ("evaluation.episodes=16", "optimizer.lr=0.02", "trainer.eval_interval=200")
    run = tmp_path / "run"
    assert train(run, *given, "env.kwargs.base=10", "trainer.max_opts=400").score == 1000
    assert main(["eval", str(run), "--trust", "--json"]) == 0
    assert '"return_mean": 1000.0' in capsys.readouterr().out
    env = border_hydra.make_env(run, trust=True, weights="last")
    seen = sorted({env.reset(seed=seed)[0].item() for seed in range(20)})
    np.testing.assert_allclose(seen, [-1, 1], atol=0.2)
    again = train(tmp_path / "again", *given, "env.kwargs.base=10", "trainer.max_opts=1", f"init.run={run}")
    counts = [load(each / "last")["0.count"] for each in (run, again.run_dir)]
    assert 0 < counts[1] - counts[0] < 30


def test_the_copies_statistics_are_pooled():
    parts = np.split(np.random.default_rng(0).normal([0, 9], [1, 3], (100, 2)).cumsum(0), [30])
    found = pooled([{"0.mean": x.mean(0), "0.var": x.var(0), "0.count": np.array(len(x))} for x in parts])
    whole = np.concatenate(parts)
    np.testing.assert_allclose([found["0.mean"], found["0.var"]], [whole.mean(0), whole.var(0)])
