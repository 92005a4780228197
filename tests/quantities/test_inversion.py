"""Laws written by hand are evaluated once for all the rows that share them."""

import derived
import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow.quantities.replicates.simulate import Simulator

GROUP, X = np.tile([1, 2, 2], 4), np.repeat([0.0, 1.0], 6)
ROW, P = np.arange(1, 13), np.array([0.02, 0.4])
POINT = {"p": P, "own": ROW / 20}
FRAME = """
data {{ int N; array[N] int<lower=1, upper=2> g; vector[N] x; array[N] {kind}<lower=0> y; }}
parameters {{ vector<lower=0, upper=1>[2] p; vector<lower=0, upper=1>[N] own; }}
model {{
  vector[N] by_row = p[g] ./ (1 + x);
  real carried = 1;
  for (n in 1:N) {{
    carried *= 0.9;
    real q = {chance};
    target += {density};
  }}
}}
"""
# The parameter of each row's law in Stan and in NumPy, and the number of laws that are evaluated.
CHANCES = {
    "p[g[n]]": (P[GROUP - 1], 2),
    "by_row[n]": (P[GROUP - 1] / (1 + X), 4),
    "own[n]": (ROW / 20, 12),
    "p[2] / n": (P[1] / ROW, 12),
    "p[2] * carried": (P[1] * 0.9**ROW, 12),
    "p[g[N + 1 - n]]": (P[GROUP[::-1] - 1], 12),
}
LAWS = {
    "int": ("y[n] * log1m(q) + log(q)", ROW, lambda q: stats.geom(q, loc=-1)),
    "real": ("log(q) - q * y[n]", ROW + 0.5, lambda q: stats.expon(scale=1 / q)),
}


@pytest.mark.parametrize(
    ("kind", "chance"), [*(("int", each) for each in CHANCES), ("real", "by_row[n]")]
)
def test_each_row_is_drawn_from_its_own_law(kind, chance):
    (density, y, law), (q, distinct) = LAWS[kind], CHANCES[chance]
    code = FRAME.format(kind=kind, chance=chance, density=density)
    problem = derived.problem(code, {"g": GROUP, "x": X, "y": y}, outcomes=["y"])
    assert len(Simulator(problem).inversions[0].candidates.rows) == distinct
    drawn = derived.replicates(problem, POINT, 1500)["y"]
    for row in range(len(q)):
        derived.assert_follows(drawn[:, row], law(q[row]).cdf)
    assert abs(stats.spearmanr(drawn[:, 1], drawn[:, 2]).statistic) < 4.5 / np.sqrt(len(drawn))
    means = Simulator(problem, means=True).draw(derived.repeated(POINT, 1), seed=1)
    np.testing.assert_allclose(means.values["y"][0], law(q).mean(), rtol=1e-3)


ROUNDED = """
data { int N; vector[N] y; }
parameters { real mu; real<lower=0> s; }
model {
  mu ~ normal(0, 3);
  s ~ exponential(1);
  for (n in 1:N)
    target += log_diff_exp(normal_lcdf(y[n] + 0.5 | mu, s), normal_lcdf(y[n] - 0.5 | mu, s));
}
"""


def test_whole_numbers_held_as_reals_are_rounded_and_not_censored():
    problem = derived.problem(ROUNDED, {"y": [0.0, 2.0, -1.0]})
    assert [(outcome.discrete, outcome.censored) for outcome in problem.outcomes] == [(True, False)]
    drawn = derived.replicates(problem, {"mu": 0.3, "s": 1.2})["y"][:, 0]
    np.testing.assert_array_equal(drawn, drawn.round())
    derived.assert_follows(drawn, lambda k: stats.norm.cdf(k + 0.5, 0.3, 1.2))


def test_a_rounded_outcome_is_checked_and_compared_with_counts():
    y = np.random.default_rng(0).poisson(2, size=30)
    fit = sf.Model.from_code(ROUNDED, {"y": y}, engine="stanli").fit(draws=300)
    assert fit.check("zeros").observed == pytest.approx(np.mean(y == 0))
    code = """
    data { int N; array[N] int y; }
    parameters { real<lower=0> rate; }
    model { rate ~ exponential(0.3); y ~ poisson(rate); }
    """
    fits = {"rounded": fit, "counts": sf.Model.from_code(code, {"y": y}, engine="stanli").fit()}
    elpd = sf.compare(fits).table["elpd"]
    assert dict(elpd) == pytest.approx({name: each.loo().elpd for name, each in fits.items()})


@pytest.mark.slow
def test_survival_at_new_rows_keeps_the_support_that_the_fitted_rows_showed():
    code = """
    data { int N; array[N] int t, failed, g; }
    parameters { vector<lower=0, upper=1>[2] p; }
    model {
      for (n in 1:N)
        target += (t[n] - failed[n]) * log1m(p[g[n]]) + failed[n] * log(p[g[n]]);
    }
    """
    data = {"t": [7, 9, 1, 4, 2, 6], "failed": [0, 0, 1, 1, 1, 1], "g": [1, 2] * 3}
    fit = sf.Model.from_code(code, data, outcomes=["t"], engine="stanli").fit(draws=300)
    times = np.array([1, 5])
    expected = (1 - fit.posterior["p"].values[..., None]) ** times
    np.testing.assert_allclose(fit.survival({"g": [1, 2]}, times).draws, expected, atol=1e-9)
