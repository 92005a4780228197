"""Programs as people write them, term by term against SciPy, constants included."""

import derived
import numpy as np
import pytest
from derive.idioms import CASES, DATA, FLAG, POINT, PRIOR, RATE, Case, W, Y, s
from scipy import stats

from stanflow.engines.columns import to_json
from stanflow.engines.stanli.nuts import Nuts
from stanflow.quantities.replicates import expectation
from stanflow.quantities.terms import layout, observations, selected


@pytest.mark.parametrize(
    "name", ["log_mix", "log_sum_exp", "truncated count", "zero-inflated", "hurdle", "brms"]
)
def test_common_simulators_do_not_send_stanli_to_its_slow_interpreter(name):
    problem = CASES[name].problem()
    for code in (problem.derivation.replicates, problem.derivation.layout):
        assert Nuts(code, to_json(problem.data), 1).describe()[1] == ""


@pytest.mark.parametrize("name", CASES)
def test_terms_and_replicates_match_scipy(name):
    case = CASES[name]
    problem, point = case.problem(), POINT | case.point
    terms = derived.log_lik(problem, point)
    assert list(terms) == list(case.log_lik)
    for outcome, expected in case.log_lik.items():
        np.testing.assert_allclose(terms[outcome], expected, rtol=1e-8)
    assert derived.log_prior(problem, point) == pytest.approx(PRIOR + case.prior)
    assert derived.mismatch(problem, point) is None

    first = next(iter(case.log_lik))
    drawn = derived.replicates(problem, point, 2000)[first]
    assert drawn.shape[1:] == np.shape(DATA[first])
    for n in range(4 * bool(case.cdf)):
        derived.assert_follows(drawn[:, n], lambda v, n=n: case.cdf(v, n))
    if case.mean is not None:
        derived.assert_mean(drawn, case.mean)
        if "generator" not in name:
            means = expectation.expected(problem, derived.repeated(point, 1))[first][0]
            np.testing.assert_allclose(means, case.mean, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "vectorised",
        "ragged",
        "truncated by row",
        "hurdle in two statements",
        "two outcomes",
        "matrix of outcomes",
        "rows of a multivariate normal",
        "under a condition",
        "autoregression with a running error",
    ],
)
def test_the_terms_of_selected_observations_match_scipy(name):
    case = CASES[name]
    problem, point = case.problem(), derived.repeated(POINT | case.point, 1)
    expected = np.concatenate([np.ravel(case.log_lik[y])[at] for y, at in observations(problem)])
    which = np.arange(len(expected))[1::2]
    np.testing.assert_allclose(selected(problem, which)(point)[0], expected[which], rtol=1e-8)


@pytest.mark.parametrize(
    "name", ["log on the left", "log with its Jacobian", "Jacobian within a function"]
)
def test_the_jacobian_of_the_outcome_is_counted_once(name):
    problem = CASES[name].problem()
    density = derived.log_lik(problem, POINT)["y"] + layout(problem)["y"].log_jacobian
    np.testing.assert_allclose(density, stats.lognorm.logpdf(Y, s, scale=RATE))


@pytest.mark.parametrize(
    "model",
    [
        """
        {
          if (flag[n] == 0) {
            y[n] ~ exponential(s);
          }
          if (flag[n]) {
            target += exponential_lccdf(y[n] | s);
          }
        }
        """,
        """
        target += (1 - flag[n]) * exponential_lpdf(y[n] | s)
            + flag[n] * exponential_lccdf(y[n] | s);
        """,
        """
        if (flag[n]) {
          target += log(p) + exponential_lccdf(y[n] | s);
        } else {
          y[n] ~ exponential(s);
        }
        """,
    ],
)
def test_censoring_is_noticed_however_it_is_written(model):
    problem = Case(f"for (n in 1:N) {model}", {}).problem()
    assert problem.outcomes[0].censored
    np.testing.assert_array_equal(layout(problem)["y"].censored, FLAG)


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in CASES
        if not n.startswith(("autoregression", "standardised", "successes", "binomial"))
    ],
)
def test_other_observed_values_give_the_same_replicates(name):
    case = CASES[name]
    problem, point = case.problem(), POINT | case.point
    changed = {o: problem.data[o][::-1].copy() for o in case.log_lik if o in problem.data}
    if "censored" in name:
        changed["flag"] = 1 - FLAG
    first, second = (
        derived.replicates(q, point, 20) for q in (problem, problem.with_data(**changed))
    )
    for outcome in first:
        np.testing.assert_array_equal(first[outcome], second[outcome])


def test_weights_are_known_by_observation():
    np.testing.assert_array_equal(layout(CASES["weighted"].problem())["y"].weight, W)
