"""Other packages' tasks, each from one command, and `env.action_repeat`."""

import gymnasium as gym
import numpy as np
import pytest

from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import make_env
from tests.training.tiny import PPO, interrupted_and_resumed


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        (
            "agent=dqn",
            "env.id=MinAtar/Seaquest-v1",
            "env.kwargs.sticky_action_prob=0.9",
            "env.max_episode_steps=4",
        ),
        (*PPO, "env.id=MiniGrid-DoorKey-5x5-v0"),
        (*PPO, "env.id=popgym-MineSweeperEasy-v0", "network.memory=gru", "agent.sequence_length=4"),
        ("agent=sac", "env.id=CarRacing-v3", "env.action_repeat=2", "env.max_episode_steps=10"),
    ],
    ids=["minatar", "minigrid", "popgym", "carracing"],
)
def test_it_trains_and_resumes_exactly(given, tmp_path):
    given += ("trainer.max_opts=5", "trainer.eval_interval=5", "network.image_features=4")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 2)], *given)
    assert cut == whole


def test_a_repeated_action_adds_up_its_rewards_until_the_episode_ends():
    repeating, plain = (
        make_env(EnvConfig("Pendulum-v1", action_repeat=3, max_episode_steps=5)),
        gym.make("Pendulum-v1"),
    )
    repeating.reset(seed=0), plain.reset(seed=0)
    for action, times in (([1.0], 3), ([-1.0], 2)):
        obs, reward, _, truncated, _ = repeating.step(action)
        steps = [plain.step(action) for _ in range(times)]
        np.testing.assert_array_equal(obs, steps[-1][0])
        assert (reward, truncated) == (sum(step[1] for step in steps), times == 2)
