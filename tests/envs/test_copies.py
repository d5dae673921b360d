import os
import select
import signal
import subprocess
import sys
import traceback
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import make_env
from border_hydra.envs.copies.copies import EnvCopies
from border_hydra.envs.probe import env_spaces
from border_hydra.errors import InputError, NonFiniteError
from tests.envs.odd_tasks import odd, wrapper
from tests.envs.stored import stored
from tests.envs.transitions import transitions


def open_pool(config, seed=0, spaces=None):
    return closing(EnvCopies(config, spaces or env_spaces(config), np.random.default_rng(seed)))


def play(pool, steps, spaces=None, seed=0):
    """Random actions if `spaces` is given, else action 0."""
    rng, played = np.random.default_rng(seed), []
    for _ in range(steps):
        masks = [None] * len(pool.obs) if pool.masks is None else pool.masks
        played += transitions(pool.step([spaces.random_action(rng, mask) if spaces else 0 for mask in masks]))
    return played


def test_a_time_limit_truncates_and_keeps_the_last_observation():
    with open_pool(odd(max_episode_steps=2)) as pool:
        steps = play(pool, 3)
        assert pool.obs.tolist() == [[1]]
    assert [(t.obs[0], t.next_obs[0], t.terminated, t.truncated) for t in steps] == [
        (0, 1, False, False),
        (1, 2, False, True),
        (0, 1, False, False),
    ]


def test_an_episode_reports_its_return_length_success_and_info(caplog):
    with open_pool(odd(kwargs={"ends_at": 3}, info_keys=("action", "label", "acton"))) as pool:
        steps = play(pool, 6)
    episode = {"return": 6, "length": 3, "is_success": 1, "success_once": 1, "action": 5}
    assert [t.episode for t in steps] == [None, None, episode] * 2
    assert steps[2].terminated and not steps[2].truncated
    assert len(caplog.records) == 2 and "Did you mean action?" in caplog.text


def test_reshaped_rewards_leave_the_reported_return_alone():
    with open_pool(odd(kwargs={"ends_at": 3}, wrappers=(wrapper("ClipReward", max_reward=1.5),))) as pool:
        steps = play(pool, 3)
    assert [t.reward for t in steps] == [1, 1.5, 1.5] and steps[-1].episode["return"] == 6


def test_atari_trains_on_clipped_lives_and_reports_the_whole_game():
    pytest.importorskip("ale_py")
    config = EnvConfig("ALE/SpaceInvaders-v5")
    spaces, steps, rng = env_spaces(config), [], np.random.default_rng(0)
    with open_pool(config, spaces=spaces) as pool:
        seed = pool.state_dict()["envs"][0]["seed"]
        while not steps or steps[-1].episode is None:
            steps += transitions(pool.step([spaces.random_action(rng)]))
    with make_env(config) as game:
        lives = game.reset(seed=seed)[1]["lives"]
        rewards, over = zip(*(game.step(int(t.action))[1:3] for t in steps), strict=True)
    assert max(rewards) > 1 and [t.reward for t in steps] == np.sign(rewards).tolist()
    assert sum(over) == over[-1] == 1
    assert sum(t.terminated for t in steps) in (lives, lives + 1)  # the game can outlast its last life
    assert steps[-1].episode == {"return": sum(rewards), "length": len(steps)}


@pytest.mark.parametrize("task", ["CartPole-v1", "Taxi"])
def test_copies_differ_and_workers_with_slices_of_them_change_nothing(task, monkeypatch):
    monkeypatch.setattr("border_hydra.envs.copies.workers.worker_count", lambda n_envs: 2)
    config = EnvConfig(task, n_envs=5, max_episode_steps=25)
    spaces = env_spaces(config, masks=True)
    with open_pool(config) as here, open_pool(replace(config, vector="subprocess")) as there:
        assert not np.array_equal(*here.obs[:2])
        expected = play(here, 60, spaces)
        np.testing.assert_equal(play(there, 60, spaces), expected)
        state = stored(there.state_dict())
        following = play(here, 30, spaces)
        play(there, 7, spaces)
        assert there.load_state_dict(state)
        np.testing.assert_equal(play(there, 30, spaces), following)
    assert [t.env for t in expected[:6]] == [0, 1, 2, 3, 4, 0] and any(t.episode for t in expected)


NORMALISED = (wrapper("NormalizeObservation"), wrapper("NormalizeReward"))
STICKY = (wrapper("StickyAction", repeat_action_probability=0.5), wrapper("DelayObservation", delay=2))
RESUMABLE = {
    "cartpole": (None, EnvConfig("CartPole-v1", n_envs=3), 100),
    "pendulum": (None, EnvConfig("Pendulum-v1", max_episode_steps=30), 70),
    "at a reset": (None, EnvConfig("Pendulum-v1", max_episode_steps=30), 60),
    "tuple": (None, EnvConfig("Blackjack-v1"), 20),
    "running statistics": (None, EnvConfig("CartPole-v1", wrappers=NORMALISED), 100),
    "sticky": (None, EnvConfig("CartPole-v1", wrappers=STICKY), 100),
    "own wrapper": (
        None,
        EnvConfig("CartPole-v1", wrappers=({"_target_": "tests.envs.odd_tasks.VisitBonus"},)),
        100,
    ),
    "own state_dict": (None, odd("Curriculum", {"ends_at": 4}), 10),
    "action_space.sample": (None, odd(kwargs={"ends_at": 5, "fault": "space_sample"}), 14),
    "hopper": ("mujoco", EnvConfig("Hopper-v5"), 100),
    "fetch": ("gymnasium_robotics", EnvConfig("FetchReachDense-v4", max_episode_steps=15), 40),
    "maze": ("gymnasium_robotics", EnvConfig("PointMaze_UMaze-v3", max_episode_steps=30), 70),
    "lander": ("Box2D", EnvConfig("LunarLander-v3", {"enable_wind": True}), 250),
    "walker": ("Box2D", EnvConfig("BipedalWalker-v3", max_episode_steps=120), 590),
    "atari": ("ale_py", EnvConfig("ALE/Breakout-v5", max_episode_steps=70), 130),
}


