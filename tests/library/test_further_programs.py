"""The ordinal, Weibull, autoregressive and varying-slope programs, against SciPy and NumPy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats
from scipy.signal import lfilter

import stanflow as sf

N = 120
LABELS = ["poor", "fair", "good", "great"]


def simulated():
    rng = np.random.default_rng(1)
    age, drug, site = rng.normal(50, 10, N), rng.random(N) < 0.5, np.arange(N) % 12
    eta = 0.05 * (age - 50) + 0.8 * drug
    times, ends = 30 * np.exp(eta / 2) * rng.weibull(1.5, N), rng.uniform(10, 90, N)
    effects = rng.normal(0, [20, 1], (12, 2))[site]
    return pd.DataFrame(
        {
            "age": age,
            "drug": drug * 1.0,
            "site": site + 101,
            "rating": pd.cut(eta + rng.logistic(size=N), [-99, -1, 0.5, 2, 99], labels=LABELS),
            "months": np.minimum(times, ends),
            "died": times < ends,
            "level": 500 + lfilter([1], [1, -1.2, 0.4], rng.normal(eta)),
            "score": rng.normal(300 + effects[:, 0] + (2 + effects[:, 1]) * (age - 50), 15),
        }
    )


TABLE = simulated()
X = TABLE[["age", "drug"]].to_numpy()
CALLS = {
    "ordinal_regression": ("rating", {}),
    "weibull_regression": ("months", {"event": "died"}),
    "autoregression": ("level", {"P": 3}),
    "varying_slopes": ("score", {"group": "site", "slopes": "age"}),
}


def model(name, table=TABLE, **changes):
    outcome, arguments = CALLS[name]
    wrapper = getattr(sf.models, name)
    return wrapper(f"{outcome} ~ age + drug", table, engine="stanli", **arguments | changes)


@cache
def fitted(name):
    return model(name).fit(progress=False)


def flat(draws):
    return draws.values.reshape(-1, *draws.shape[2:])


def reference(name):
    """The log-likelihood and the expected values at each draw, from the reported parameters."""
    draws = {key: flat(value) for key, value in fitted(name).posterior.items()}
    eta = draws["beta"] @ X.T + draws.get("intercept", np.zeros(1))[:, None]
    match name:
        case "ordinal_regression":
            below = stats.logistic.cdf(draws["cutpoint"][:, None] - eta[..., None])
            chances = np.diff(below, prepend=0, append=1)
            return np.log(chances[:, np.arange(N), TABLE.rating.cat.codes]), chances
        case "weibull_regression":
            shape = draws["shape"][:, None]
            law = stats.weibull_min(shape, scale=np.exp(eta))
            terms = np.where(TABLE.died, law.logpdf(TABLE.months), law.logsf(TABLE.months))
            return terms, np.exp(eta) * special.gamma(1 + 1 / shape)
        case "autoregression":
            lags = np.array([TABLE.level.shift(lag)[3:] for lag in (1, 2, 3)])
            mean, y = eta[:, 3:] + draws["phi"] @ lags, TABLE.level[3:]
        case "varying_slopes":
            own = draws["group_effect"][:, TABLE.site - 101]
            mean, y = eta + own[..., 0] + own[..., 1] * (X[:, 0] - X[:, 0].mean()), TABLE.score
    return stats.norm.logpdf(y, mean, draws["sigma"][:, None]), mean


@pytest.mark.parametrize("name", CALLS)
def test_the_default_fit_passes_and_has_scipys_likelihood(name):
    fit = fitted(name)
    assert fit.diagnose().ok and not fit.problem.binding.notes
    expected = reference(name)[0]
    found = flat(fit.log_likelihood()["y"])
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "autoregression"])
def test_expected_values_and_predictions(name):
    rows, expected = TABLE[["age", "drug", "site"]][:5], reference(name)[1][:, :5]
    np.testing.assert_allclose(flat(fitted(name).predict(rows, expected=True)["y"]), expected)
    if name == "ordinal_regression":
        expected = expected @ [1, 2, 3, 4]
    errors = flat(fitted(name).predict(rows)["y"]) - expected
    assert abs(errors.mean()) < 4.5 * errors.std() / np.sqrt(errors.size)


@pytest.mark.parametrize("name", CALLS)
def test_data_are_simulated_from_the_prior(name):
    prior = model(name).prior_predictive(draws=200)
    assert prior["prior"].attrs["trusted"]
    assert np.isfinite(prior["prior_predictive"]["y"][..., 3:]).all()


def test_the_lag_coefficients_solve_the_yule_walker_equations():
    prior = model("autoregression").prior_predictive(draws=20)["prior"]
    for partial, phi in zip(flat(prior["partial"]), flat(prior["phi"]), strict=True):
        companion = linalg.companion([1, *-phi])
        assert abs(linalg.eigvals(companion)).max() < 1
        covariance = linalg.solve_discrete_lyapunov(companion, np.diag([1.0, 0, 0]))
        lagged = (companion @ covariance)[0]
        found = [linalg.solve(covariance[:p, :p], lagged[:p])[-1] for p in (1, 2, 3)]
        np.testing.assert_allclose(found, partial, atol=1e-6)


def test_a_series_needs_no_predictors():
    by_column = sf.Model("autoregression", TABLE, bind={"y": "level"}).data
    np.testing.assert_equal(by_column, sf.models.autoregression("level ~ 1", TABLE).data)
    assert (by_column["P"], by_column["X"].shape) == (1, (N, 0))


def test_every_slope_varies_unless_some_are_named():
    labels = model("varying_slopes", slopes=None).problem.binding.labels
    assert labels["L"] == ("Intercept", "age", "drug")


GAP = TABLE.assign(level=TABLE.level.where(TABLE.index != 7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model("ordinal_regression", TABLE.astype({"rating": str})), "say their order"),
        (lambda: model("weibull_regression", event=None), "nothing feeds"),
        (lambda: model("weibull_regression", event=TABLE.died + 1), "event"),
        (lambda: model("weibull_regression", TABLE.assign(months=range(N))), "'months', row 1"),
        (lambda: sf.models.weibull_regression("Surv(months, died) ~ age", TABLE), "event=COLUMN"),
        (lambda: model("autoregression", P=N), "P"),
        (lambda: model("autoregression", GAP, drop_missing=True), "cannot drop row 8"),
        (lambda: model("varying_slopes", slopes="level"), "the formula lacks"),
        (lambda: model("varying_slopes", slopes="0 + age"), "always varies"),
        (lambda: model("varying_slopes", slopes="1"), "normal_multilevel"),
        (lambda: sf.Model("poisson_multilevel", TABLE, bind={"slopes": "age"}), "varying_slopes"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(sf.DataError, match=message):
        call()
