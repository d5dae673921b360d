import numpy as np
import pytest
from scipy import stats

from benchmarks.report_coverage import CASES, SEEDS, coverage
from border_hydra.report.statistics import improvement_matrix, iqm, iqm_interval


@pytest.mark.parametrize("n", range(1, 14))
def test_iqm_is_scipys_trimmed_mean(n):
    scores = np.random.default_rng(n).lognormal(size=(3, n))
    np.testing.assert_allclose(iqm(scores), stats.trim_mean(scores, 0.25, axis=-1))


@pytest.mark.parametrize("n", [2, 3])
def test_with_nothing_to_trim_the_interval_is_students(n):
    scores = np.random.default_rng(n).normal(size=n)
    np.testing.assert_allclose(iqm_interval([scores]), stats.ttest_1samp(scores, 0).confidence_interval())


def test_the_interval_by_hand():
    """Winsorized, these are 2, 2, 3, 4, 4, of variance 1. Three are kept, and t is 4.303 for two degrees."""
    width = 4.303 * (5 * 1 / (3 * 2)) ** 0.5
    np.testing.assert_allclose(iqm_interval([np.array([-50, 2, 3, 4, 90.0])]), [3 - width, 3 + width], 1e-3)


def test_one_failure_among_perfect_runs_leaves_doubt():
    low, high = iqm_interval([np.array([500, 500, 500, 500, 100.0])])
    assert low < 400 < 500 < high


def test_the_gap_between_tasks_is_no_uncertainty():
    assert iqm_interval([np.zeros(6), np.full(6, 10.0)]).tolist() == [5, 5]


def test_the_interval_ignores_the_order_of_runs_and_works_pointwise():
    scores = np.random.default_rng(2).normal(size=(2, 9))
    one_by_one = np.stack([iqm_interval([row[::-1]]) for row in scores], axis=-1)
    np.testing.assert_array_equal(iqm_interval([scores]), one_by_one)


@pytest.mark.parametrize("case", CASES)
def test_the_interval_covers_the_truth_about_as_often_as_it_should(case):
    assert all(0.92 < coverage(CASES[case], seeds, 20_000, 200_000) < 0.98 for seeds in SEEDS)


def test_improvement_is_mann_whitneys_u_averaged_over_shared_tasks():
    rng = np.random.default_rng(4)
    groups = [
        {task: rng.integers(5, size=rng.integers(1, 9)) for task in tasks} for tasks in ("ab", "ab", "b", "c")
    ]
    chances = improvement_matrix(groups)
    for i, ours in enumerate(groups):
        for j, theirs in enumerate(groups):
            shares = [
                stats.mannwhitneyu(ours[task], theirs[task]).statistic / (len(ours[task]) * len(theirs[task]))
                for task in ours.keys() & theirs.keys()
            ]
            np.testing.assert_allclose(chances[i, j], np.mean(shares) if shares else np.nan, atol=1e-12)
