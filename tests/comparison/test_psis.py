from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stanflow.comparison.cross_validation import loo_pit, tails
from stanflow.comparison.cross_validation.psis import leave_out


def log_lik(rows, draws=1000, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.standard_t(5, rows)
    return stats.norm.logpdf(y[:, None], rng.normal(y.mean(), rows**-0.5, draws))


def test_estimates_are_arviz_own():
    values = log_lik(20)
    elpd, k, p = array_stats.loo(values, chain_axis=None, r_eff=0.7)
    left, weights = leave_out(values, 0.7)
    np.testing.assert_allclose([left.elpd, left.pareto_k, left.lppd - left.elpd], [elpd, k, p])
    np.testing.assert_allclose(weights.sum(axis=1), 1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from([-800.0, 800.0]) | st.floats(-1e4, 1e4), st.sampled_from([0.05, 1]))
def test_a_constant_added_to_every_term_shifts_each_score_by_it(shift, share):
    values = log_lik(6)
    plain, shifted = (leave_out(values + by, 1, smoothed=share)[0] for by in (0, shift))
    np.testing.assert_allclose(shifted.elpd - shift, plain.elpd, atol=1e-9)
    np.testing.assert_allclose(shifted.pareto_k, plain.pareto_k, atol=1e-6)


def test_screening_keeps_the_total_and_every_uneven_observation():
    values = log_lik(1000)
    values[7] *= 300
    full, screened = (leave_out(values, 1, smoothed=share)[0] for share in (1, 0.05))
    assert np.isnan(screened.pareto_k).mean() > 0.9
    assert screened.pareto_k[7] == full.pareto_k[7]
    assert screened.elpd.sum() == pytest.approx(full.elpd.sum(), abs=0.02)


@pytest.mark.parametrize(("draws", "r_eff"), [(100, 1), (1003, 0.1), (1003, 0.7), (4000, 1.6)])
def test_the_tails_alone_give_the_estimates_of_all_the_draws(draws, r_eff):
    values, at = log_lik(300, draws), np.arange(draws)
    values[0] *= 300
    values[1] = -2
    values[2] = np.where(at % 2, -1.0, -2.0)
    values[3] = np.where(at == 3, -12.0, -1.0)
    values[4, -1] -= 60  # beside this weight, the sum of the others is lost to rounding
    values[5] -= 1e4
    values[6] = values[6].round(2)

    def in_runs(_, which, length):
        return (values[which, first : first + length].T for first in range(0, draws, length))

    observed = SimpleNamespace(log_lik_in_runs=in_runs)
    found = tails.leave_out(observed, {"a": at}, r_eff, np.arange(300))
    whole = leave_out(values, r_eff)[0]
    np.testing.assert_allclose(astuple(found), astuple(whole), rtol=1e-8, atol=1e-8)


def test_tied_weights_are_safe_only_when_many_draws_share_them():
    two_valued = np.log(np.tile([0.2, 0.6], 500))
    one_dominant = np.where(np.arange(1000) == 3, -12.0, -1.0)
    left, _ = leave_out(np.array([two_valued, one_dominant]), 1)
    assert left.elpd[0] == pytest.approx(np.log(0.3))
    assert list(left.pareto_k) == [0, np.inf]


def test_pit_beyond_every_replicate_stays_inside_the_unit_interval():
    signs = np.repeat([[-1], [1]], 999, axis=1)
    position = loo_pit.locate(signs, np.full((2, 999), 1 / 999), np.random.default_rng(0))
    pit, tail = position["pit"], position["tail"]
    assert 0.998 < pit[0] < 1
    assert 0 < pit[1] < 0.002
    np.testing.assert_allclose(tail, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("draw", "fault"),
    [
        (stats.norm(0, 1.6), "too narrow"),
        (stats.norm(0, 0.6), "too wide"),
        (stats.expon(-1), "wrong shape"),
    ],
)
def test_miscalibration_is_named(draw, fault):
    finding = loo_pit.judge("y", stats.norm.cdf(draw.rvs(500, random_state=0)))
    assert finding.verdict == "warning"
    assert fault in finding.message
