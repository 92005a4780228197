"""Every library program is calibrated under fixed priors, and recovers known parameters."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit

import stanflow as sf
from stanflow import library

pytestmark = pytest.mark.validate


def regression_case(name, size, rng):
    family, _, kind = name.rpartition("_")
    X = rng.normal([0, 3], [1, 2], (size, 2))
    shift = rng.normal(0, 0.3, size)
    truth = {"intercept": 0.4, "beta": [0.5, -0.2]}
    data = {"X": X, "eta_offset": shift, "intercept_location": 0, "intercept_scale": 1}
    data["beta_scale"] = 0.3
    eta = 0.4 + X @ truth["beta"] + shift
    if kind == "multilevel":
        groups = max(size // 40, 5)
        data |= {"group": np.arange(size) % groups + 1, "tau_rate": 3}
        truth |= {"tau": 0.5, "group_effect": rng.normal(0, 0.5, groups)}
        eta += truth["group_effect"][data["group"] - 1]
    match family:
        case "normal":
            data |= {"y": rng.normal(eta, 0.7), "sigma_rate": 1}
            truth["sigma"] = 0.7
        case "student_t":
            data |= {"y": eta + 0.7 * rng.standard_t(4, size), "sigma_rate": 1}
            truth |= {"sigma": 0.7, "nu": 4}
        case "bernoulli":
            data["y"] = rng.binomial(1, expit(eta))
        case "binomial":
            data |= {"y": rng.binomial(6, expit(eta)), "trials": 6}
        case "poisson":
            data["y"] = rng.poisson(np.exp(eta))
        case "negative_binomial":
            data["y"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta)))
            truth["phi"] = 2
    return data, truth


def further_case(name, size, rng):
    X = rng.normal([0, 3], [1, 2], (size, 2))
    truth = {"intercept": 0.4, "beta": [0.5, -0.2]}
    data = {"X": X, "beta_scale": 0.3}
    priors = {"intercept_location": 0, "intercept_scale": 1}
    eta = 0.4 + X @ truth["beta"]
    match name:
        case "ordinal_regression":
            y = 1 + np.digitize(eta - 0.4 + rng.logistic(size=size), [-2, -0.5, 0.5])
            return data | {"y": y, "C": 4}, {"beta": truth["beta"], "cutpoint": [-2, -0.5, 0.5]}
        case "weibull_regression":
            times = np.exp(eta) * rng.weibull(1.5, size)
            data |= {"y": np.minimum(times, 1), "event": times < 1, "shape_log_scale": 0.5}
            truth["shape"] = 1.5
        case "autoregression":
            y = lfilter([1], [1, -0.9, 0.3], rng.normal(eta, 0.7))
            data |= {"y": y, "P": 2, "sigma_rate": 1}
            truth |= {"phi": [0.9, -0.3], "sigma": 0.7}
        case "varying_slopes":
            groups = max(size // 20, 5)
            group, Z = np.arange(size) % groups, np.column_stack([np.ones(size), X[:, 0]])
            effect = rng.multivariate_normal([0, 0], [[0.25, 0.1], [0.1, 0.16]], groups)
            y = rng.normal(eta + (Z * effect[group]).sum(axis=1), 0.7)
            data |= {"y": y, "Z": Z, "group": group + 1, "tau_rate": 3, "sigma_rate": 1}
            truth |= {"tau": [0.5, 0.4], "sigma": 0.7, "group_effect": effect}
    return data | priors, truth


def case(name, size):
    """Data simulated with NumPy, priors that do not depend on them, and the true values."""
    rng = np.random.default_rng(1)
    normal = {"mu_location": 0, "mu_scale": 2}
    match name:
        case "beta_binomial":
            return {"n": size, "Y": rng.binomial(size, 0.3)}, {"pi": 0.3}
        case "gamma_poisson":
            return {"Y": rng.poisson(4, size), "lambda_shape": 3, "lambda_rate": 1}, {"lambda": 4}
        case "normal":
            data = {"y": rng.normal(1, 2, size), "sigma_rate": 1}
            return normal | data, {"mu": 1, "sigma": 2}
        case "bike_regression":
            X = rng.uniform(45, 87, size)
            data = {"X": X, "Y": rng.normal(-2000 + 90 * X, 1200)}
            return data, {"beta0": -2000, "beta1": 90, "sigma": 1200}
        case "normal_means":
            sigma = rng.uniform(0.5, 2, size // 5)
            data = {"y": rng.normal(1, np.hypot(1.5, sigma)), "sigma": sigma, "tau_rate": 1}
            return normal | data, {"mu": 1, "tau": 1.5}
        case "hierarchical_normal":
            group = np.arange(size) % (size // 10)
            y = rng.normal(rng.normal(1, 1.5, size // 10)[group], 2)
            data = {"y": y, "group": group + 1, "tau_rate": 1, "sigma_rate": 1}
            return normal | data, {"mu": 1, "tau": 1.5, "sigma": 2}
        case "gaussian_mixture":
            y = rng.normal(np.where(rng.random(size) < 0.3, -2, 2), 1)
            data = {"y": y, "sigma_median": 1, "sigma_log_scale": 0.3, "weight_concentration": 5}
            return normal | data, {"weight": [0.3, 0.7], "mu": [-2, 2], "sigma": [1, 1]}
        case "ordinal_regression" | "weibull_regression" | "autoregression" | "varying_slopes":
            return further_case(name, size, rng)
    return regression_case(name, size, rng)


@pytest.mark.parametrize("name", library.names())
def test_known_parameters_are_recovered(name):
    data, truth = case(name, 1000)
    fit = sf.Model(name, data, engine="stanli").fit(progress=False)
    assert fit.diagnose().ok
    for parameter, value in truth.items():
        draws = fit.posterior[parameter]
        error = (draws.mean(("chain", "draw")) - value) / draws.std(("chain", "draw"))
        assert float(abs(error).max()) < 4, parameter


@pytest.mark.parametrize("name", [n for n in library.names() if n != "weibull_regression"])
def test_calibration(name):
    model = sf.Model(name, case(name, 40)[0], engine="stanli")
    result = model.calibrate(warmup=300, draws=400, progress=False)
    assert result.ok, str(result)


def test_calibration_of_censored_times():
    """`calibrate` cannot know how times come to be censored, so they are simulated here."""
    rng = np.random.default_rng(1)
    data = case("weibull_regression", 40)[0] | {"y_center": 0}
    centred, ranks = data["X"] - data["X"].mean(axis=0), []
    for seed in range(1, 201):
        truth = rng.normal(0, [1, 0.3, 0.3, 0.5])
        times = np.exp(truth[0] + centred @ truth[1:3]) * rng.weibull(np.exp(truth[3]), 40)
        ends = rng.uniform(0, 3, 40)
        seen = {"y": np.minimum(times, ends), "event": (times < ends).astype(int)}
        model = sf.Model("weibull_regression", data | seen, engine="stanli")
        draws = model.fit(chains=1, draws=990, seed=seed, progress=False).posterior.isel(chain=0)
        columns = np.column_stack([draws.intercept_centered, draws.beta, np.log(draws["shape"])])
        ranks.append((columns[:: len(columns) // 99][:99] < truth).sum(axis=0))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue > 0.01 / 4


@pytest.mark.parametrize("seed", range(3, 7))
@pytest.mark.parametrize("unit", [1, 1e4])
def test_varying_slopes_pass_on_any_scale(seed, unit):
    rng = np.random.default_rng(seed)
    group, day = np.repeat(np.arange(18), 10), np.tile(np.arange(10), 18)
    effect = rng.normal(0, [35, 6], (18, 2))[group]
    y = unit * rng.normal(250 + effect[:, 0] + (1 + effect[:, 1]) * day, 25)
    data = {"y": y, "year": 2000 + day, "group": group + 1}
    assert sf.models.varying_slopes("y ~ year", data, engine="stanli").fit().diagnose().ok
