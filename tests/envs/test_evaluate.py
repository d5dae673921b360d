from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from border_hydra.config.run import EnvConfig, EvaluationConfig
from border_hydra.envs.evaluate import Evaluator
from border_hydra.envs.probe import env_spaces
from border_hydra.errors import InputError, NonFiniteError
from tests.envs.odd_tasks import odd, wrapper

CARTPOLE = EnvConfig("CartPole-v1")


def evaluator(config, **fields):
    return closing(Evaluator(config, EvaluationConfig(**fields), env_spaces(config)))


def player(act):
    return SimpleNamespace(
        act=lambda obs, *_, masks=None: act(obs), reset=lambda seed: None, keep=lambda rows: None
    )


@player
def lean(obs):
    return (obs[..., 2] > 0).astype(np.int64)


@player
def first_action(obs):
    return np.zeros(len(obs), np.int64)


@pytest.mark.parametrize("episodes", [0, 3, 19])
def test_batched_episodes_match_a_plain_loop(episodes):
    expected, env = [], gym.make("CartPole-v1")
    for number in range(episodes):
        obs, total, done = env.reset(seed=7 + number)[0], 0, False
        while not done:
            obs, reward, done, _, _ = env.step(int(lean.act(obs)))
            total += reward
        expected.append({"return": total, "length": total})
    with evaluator(CARTPOLE, episodes=episodes, seed=7) as e:
        assert e.run(lean) == expected


def test_nothing_carries_over_between_evaluations():
    config = EnvConfig("CartPole-v1", wrappers=(wrapper("NormalizeObservation"),), normalize_obs=False)
    with evaluator(config, epsilon=0.2) as e:
        with pytest.raises(InputError, match="without the statistics of NormalizeObservation"):
            e.run(lean)
        e.statistics = {"0.mean": np.zeros(4), "0.var": np.ones(4), "0.count": np.array(1.0)}
        first = e.run(lean)
        e.run(first_action)
        assert e.run(lean) == first


def test_epsilon_is_the_share_of_random_actions():
    config = odd(kwargs={"ends_at": 1}, info_keys=("action",))
    with evaluator(config, episodes=600, epsilon=0.3) as e:
        changed = np.mean([episode["action"] != 5 for episode in e.run(first_action)])
    assert changed == pytest.approx(0.3 * 2 / 3, abs=0.05)


def test_an_endless_episode_is_cut_and_scored_unshaped():
    with evaluator(odd(wrappers=(wrapper("NormalizeReward"),)), episodes=1, max_episode_steps=4) as e:
        assert e.run(first_action) == [
            {"return": 1 + 2 + 3 + 4, "length": 4, "is_success": 1, "success_once": 1}
        ]


@pytest.fixture
def no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    return pytest.importorskip("imageio_ffmpeg")


def test_a_video_shows_every_step_and_changes_no_score(no_display, tmp_path):
    path = tmp_path / "new folder" / "-eval 100%.mp4"
    with evaluator(CARTPOLE, episodes=2) as e:
        episodes = e.run(first_action, path)
        assert episodes == e.run(first_action)
    meta, *frames = no_display.read_frames(str(path))
    assert (meta["size"], meta["fps"]) == ((600, 400), 50)
    assert len(frames) == sum(episode["length"] + 1 for episode in episodes)
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env.reset(seed=EvaluationConfig.seed)
    first, last = (np.frombuffer(frames[i], np.uint8).astype(int) - env.render().ravel() for i in (0, -1))
    assert np.abs(first).mean() < np.abs(last).mean() / 2
    assert list(path.parent.iterdir()) == [path]


def test_a_video_that_cannot_be_made_is_refused_at_once(no_display):
    with pytest.raises(InputError, match="does not render"), evaluator(odd(), video=True):
        pass


def test_a_non_finite_action_is_blamed_on_the_policy():
    broken = player(lambda obs: np.full((len(obs), 1), np.nan, np.float32))
    config = EnvConfig("Pendulum-v1", kwargs={"disable_env_checker": True})
    with evaluator(config, episodes=1) as e, pytest.raises(NonFiniteError, match="policy had given it"):
        e.run(broken)
