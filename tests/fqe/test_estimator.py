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
    assert sum(each.ci_low < true < each.ci_high for each, true in zip(found, exact, strict=True)) >= 4


def test_an_estimate_does_not_depend_on_its_company():
    estimator = Estimator(MDP.log(60, 0), MDP.spaces, MDP.gamma, 500)
    policies = [Lookup(MDP, table) for table in MDP.policies(3)]
    assert estimator(policies)[1] == estimator(policies[1:2])[0]


@pytest.mark.parametrize(("terminates", "value"), [(False, 0.8 / (1 - 0.8)), (True, 0.8 / (1 - 0.8 * 0.75))])
def test_a_timeout_is_bootstrapped_and_a_termination_is_not(terminates, value):
    (found,) = Estimator(paid_by_the_action(terminates), LINE, 0.8, 800)([Constant(0.8)])
    assert found.estimate == pytest.approx(value, rel=0.08)
    assert found.ci_low < found.estimate < found.ci_high


def test_the_logged_policy_is_measured_alike_and_differences_are_paired():
    data = paid_by_the_action(True)
    data.action[...] = 0.5
    data.reward[...] += 3 * np.sin(1000 * data.obs[:, 0])  # luck, which all policies share
    estimator = Estimator(replace(data, terminated=np.ones(2000, bool)), LINE, 0.5)
    (same,), logged = estimator([Constant(0.5)]), estimator.logged
    assert logged.estimate == pytest.approx(data.reward.mean(), abs=0.02)
    assert same.difference == pytest.approx(same.estimate - logged.estimate)
    assert same.difference_low <= 0 <= same.difference_high
    assert same.difference_high - same.difference_low < 0.3 * (same.ci_high - same.ci_low)


def test_a_policy_that_leaves_the_datas_actions_gets_no_figure():
    near, far = Estimator(paid_by_the_action(True), LINE, 0.5, 500)([Constant(0.5), Constant(-1.5)])
    assert near.estimate and near.why_none is None
    assert far.estimate is None and "in 100% of the data's states" in far.why_none


def test_a_fit_that_is_too_short_is_corrected():
    (found,) = Estimator(paid_by_the_action(False), LINE, 0.95, 200)([Constant(0.95)])
    assert found.ci_low < 19 <= found.ci_high and found.estimate == pytest.approx(19, abs=1)


def test_a_run_with_no_end_is_valued_over_all_its_states():
    """The level is paid, and stays as it is within a stretch. Its first rows are unlike the rest."""
    level = np.float32(np.arange(2000) % 100 > 0)[:, None]
    never, first = np.zeros(2000, bool), level[:, 0] == 0
    data = Transitions(level, 0 * level, level[:, 0], 1 + 0 * level, never, never, first=first)
    assert Estimator(data, LINE, 0.5, 200, endless=True).logged.estimate == pytest.approx(1.99, abs=0.02)
    assert Estimator(data, LINE, 0.5, 200).logged.estimate == pytest.approx(1, abs=0.02)


def test_the_fits_are_compiled(caplog):
    assert (
        Estimator(paid_by_the_action(True), LINE, 0.5, 200).logged.estimate and "eagerly" not in caplog.text
    )


def test_too_few_episodes_are_refused():
    with pytest.raises(InputError, match="10 or more episodes"):
        Estimator(paid_by_the_action(True).select(slice(36)), LINE, 0.5)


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


@pytest.mark.parametrize(("stated", "value"), [(1, 0.5), (2, None)])
def test_propensities_undo_a_choice_that_the_observations_do_not_show(stated, value):
    """The logger took action 1 mostly where it knew that it would pay, which is half of the time."""
    rng = np.random.default_rng(0)
    pays, obs, ends = rng.random(4000) < 0.5, np.zeros((4000, 1), np.float32), np.ones(4000, bool)
    action = (rng.random(4000) < (chance := np.where(pays, 0.9, 0.2))).astype(int)
    propensity = np.where(action, chance, 1 - chance) / stated
    data = Transitions(obs, action, np.float32(pays * action), obs, ends, ends, propensity=propensity)
    (found,) = Estimator(data, Guesser.spaces, 1.0, 50)([Guesser(False)])
    assert found.estimate == (value and pytest.approx(value, abs=0.03))
    assert value or "importance weights average" in found.why_none
