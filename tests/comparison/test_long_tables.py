"""The report's LOO of a long table finds what `fit.loo()` finds."""

import numpy as np
import pytest
from scipy import stats

from stanflow.comparison.cross_validation import assessment, screening

SLOPE = """data {
  int N;
  vector[N] x, y;
}
parameters {
  real b;
}
model {
  y ~ normal(b * x, 1);
}"""
GROUPS = """data {
  int N, J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  vector[J] a;
}
model {
  y ~ normal(a[g], 1);
}"""
SHAPE = (4, 1000)


def slope(rng, x, errors=0):
    y = rng.normal(x) + errors
    return SLOPE, {"x": x, "y": y}, {"b": rng.normal(x @ y / (x @ x), (x @ x) ** -0.5, SHAPE)}


def leverage(rng, n):
    x = rng.normal(size=n)
    x[7] = 3 * np.sqrt(n)
    return slope(rng, x)


def outlier(rng, n):
    x, errors = rng.normal(size=n), np.zeros(n)
    x[7], errors[7] = np.sqrt(n), 30
    return slope(rng, x, errors)


def singletons(rng, n, alone=3):
    g = np.maximum(np.arange(n) - (n - alone) + 1, 0)
    y, sizes = rng.normal(size=n), np.bincount(g)
    a = rng.normal(np.bincount(g, y) / sizes, sizes**-0.5, (*SHAPE, len(sizes)))
    return GROUPS, {"g": g + 1, "y": y, "J": len(sizes)}, {"a": a}


def many_influential(rng, n):
    return singletons(rng, n, alone=n // 4)


def one_rare_draw(rng, n):
    """The draw that makes the weights of the last row uneven is one that thinning skips."""
    code, data, draws = singletons(rng, n, alone=1)
    draws["a"][..., 1] = data["y"][-1] + rng.normal(0, 0.001, SHAPE)
    draws["a"][2, 501, 1] += 5
    return code, data, draws


@pytest.fixture
def short_is_long(monkeypatch):
    """The limits at which 400 rows are treated as 10,000 are."""
    monkeypatch.setattr(assessment, "PIT_CELLS", 400_000)
    monkeypatch.setattr(assessment, "REPORT_SMOOTHED", 8)
    monkeypatch.setattr(screening, "_KEPT_TERMS", 160_000)


def agreeing(fit):
    """The report's check, once it is shown to agree with `fit.loo()`."""
    check, whole = assessment.assess(fit.problem, fit.tree), fit.loo(warn=False)
    fitted = ~np.isnan(check.pareto_k)
    np.testing.assert_allclose(check.pareto_k[fitted], whole.influence_pareto_k[fitted], atol=1e-9)
    # Smoothing moves the score of a row with even weights by far less than its Monte Carlo error.
    np.testing.assert_allclose(check.elpd.elpd_i, whole.elpd_i, atol=1e-3)
    assert (check.elpd.elpd, check.elpd.p) == pytest.approx((whole.elpd, whole.p), abs=0.05)
    ours, theirs = (
        [f.message for f in r.findings if {"high_k", "matched"} & set(f.numbers)]
        for r in (check, whole)
    )
    assert ours == theirs
    assert (
        "No observation has undue influence" in check.findings[0].message
    ) == check.influential.empty
    assert check.influential.empty == (not theirs)
    return check


@pytest.mark.slow
def test_point_of_high_leverage_among_ten_thousand_rows_is_named(fit_of):
    check = agreeing(fit_of(*leverage(np.random.default_rng(0), 10_000)))
    assert list(check.influential.position) == [8]
    assert any("LOO-PIT uses 1,000 of the 4,000 draws" in f.message for f in check.findings)


@pytest.mark.slow
@pytest.mark.usefixtures("short_is_long")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pattern", [leverage, outlier, singletons, many_influential])
def test_influential_rows_are_those_that_every_draw_shows(fit_of, pattern, seed):
    check = agreeing(fit_of(*pattern(np.random.default_rng(seed), 400)))
    unexplained = [f.message for f in check.findings if "outliers" in f.numbers]
    assert [("row 8 " in message) for message in unexplained] == [True] * (pattern is outlier)
    assert np.isnan(check.pareto_k).any()


@pytest.mark.usefixtures("short_is_long")
def test_one_rare_draw_that_outweighs_the_rest_is_not_missed(fit_of):
    code, data, draws = one_rare_draw(np.random.default_rng(0), 400)
    check = agreeing(fit_of(code, data, draws))
    assert list(check.influential.position) == [400]


@pytest.mark.usefixtures("short_is_long")
def test_term_that_is_infinite_at_one_draw_is_named(fit_of):
    code, data, draws = leverage(np.random.default_rng(0), 400)
    draws["b"][1, 3] = 1e200
    fit = fit_of(code, data, draws)
    (finding,) = assessment.assess(fit.problem, fit.tree).findings
    assert finding.verdict == "not checked"
    assert "at 1 of 4,000 draws" in finding.message


@pytest.mark.usefixtures("short_is_long")
def test_right_model_passes_with_its_exact_score(normal):
    y = np.random.default_rng(2).normal(size=400)
    check = agreeing(normal.fit(y))
    variance = 1 / (len(y) - 1 + 1 / 9)
    exact = stats.norm.logpdf(y, variance * (y.sum() - y), np.sqrt(1 + variance)).sum()
    assert check.elpd.elpd == pytest.approx(exact, abs=4 * np.sqrt(2 / 4000))
    assert check.findings[0].verdict == "pass"
