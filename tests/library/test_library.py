"""The library by every route, against exact answers."""

import shutil

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import optimize, stats

import stanflow as sf
from stanflow import engines, library

BIKES = library.data_path("bikes.csv")
COAGULATION = library.data_path("coagulation.csv")


def sample(model, seed=1):
    return engines.sample(
        model.code, model.data, engines.Sampler(seed=seed), engine="stanli", progress=False
    )


def assert_mean(draws, expected, slack=0.0):
    mcse = float(array_stats.mcse(draws, chain_axis=0, draw_axis=1))
    assert draws.mean() == pytest.approx(expected, abs=4.5 * mcse + slack)


def test_the_bikes_are_the_books():
    bikes = pd.read_csv(BIKES)
    assert (len(bikes), bikes.rides.sum()) == (500, 1_741_107)
    assert bikes.temp_feel.mean() == pytest.approx(69.14370, abs=5e-6)


@pytest.mark.parametrize("name", library.names())
def test_every_program_holds_only_a_model(name):
    code = library.path(name).read_text()
    engines.validate(code)
    assert "generated quantities" not in code
    assert all("_lccdf" in line for line in code.splitlines() if "target +=" in line)
    assert library.description(name).endswith(".")


def test_conjugate_examples():
    assert_mean(sample(sf.Model("beta_binomial")).draws["pi"], 11 / 14)
    assert_mean(sample(sf.models.gamma_poisson()).draws["lambda"], 13 / 3)


def test_hierarchical_normal_matches_quadrature():
    model = sf.models.hierarchical_normal()
    data = model.data
    same = data["group"][:, None] == data["group"]
    grid = [(t, s) for t in np.linspace(0.2, 30, 75) for s in np.linspace(1.3, 5.5, 22)]
    log_weights = [
        stats.multivariate_normal.logpdf(
            data["y"] - data["mu_location"],
            cov=data["mu_scale"] ** 2 + tau**2 * same + sigma**2 * np.eye(24),
        )
        - tau * data["tau_rate"]
        - sigma * data["sigma_rate"]
        for tau, sigma in grid
    ]
    tau, sigma = np.average(grid, axis=0, weights=np.exp(log_weights))
    draws = sample(model).draws
    assert_mean(draws["tau"], tau)
    assert_mean(draws["sigma"], sigma)


@pytest.mark.parametrize(
    ("sizes", "tau", "seeds"),
    [(None, None, 10), ([1, 1, 2] * 4, 1, 3), ([400] * 4, 3, 1), ([1, 2, 1000], 0, 1)],
)
def test_hierarchical_normal_does_not_diverge(sizes, tau, seeds):
    model = sf.models.hierarchical_normal()
    if sizes:
        rng = np.random.default_rng(1)
        group = np.repeat(np.arange(len(sizes)), sizes)
        y = rng.normal(rng.normal(0, tau, len(sizes))[group])
        model = sf.models.hierarchical_normal(y=y, group=group + 1)
    assert not any(sample(model, seed + 1).stats["diverging"].any() for seed in range(seeds))


def test_poisson_regression_with_an_offset_is_near_maximum_likelihood():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"income": rng.normal(5e4, 1e4, 300), "years": rng.uniform(5, 50, 300)})
    table["cases"] = rng.poisson(table.years * np.exp(-1 + 2e-5 * table.income))
    X = np.column_stack([np.ones(300), table.income / 1e4])
    best = optimize.fsolve(lambda b: X.T @ (table.cases - table.years * np.exp(X @ b)), [-1, 0.2])
    model = sf.models.regression("cases ~ income", table, family="poisson", offset="log(years)")
    draws = sample(model).draws
    # With 7,000 events, the prior and the skew move the mean by under 0.05 sd.
    for values, expected in ((draws["intercept"], best[0]), (draws["beta"][..., 0], best[1] / 1e4)):
        assert_mean(values, expected, slack=0.05 * values.std())


@pytest.mark.parametrize("group", [None, "diet"])
def test_a_regression_may_have_no_predictors(group):
    draws = sample(sf.models.regression("time ~ 1", COAGULATION, group=group)).draws
    assert np.median(draws["intercept"]) == pytest.approx(64, abs=0.5)


def test_every_route_gives_the_same_data(tmp_path):
    columns = {"y": "time", "group": "diet"}
    copy = shutil.copy(library.path("hierarchical_normal"), tmp_path / "mine.stan")
    for model in (
        sf.Model("hierarchical_normal", COAGULATION, bind=columns),
        sf.Model(copy, COAGULATION, bind=columns),
        sf.models.hierarchical_normal(pd.read_csv(COAGULATION), **columns),
    ):
        np.testing.assert_equal(model.data, sf.Model("hierarchical_normal").data)
    np.testing.assert_equal(
        sf.models.regression("rides ~ 1 + temp_feel", BIKES).data,
        sf.Model("normal_regression", BIKES, bind={"y": "rides", "X": "temp_feel"}).data,
    )


