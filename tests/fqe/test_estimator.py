"""Estimates against values that are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.stats import spearmanr

from benchmarks.results.tabular import Lookup, compare, small_mdp
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.fqe.estimator import Estimator

MDP = replace(small_mdp(states=8), gamma=0.8)
LINE = Spaces(Box(-1, 1, (1,)), Box(-2, 2, (1,)))


class Constant:
    spaces = LINE

    def __init__(self, action):
        self.action = action

    def act(self, obs, masks):
        return np.full((len(obs), 1), self.action, np.float32)


def paid_by_the_action(terminates):
    """Episodes of four steps, with actions from 0 to 1."""
    rng = np.random.default_rng(0)
    obs, after, action = rng.random((3, 2000, 1), np.float32)
    ends = np.arange(2000) % 4 == 3
    return Transitions(obs, action, action[:, 0].copy(), after, ends & terminates, ends & (not terminates))


@pytest.mark.slow
def test_estimates_rank_policies_and_come_near_their_values():
    exact, found = compare(MDP, policies=5, episodes=400, seed=0, updates=800)
    values = [each.estimate for each in found]
    assert spearmanr(exact, values).statistic > 0.8
    assert values == pytest.approx(exact, abs=0.1 * np.ptp(exact))
    assert not any(each.doubts("") for each in found)


def test_an_estimate_does_not_depend_on_its_company():
    estimator = Estimator(MDP.log(40, 0), MDP.spaces, MDP.gamma, 500)
    policies = [Lookup(MDP, table) for table in MDP.policies(3)]
    assert estimator(policies)[1] == estimator(policies[1:2])[0]


@pytest.mark.parametrize(("terminates", "value"), [(False, 0.8 / (1 - 0.8)), (True, 0.8 / (1 - 0.8 * 0.75))])
def test_a_timeout_is_bootstrapped_and_a_termination_is_not(terminates, value):
    (found,) = Estimator(paid_by_the_action(terminates), LINE, 0.8, 800)([Constant(0.8)])
    assert found.estimate == pytest.approx(value, rel=0.08)
    assert found.ci_low < found.estimate < found.ci_high


def test_the_datas_own_return_is_discounted():
    data = paid_by_the_action(True)
    expected = (data.reward.reshape(-1, 4) @ [1, 0.5, 0.25, 0.125]).mean()
    assert Estimator(data, LINE, 0.5).data_return == pytest.approx(expected)


def test_a_policy_that_leaves_the_datas_actions_is_doubted():
    near, far = Estimator(paid_by_the_action(True), LINE, 0.5, 500)([Constant(0.5), Constant(-1.5)])
    assert near.doubts("") == []
    assert far.straying == 1 and "in 100% of the data's states" in far.doubts("")[0]


def test_a_fit_that_is_too_short_is_doubted():
    (found,) = Estimator(paid_by_the_action(False), LINE, 0.95, 500)([Constant(0.95)])
    assert found.ci_high < 19  # the true value
    assert "has not settled" in found.doubts("")[-1]


def test_endless_episodes_need_a_discount():
    with pytest.raises(InputError, match="needs a discount below 1"):
        Estimator(paid_by_the_action(False), LINE, 1.0)


class Guesser:
    """Right about a lottery that is too fine for a small network to learn, or always wrong."""

    spaces = Spaces(Box(0, 1, (1,)), Discrete(2))

    def __init__(self, right):
        self.right = right

    def act(self, obs, masks):
        return ((obs[:, 0] * 1000).astype(int) + (not self.right)) % 2


def test_a_policys_gain_is_seen_where_the_network_cannot_learn_each_states_best_action():
    rng = np.random.default_rng(0)
    obs, action, ends = rng.random((2000, 1), np.float32), rng.integers(2, size=2000), np.ones(2000, bool)
    reward = (action == Guesser(True).act(obs, None)).astype(np.float32)
    estimator = Estimator(Transitions(obs, action, reward, obs, ends, ~ends), Guesser.spaces, 0.9, 200)
    found = estimator([Guesser(True), Guesser(False)])
    assert [each.estimate for each in found] == pytest.approx([1, 0], abs=0.05)
