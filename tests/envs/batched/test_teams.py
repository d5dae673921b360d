import gymnasium as gym
import numpy as np
import pytest

import border_hydra
from border_hydra.errors import InputError
from tests.envs.batched import corridors
from tests.envs.batched.corridors import TEAM
from tests.envs.batched.playing import config_of, started
from tests.training.tiny import DQN, PPO, train


def cells(obs):
    return obs[:, -4:].argmax(axis=1).tolist()


def test_an_agent_that_has_left_has_no_rows_until_the_teams_next_episode():
    with started(config_of(*TEAM, info_keys=("cell",))) as (envs, _):
        envs.reset(0)
        first, second, third = (envs.step(np.array(actions)) for actions in ([0, 1], [1, 1], [1, 1]))
    assert (cells(first.obs), cells(first.next_obs), first.valid) == ([0, 1], [0, 2], None)
    assert (second.reward.tolist(), second.terminated.tolist(), second.episodes) == (
        [0, 1],
        [False, True],
        {},
    )
    assert (third.valid.tolist(), third.reward.tolist()) == ([True, False], [0, 0])
    assert (cells(third.next_obs)[0], third.terminated[0], third.truncated[0]) == (2, False, True)
    means = {"return": 0.5, "length": 3, "cell": 2.5, "is_success": 0.5, "success_once": 0.5}
    assert third.episodes == {1: means}
    assert sorted(cells(envs.obs)) == [0, 1]


def test_a_time_limit_of_ours_truncates_the_agents_that_are_left():
    with started(config_of(*TEAM, max_episode_steps=2)) as (envs, _):
        envs.reset(0)
        _, last = (envs.step(np.array([1, 1])) for _ in range(2))
    assert (last.terminated.tolist(), last.truncated.tolist()) == ([False, True], [True, False])
    assert last.episodes[1]["length"] == 2


@pytest.mark.parametrize("masked", ["observation", "info"])
def test_each_agent_has_its_own_mask(masked):
    with started(config_of(TEAM[0], {"masked": masked}, n_envs=2)) as (envs, _):
        envs.reset(0)
        steps = envs.step(np.ones(4, int))
    assert steps.extras["mask"][:, 0].tolist() == [True, False, False, True]  # cells 0, 1, 1 and 0
    assert steps.extras["next_mask"][:, 0].tolist() == [False, True, True, False]


class Latecomer(corridors.Walkers):
    """The second agent arrives after one step."""

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        self.waiting, self.agents = observations.pop("walker_1"), ["walker_0"]
        return observations, infos

    def step(self, actions):
        result = super().step(actions)
        if self.waiting is not None:
            result[0]["walker_1"], self.waiting = self.waiting, None
            self.agents.append("walker_1")
        return result


def test_an_agent_that_comes_late_has_rows_from_its_first_observation():
    with started(config_of(f"{__name__}.Latecomer", {})) as (envs, _):
        envs.reset(0)
        first, second = (envs.step(np.array([0, 1])) for _ in range(2))
    assert (first.valid.tolist(), second.valid) == ([True, False], None)
    assert (cells(second.obs), cells(second.next_obs)) == ([0, 1], [0, 2])


class Unlike(corridors.Walkers):
    def action_space(self, agent):
        return gym.spaces.Discrete(3 if agent == "walker_2" else 2)


@pytest.mark.parametrize(
    ("target", "kwargs", "message"),
    [
        (
            f"{__name__}.Unlike",
            {"size": 3},
            r"walker_0 acts in Discrete\(2\) and walker_2 acts in Discrete\(3\)",
        ),
        ("mpe2.simple_adversary_v3.parallel_env", {}, "adversary_0 observes .* and agent_0 observes"),
        ("mpe2.simple_spread_v4.env", {}, "take turns"),
    ],
)
def test_a_team_that_cannot_share_a_policy_is_refused(target, kwargs, message):
    with pytest.raises(InputError, match=message), started(config_of(target, kwargs)):
        pass


class Watched(corridors.Walkers):
    def state(self):
        return np.array([[corridor.cell for corridor in self.corridors.values()]])


def test_every_row_has_the_state_beside_its_own_observation():
    with started(config_of(f"{__name__}.Watched", {})) as (envs, _):
        envs.reset(0)
        steps = envs.step(np.array([1, 1]))
    assert steps.obs.tolist() == [[1, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 1]]
    assert steps.next_obs.tolist() == [[0, 1, 0, 0, 1, 2], [0, 0, 1, 0, 1, 2]]


@pytest.mark.parametrize("masked", [None, "observation"])
@pytest.mark.parametrize(("agent", "privileged"), [(PPO, ("state",)), (DQN, ())])
def test_a_critic_gets_the_state_and_the_policy_takes_an_agents_own_observation(
    agent, privileged, masked, tmp_path
):
    given = f"env._target_={__name__}.Watched", f"env.kwargs.masked={masked or 'null'}"
    train(tmp_path, *agent, *given, "trainer.max_opts=2")
    policy, team = border_hydra.load_policy(tmp_path), border_hydra.make_env(tmp_path, trust=True)
    assert policy.spaces.privileged == privileged
    observations, _ = team.reset(seed=0)
    actions = {name: policy(obs) for name, obs in observations.items()}
    assert set(actions.values()) <= {0, 1} and (actions["walker_1"] == 1 or not masked)