SIDES = pd.DataFrame(
    {"post": [4.0, 9, 5, 7], "pre": [1.0, 3, 2, 6], "x": [1.0, 2, 4, 3], "per-capita": [3, 1, 4, 2]}
).assign(**{"mass(kg)": [2, 7, 1, 8], "growth (%)": [1, 6, 1, 8]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(post)", np.log(SIDES.post)),
        ("log(post) - log(pre)", np.log(SIDES.post / SIDES.pre)),
        ("log(post)^2", np.log(SIDES.post) ** 2),
        ("post - pre", SIDES.post - SIDES.pre),
        ("post / `per-capita`", SIDES.post / SIDES["per-capita"]),
        *((name, SIDES[name]) for name in ("per-capita", "mass(kg)", "growth (%)")),
    ],
)
def test_an_outcome_or_an_offset_is_a_column_or_else_arithmetic(text, expected):
    np.testing.assert_allclose(sf.models.regression(f"{text} ~ x", SIDES).data["y"], expected)
    model = sf.models.regression("pre ~ x", SIDES, offset=text)
    np.testing.assert_allclose(model.data["eta_offset"], expected)


@pytest.mark.parametrize("predictors", ["1+x+{pre^2}", "x + 1 + I(pre^2)", "(1 + x) + I(pre**2)"])
def test_an_intercept_may_be_written_anywhere(predictors):
    model = sf.models.regression(f"post ~ {predictors}", SIDES)
    np.testing.assert_equal(model.data["X"], np.column_stack([SIDES.x, SIDES.pre**2]))


def test_an_offset_in_the_formula_is_refused_with_advice_that_works():
    with pytest.raises(sf.DataError, match=r"give offset='log\(pre\)'"):
        sf.models.regression("post ~ x + offset(log(pre))", SIDES, family="poisson")
    as_in_the_shell = {"formula": "post ~ x", "offset": "log(pre)"}
    model = sf.Model("poisson_regression", SIDES, bind=as_in_the_shell)
    np.testing.assert_allclose(model.data["eta_offset"], np.log(SIDES.pre))


def test_own_data_never_mix_with_the_users():
    assert sf.Model("beta_binomial", bind={"pi_alpha": 5}).data["Y"] == 9
    with pytest.raises(sf.DataError, match="give n=VALUE"):
        sf.Model("beta_binomial", bind={"Y": 3})
    assert sf.models.gamma_poisson(Y=[40, 60]).data["lambda_rate"] == 1 / 50


def test_priors_are_stated_and_replaced_by_name():
    model = sf.models.regression("rides ~ temp_feel + weekend", BIKES, beta_scale={"weekend": 7})
    bikes = pd.read_csv(BIKES)
    expected = [2.5 * bikes.rides.std() / bikes.temp_feel.std(), 7]
    np.testing.assert_allclose(model.data["beta_scale"], expected)
    assert model.problem.binding.described["sigma_rate"].startswith("default: 1 / y_scale = ")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sf.Model("hierarchical_norml"), "Did you mean hierarchical_normal"),
        (lambda: sf.models.normal(y=[3, 3]), "do not vary"),
        (lambda: sf.models.regression("rides ~ 0 + weekend", BIKES), "removes the intercept"),
        (lambda: sf.models.regression("log(post) ~ x + log(post)", SIDES), "among its predictors"),
        (lambda: sf.models.regression("cbind(pre, post - pre) ~ x", SIDES), "trials=COLUMN"),
        (lambda: sf.models.regression("temp_feel", BIKES), "outcome ~"),
        (lambda: sf.models.regression("rides ~ 1", BIKES, family="gamma"), "unknown family"),
        (lambda: sf.models.regression("rides ~ I(0 * humidity)", BIKES), "it is constant"),
        (lambda: sf.Model("normal_regression", BIKES, bind={"group": "g"}), "normal_multilevel"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(sf.StanflowError, match=message):
        call()


def test_the_main_estimates_prefer_a_quantity_to_the_parameter_that_it_restates():
    rng, group = np.random.default_rng(0), np.arange(120) % 12
    rows = {"g": group + 1, "x": rng.normal(size=120), "y": np.sin(group) + rng.normal(size=120)}
    model = sf.models.varying_slopes("y ~ x", rows, group="g", slopes="x", engine="stanli")
    shown = str(model.fit(chains=2, draws=100, thin=1))
    assert "tau[x]" in shown
    assert "tau_standard" not in shown.partition("mean")[2]