@pytest.mark.parametrize("name", RESUMABLE)
def test_a_fresh_pool_continues_bit_for_bit(name):
    module, config, steps = RESUMABLE[name]
    if module:
        pytest.importorskip(module)
    spaces = env_spaces(config)
    with open_pool(config, 0, spaces) as unbroken, open_pool(config, 1, spaces) as resumed:
        assert any(t.episode for t in play(unbroken, steps, spaces))
        assert resumed.load_state_dict(stored(unbroken.state_dict()))
        np.testing.assert_array_equal(resumed.obs, unbroken.obs)
        expected = play(unbroken, steps // 2, spaces, seed=1)
        np.testing.assert_equal(play(resumed, steps // 2, spaces, seed=1), expected)
    assert any(t.episode for t in expected)


@pytest.mark.parametrize("fault", ["unseeded_obs", "unseeded_reward"])
def test_an_episode_that_does_not_repeat_is_replaced(fault):
    config = odd(kwargs={"fault": fault, "ends_at": 6})
    with open_pool(config) as first, open_pool(config) as second:
        play(first, 5)  # the difference, at step 3, no longer shows in the current observation
        assert not second.load_state_dict(stored(first.state_dict()))
        assert second.obs.tolist() == [[0]] and play(second, 6)[-1].episode["length"] == 6


def test_a_replay_that_ends_early_is_not_exact():
    with open_pool(odd()) as first, open_pool(odd(kwargs={"ends_at": 2})) as second:
        play(first, 5)
        assert not second.load_state_dict(first.state_dict())


def test_another_number_of_copies_is_refused():
    with (
        open_pool(odd()) as one,
        open_pool(odd(n_envs=2)) as two,
        pytest.raises(InputError, match="n_envs=2"),
    ):
        two.load_state_dict(one.state_dict())


@pytest.mark.parametrize(("fault", "message"), [("obs", "observation with nan"), ("reward", "reward inf")])
def test_non_finite_values_stop_with_their_source(fault, message):
    with (
        open_pool(odd(kwargs={"fault": fault})) as pool,
        pytest.raises(NonFiniteError, match=message) as error,
    ):
        play(pool, 3)
    assert "Counter-v0" in str(error.value) and "step 3" in str(error.value)


@pytest.mark.parametrize("vector", ["sync", "subprocess"])
def test_an_exception_keeps_its_type_and_traceback(vector):
    with (
        open_pool(odd(kwargs={"fault": "raise"}, vector=vector)) as pool,
        pytest.raises(ZeroDivisionError) as e,
    ):
        play(pool, 3)
    assert "in misbehave" in "".join(traceback.format_exception(e.value))


def test_a_worker_that_dies_is_reported():
    config = odd(kwargs={"fault": "exit"}, vector="subprocess")
    with open_pool(config) as pool, pytest.raises(RuntimeError, match="status 7"):
        play(pool, 3)


def test_workers_take_a_local_class_ignore_signals_and_end_on_close():
    class Local(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, 0.0, True, False, {"pid": os.getpid()}

    gym.register("Local-v0", Local, disable_env_checker=True)
    try:
        with open_pool(EnvConfig("Local-v0", vector="subprocess", info_keys=("pid",))) as pool:
            pid = int(play(pool, 1)[0].episode["pid"])
            assert pid != os.getpid()
            for number in (signal.SIGINT, signal.SIGTERM):
                os.kill(pid, number)
                assert play(pool, 1)[0].episode["pid"] == pid
    finally:
        del gym.registry["Local-v0"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_stuck_worker_exits_when_its_parent_is_killed():
    script = """
import numpy as np
from border_hydra.envs.probe import env_spaces
from border_hydra.envs.copies.copies import EnvCopies
from tests.envs.odd_tasks import odd

config = odd(kwargs={"fault": "hang"}, vector="subprocess")
pool = EnvCopies(config, env_spaces(config), np.random.default_rng(0))
while True:
    pool.step([0])
"""
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, stdout=subprocess.PIPE) as parent:
        line = parent.stdout.readline()
        parent.kill()
        assert line == b"hanging\n"
        # The worker shares this pipe, which therefore closes only when it has gone too.
        assert select.select([parent.stdout], [], [], 60)[0] and parent.stdout.read() == b""


class Loose(gym.Env):
    """Its flags are arrays, its instances fill one info, and it may run out of data."""

    observation_space, action_space, info = gym.spaces.Discrete(1), gym.spaces.Discrete(2), {}

    def __init__(self, ends):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        self.ending = iter([False, self.ends])
        return 0, {}

    def step(self, action):
        self.info["is_success"] = action
        return 0, 0.0, np.array([next(self.ending)]), False, self.info


gym.register("Loose-v0", Loose, disable_env_checker=True)


def test_each_copy_keeps_its_own_flags_and_info():
    with open_pool(EnvConfig("Loose-v0", {"ends": True}, n_envs=2)) as pool:
        steps = [pool.step([1, 0]) for _ in range(2)][-1]
    assert steps.terminated.tolist() == [True, True]
    assert [episode["is_success"] for episode in steps.episodes.values()] == [1, 0]


def test_a_stop_iteration_in_an_environment_is_not_swallowed():
    with open_pool(EnvConfig("Loose-v0", {"ends": False}, n_envs=2)) as pool, pytest.raises(StopIteration):
        play(pool, 3)
