import numpy as np
import pytest
from arviz_stats.base import array_stats
from predictive.made_up import fit_of
from scipy import stats

import stanflow as sf
from stanflow.wording import listed, number, share

RNG = np.random.default_rng(1)
SHAPE = (4, 1000)


def test_columns_match_a_known_distribution():
    exact = stats.beta(11, 3)
    row = fit_of("real p;", p=exact.rvs((4, 20_000), random_state=RNG)).summary().loc["p"]
    sd, n = exact.std(), 80_000
    assert row["mean"] == pytest.approx(11 / 14, abs=4 * sd / np.sqrt(n))
    assert row["mcse_mean"] == pytest.approx(sd / np.sqrt(n), rel=0.05)
    assert row["sd"] == pytest.approx(sd, rel=4 / np.sqrt(n))
    levels = {"eti_lower": 0.025, "q25": 0.25, "median": 0.5, "q75": 0.75, "eti_upper": 0.975}
    for column, p in levels.items():
        error = np.sqrt(p * (1 - p) / n) / exact.pdf(exact.ppf(p))
        assert row[column] == pytest.approx(exact.ppf(p), abs=4 * error)
    assert row["mode"] == pytest.approx(10 / 12, abs=0.15 * sd)
    assert np.diff(exact.cdf(row[["hdi_lower", "hdi_upper"]])) == pytest.approx(0.95, abs=0.004)
    assert row["hdi_upper"] - row["hdi_lower"] < row["eti_upper"] - row["eti_lower"]


@pytest.mark.parametrize("length", [400, 401])
def test_diagnostics_are_arvizs_with_ties_and_autocorrelation(length):
    walk = RNG.normal(size=(3, length, 4)).cumsum(axis=1)
    x = np.concatenate([walk, walk.round(), RNG.standard_cauchy(walk.shape)], axis=2)
    summary, draws = fit_of("vector[12] x;", x=x).summary(), np.moveaxis(x, 2, 0)
    assert np.allclose(summary["r_hat"], array_stats.rhat(draws))
    assert np.allclose(summary["ess_bulk"], array_stats.ess(draws))
    assert np.allclose(summary["ess_tail"], array_stats.ess(draws, method="tail", prob=0.05))
    assert np.allclose(summary["mcse_mean"], array_stats.mcse(draws))
    assert np.allclose(summary["q25"], np.quantile(x, 0.25, axis=(0, 1)))


def test_mode_on_a_bound_and_of_whole_numbers():
    fit = fit_of("real a; real k;", a=RNG.exponential(size=SHAPE), k=RNG.poisson(3.5, SHAPE))
    modes = fit.summary()["mode"]
    assert modes["a"] < 0.15
    assert modes["k"] == 3


def test_every_cell_is_named_by_its_own_index():
    a, i, j = np.indices((2, 3, 4)) + 1
    summary = fit_of(
        "array[2] matrix[3, 4] m; vector[1] b; vector[0] none;",
        m=np.broadcast_to(100.0 * a + 10 * i + j, (*SHAPE, 2, 3, 4)),
        b=np.zeros((*SHAPE, 1)),
        none=np.zeros((*SHAPE, 0)),
    ).summary()
    assert summary.index[-1] == "b[1]"
    for name, mean in summary["mean"][:-1].items():
        assert name == f"m[{','.join(str(int(mean)))}]"


def test_derived_quantities_and_probabilities():
    a, b = RNG.normal(size=SHAPE), RNG.normal(size=(*SHAPE, 2))
    summary = fit_of("real loc; vector[2] b;", loc=a, b=b).summary(
        gap=lambda p: p.loc - p["b"][..., 1], positive=lambda p: p.loc > 0, twice=lambda p: 2 * p.b
    )
    assert summary.loc["gap", "mean"] == pytest.approx((a - b[..., 1]).mean())
    assert summary.loc["positive", "mean"] == (a > 0).mean()
    assert summary.loc["twice[2]", "sd"] == pytest.approx(2 * summary.loc["b[2]", "sd"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ci_prob": 95}, "between 0 and 1"),
        ({"first": lambda p: p.b[0]}, "each chain and draw"),
        ({"average": lambda p: p.b.mean()}, "each chain and draw"),
        ({"typo": lambda p: p.beta}, "there are: b"),
        ({"b": lambda p: p.b}, "another name"),
        ({"three": 3}, "must be a function"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(sf.StanflowError, match=message):
        fit_of("vector[2] b;", b=RNG.normal(size=(*SHAPE, 2))).summary(**options)


def test_a_nan_draw_is_not_dropped_silently():
    v = RNG.normal(size=SHAPE)
    v[0, 0] = np.nan
    fit = fit_of("real u;", u=RNG.normal(size=SHAPE), v=v)
    assert fit.summary().loc["v"].isna().all()
    assert fit.diagnose().ok
    assert "`v` are NaN" in fit.diagnose().findings[0].message


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (-26270.4, 350, "-26,270"),
        (82.1734, 0.08, "82.17"),
        (1e9 + 0.0123, 0.002, "1,000,000,000.012"),
        (-0.0004, 0.01, "0.00"),
        (1.23456e-9, 2e-12, "1.235e-09"),
        (35.0, None, "35"),
        (0.123456, None, "0.123"),
    ],
)
def test_digits_follow_the_error(value, error, text):
    assert number(value, error) == text


def test_shares_and_lists_in_words():
    assert [share(p) for p in (0, 1e-5, 0.084, 0.9999)] == ["0%", "under 0.1%", "8%", "over 99.9%"]
    assert [listed("abcde"[:n], 3) for n in (1, 2, 5)] == ["a", "a and b", "a, b, c and 2 more"]


def test_the_mode_of_a_skewed_posterior_converges():
    def error(draws):
        x = np.random.default_rng(0).lognormal(size=(4, draws, 10))
        return np.abs(fit_of("vector[10] x;", x=x).summary()["mode"] - np.exp(-1)).mean()

    assert error(25_000) < min(error(1000), 0.04)
