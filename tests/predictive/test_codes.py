"""Whole numbers as codes or as amounts: shifted, under laws written by hand, and with no trials."""
# ruff: noqa: E501  (one-line Stan programs)

import numpy as np
import pandas as pd
import pytest
from predictive.made_up import fit_from
from predictive.programs import fitted, misfits, model, prior_warnings
from scipy import stats
from scipy.special import expit

from stanflow.cli.commands.fit.predictions import tabulate
from stanflow.quantities.kinds import Kind, laws

DRAWS = 2000
CUTS = np.array([-0.5, 1.0])
RANKED = """functions {{
  real cumulative_lpmf(int y, real eta, vector c) {{
    if (y == 1) return log_inv_logit(c[1] - eta);
    if (y == 3) return log1m_inv_logit(c[2] - eta);
    return log(inv_logit(c[y] - eta) - inv_logit(c[y - 1] - eta));
  }}
}}
data {{
  int N;
  vector[N] x;
  array[N] int{bounds} y;
}}
parameters {{
  ordered[2] c;
}}
model {{
  c ~ normal(0, 2);
  for (n in 1:N) {statement};
}}"""
BY_HAND = "y[n] ~ categorical([inv_logit(c[1] - x[n]), inv_logit(c[2] - x[n]) - inv_logit(c[1] - x[n]), inv_logit(x[n] - c[2])]')"


def at(program, **values):
    """A fit in which every draw has these values."""
    return fit_from(
        program, {k: np.broadcast_to(v, (1, DRAWS, *np.shape(v))) for k, v in values.items()}
    )


@pytest.mark.parametrize(
    ("bounds", "statement", "codes", "kind"),
    [
        ("<lower=0, upper=2>", "y[n] + 1 ~ ordered_logistic(x[n], c)", [0, 1, 2], Kind.ORDINAL),
        ("", "y[n] + 2 ~ ordered_logistic(x[n], c)", [-1, 0, 1], Kind.ORDINAL),
        ("", "4 - y[n] ~ ordered_logistic(x[n], c)", [3, 2, 1], Kind.NOMINAL),
        ("", "y[n] ~ cumulative(x[n], c)", [1, 2, 3], Kind.ORDINAL),
        ("<lower=1, upper=3>", "y[n] ~ cumulative(x[n], c)", [1, 2, 3], Kind.ORDINAL),
        ("<lower=1, upper=3>", BY_HAND, [1, 2, 3], Kind.ORDINAL),
    ],
)
def test_ranks_have_their_probabilities_however_they_are_coded(bounds, statement, codes, kind):
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    table = pd.DataFrame({"x": x, "y": np.array(codes)[np.searchsorted(CUTS, rng.logistic(x))]})
    code = RANKED.format(bounds=bounds, statement=statement)
    fit = at(model(code, table), c=CUTS)
    assert laws(fit.problem)["y"].kind == kind
    predicted = tabulate(fit, pd.DataFrame({"x": [0.3]}), {}, 0.9)
    assert list(predicted.label) == list(map(str, codes))
    assert predicted.probability.values == pytest.approx(np.diff([0, *expit(CUTS - 0.3), 1]))
    assert misfits(fit) == prior_warnings(code, table) == []


def test_a_rank_that_starts_at_zero_is_measured_from_its_own_median():
    code = RANKED.format(bounds="", statement="y[n] + 1 ~ ordered_logistic(x[n], c)")
    fit = at(model(code, {"x": [-5.0] * 3, "y": [2, 2, 0]}), c=CUTS)
    with pytest.warns(UserWarning, match="never moved"):
        assert fit.accuracy().mae["y"] == 2


def test_a_bounded_count_written_by_hand_has_a_mean():
    code = """data {
      int N;
      vector[N] x;
      array[N] int<lower=1, upper=12> y;
    }
    parameters {
      real<lower=0, upper=1> p;
    }
    model {
      for (n in 1:N) target += log(p) + (y[n] - 1) * log1m(p) - log1m(pow(1 - p, 12));
    }"""
    fit = at(model(code, pd.DataFrame({"x": 0.0, "y": [1, 4, 2, 9]}), outcomes="y"), p=0.3)
    days = np.arange(1, 13)
    expected = fit.predict(pd.DataFrame({"x": [0.0]}), expected=True)["y"]
    assert expected.values == pytest.approx(np.average(days, weights=stats.geom.pmf(days, 0.3)))


def test_a_zero_inflated_row_with_no_trials_has_no_successes():
    code = """data {
      int N;
      array[N] int n;
      array[N] int y;
    }
    parameters {
      real<lower=0, upper=1> p;
      real<lower=0, upper=1> zero;
    }
    model {
      for (i in 1:N) {
        if (y[i] == 0) target += log_sum_exp(log(zero), log1m(zero) + binomial_lpmf(0 | n[i], p));
        else target += log1m(zero) + binomial_lpmf(y[i] | n[i], p);
      }
    }"""
    table = pd.DataFrame({"n": [0, 1, 6], "y": [0, 1, 0]})
    fit = at(model(code, table), p=0.4, zero=0.25)
    means = 0.75 * 0.4 * table.n.values
    assert fit.predict(table, expected=True)["y"].values[0, 0] == pytest.approx(means)
    drawn = fit.predict(table)["y"].values[0]
    assert np.all(np.abs(drawn.mean(axis=0) - means) <= 4 * drawn.std(axis=0) / np.sqrt(DRAWS))
    assert prior_warnings(code, table) == []


def test_a_family_with_no_dispersion_is_not_told_to_vary_it():
    code = """data {
      int N;
      vector[N] x;
      array[N] int y;
    }
    parameters {
      real a;
      real b;
    }
    model {
      y ~ poisson_log(a + b * x);
    }"""
    rng, x = np.random.default_rng(1), np.linspace(0, 6, 300)
    y = rng.poisson(np.exp(1 + x) * np.where(x < 1.2, rng.gamma(2, 0.5, 300), 1))
    found = misfits(fitted(code, {"x": x, "y": y}))
    (spread,) = (f for f in found if f.numbers["statistic"] == "sd by part")
    assert spread.advice.startswith("Try `neg_binomial_2_log`")
