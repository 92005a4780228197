"""The estimator against SciPy's, and the limits that replicates are censored at."""

import numpy as np
import pytest
from scipy import stats

from stanflow.predictive.replicates import partitions as bins
from stanflow.predictive.survival import kaplan_meier
from stanflow.predictive.survival.kaplan_meier import Censor


def scipy_curve(times, events):
    return stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf


@pytest.mark.parametrize("digits", [0, 1, 8])
def test_curves_are_scipys_with_and_without_ties(digits):
    rng = np.random.default_rng(1)
    times, events = rng.exponential(3, (5, 60)).round(digits), rng.random((5, 60)) < 0.6
    grid = np.union1d(times, [-1, 0.55, 100])
    wanted = [scipy_curve(*each).evaluate(grid) for each in zip(times, events, strict=True)]
    np.testing.assert_allclose(kaplan_meier.curves(times, events, grid), wanted, atol=1e-12)


def test_the_median_and_the_restricted_mean_of_a_worked_example():
    times = np.array([[1.0, 2, 3, 4, 5]] * 2)
    events = np.array([[1, 0, 1, 1, 0], [1, 0, 0, 0, 0]], bool)
    np.testing.assert_array_equal(kaplan_meier.median(times, events), [4, np.inf])
    areas = [1 + 2 * 0.8 + 0.8 * 2 / 3 + 2 * 0.8 / 3, 1 + 5 * 0.8]
    np.testing.assert_allclose(kaplan_meier.restricted_mean(times, events, 6), areas)
    np.testing.assert_allclose(kaplan_meier.restricted_mean(times, events, 2), [1.8, 1.8])


def test_an_events_limit_is_drawn_from_the_reverse_estimate_and_may_tie_with_it():
    times, events = np.array([1.0, 2, 2, 3, 4]), np.array([0, 1, 0, 0, 1], bool)
    limits = Censor(times, events, ()).limits(9000, np.random.default_rng(1))
    assert (limits[:, ~events] == times[~events]).all()
    assert (limits[:, 4] == 4).all()
    shares = [np.mean(limits[:, 1] == limit) for limit in (2, 3, 4)]
    np.testing.assert_allclose(shares, 1 / 3, atol=4 * np.sqrt(2 / 9 / 9000))


def test_limits_follow_a_predictor_on_which_the_censoring_depends():
    rng, x = np.random.default_rng(1), np.arange(4000) % 2
    truth, limits = rng.exponential(1, 4000), rng.exponential(np.where(x, 0.3, 3))
    partitions = [bins.by_value(name, v, "predictor") for name, v in (("x", x), ("z", limits * 0))]
    censor = Censor(np.minimum(truth, limits), truth <= limits, partitions)
    drawn = censor.limits(20, rng)
    for part, scale in ((x == 1, 0.3), (x == 0, 3)):
        share = np.mean(drawn[:, part] > 0.4)
        assert share == pytest.approx(np.exp(-0.4 / scale), abs=4 * 0.5 / np.sqrt(1000))
