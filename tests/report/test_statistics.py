import numpy as np
import pytest

from border_hydra.report.statistics import improvement_matrix, iqm, iqm_interval

stats = pytest.importorskip("scipy.stats")


@pytest.mark.parametrize("n", range(1, 14))
def test_iqm_is_scipys_trimmed_mean(n):
    scores = np.random.default_rng(n).lognormal(size=(3, n))
    np.testing.assert_allclose(iqm(scores), stats.trim_mean(scores, 0.25, axis=-1))


@pytest.mark.parametrize("sizes", [(12,), (40,), (6, 9, 15)])
def test_the_interval_is_scipys_stratified_percentile_bootstrap(sizes):
    rng = np.random.default_rng(1)
    tasks = [rng.normal(2 * i, 1, size) for i, size in enumerate(sizes)]

    def pooled_iqm(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis=axis), 0.25, axis=axis)

    expected = stats.bootstrap(tasks, pooled_iqm, n_resamples=50_000, method="percentile", random_state=rng)
    low, high = expected.confidence_interval
    np.testing.assert_allclose(iqm_interval(tasks), [low, high], atol=0.025 * (high - low))


def test_tasks_keep_their_share_of_every_resample():
    assert iqm_interval([np.zeros(6), np.full(6, 10.0)]).tolist() == [5, 5]


def test_the_interval_ignores_the_order_of_runs_and_works_pointwise():
    scores = np.random.default_rng(2).normal(size=(2, 9))
    one_by_one = np.stack([iqm_interval([row[::-1]]) for row in scores], axis=-1)
    np.testing.assert_array_equal(iqm_interval([scores]), one_by_one)


def test_the_interval_covers_the_truth_about_as_often_as_it_should():
    samples = np.random.default_rng(3).normal(size=(400, 20))
    low, high = iqm_interval([samples], resamples=1_000)
    assert 0.90 < np.mean((low < 0) & (high > 0)) < 0.98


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
