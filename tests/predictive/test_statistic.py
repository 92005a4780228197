import numpy as np
import pytest
from predictive.programs import fitted
from scipy import stats

import stanflow as sf

TOSSES = np.array([1, 0, 1, 1, 1, 0, 1, 0, 1])
GLOBE = """data {
  int N;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  real<lower=0, upper=1> p;
}
model {
  y ~ bernoulli(p);
}"""


@pytest.fixture(scope="module")
def globe():
    return fitted(GLOBE, {"y": TOSSES})


def within_error(p):
    """Four standard errors of a share of 4,000 draws, of which 1,000 are effective at worst."""
    return pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / 1000))


def test_tails_match_the_beta_binomial_and_both_count_ties(globe):
    check, exact = globe.check(np.sum), stats.betabinom(9, 7, 4)
    assert check.observed == 6
    assert check.replicated.shape == (4000,)
    assert check.p_upper == within_error(exact.sf(5))
    assert check.p_lower == within_error(exact.cdf(6))
    assert globe.check("mean").p_upper == check.p_upper


def test_an_outcome_may_be_named_by_its_column():
    fit = sf.Model.from_code(GLOBE, {"water": TOSSES}, bind={"y": "water"}, engine="stanli").fit()
    assert fit.check(np.sum, outcome="water").observed == 6
    with pytest.raises(sf.StanflowError, match="one of: y"):
        fit.check(np.sum, outcome="land")


def test_a_statistic_sees_order_and_type_and_cannot_spoil_the_data(globe):
    def switches(y):
        assert y.dtype.kind == "i"
        count = np.count_nonzero(np.diff(y))
        y.sort()
        return count

    assert globe.check(switches).p_upper == within_error(0.0977)
    assert "switches of y is 6" in repr(globe.check(switches))
    assert np.array_equal(globe.problem.data["y"], TOSSES)


def test_a_discrepancy_pairs_each_replicate_with_its_own_draw(globe):
    check = globe.check(lambda y, params: y.mean() - params.p)
    assert np.allclose(check.observed, 6 / 9 - globe.posterior["p"].values.ravel())
    # E[p (1 - p)] / 9 under Beta(7, 4); unpaired draws would add twice the variance of p.
    assert check.replicated.var() == pytest.approx(28 / 132 / 9, rel=0.1)


def test_optional_arguments_do_not_ask_for_parameters(globe):
    assert globe.check(np.std).observed == TOSSES.std()
    assert globe.check(max).observed == 1


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        ("kurtosis", {}, "one of mean"),
        (np.sort, {}, "one number"),
        (lambda y: None, {}, "one number"),
        (lambda y: np.nan, {}, "never a number"),
        ("mean", {"outcome": "z"}, "one of: y"),
    ],
)
def test_bad_statistics_are_explained(globe, statistic, options, message):
    with pytest.raises(sf.StanflowError, match=message):
        globe.check(statistic, **options)


@pytest.mark.parametrize("own", ["", "array[N] int y_rep = bernoulli_rng(rep_vector(p, N));"])
def test_rows_that_the_model_skips_are_left_out_of_data_and_replicates(own):
    code = f"""data {{
      int N;
      array[N] int y;
    }}
    parameters {{
      real<lower=0, upper=1> p;
    }}
    model {{
      for (n in 3:N) y[n] ~ bernoulli(p);
    }}
    generated quantities {{
      {own}
    }}"""
    check = fitted(code, {"y": np.r_[-99, -99, TOSSES]}).check(np.sum)
    assert check.observed == 6
    assert check.p_upper == within_error(stats.betabinom(9, 7, 4).sf(5))


def test_the_start_of_a_series_stays_in_data_and_replicates():
    code = """data {
      int N;
      vector[N] y;
    }
    parameters {
      real b;
    }
    model {
      b ~ normal(0, 1);
      for (n in 2:N) y[n] ~ normal(b * y[n - 1], 1);
    }"""
    check = fitted(code, {"y": [2.5, 1.0, 0.3, -0.4]}).check(lambda y: y[0])
    assert check.observed == 2.5
    assert np.all(check.replicated == 2.5)
