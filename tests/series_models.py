"""Series whose posteriors and predictive distributions are known exactly."""

import numpy as np
from normal_model import with_draws
from scipy import stats

SHAPE = (4, 1000)
START_SD, STEP_SD, NOISE_SD = 2.0, 0.4, 0.8
STATES = {
    "centred": ("x[1] ~ normal(0, 2); for (t in 2:T) x[t] ~ normal({rho} * x[t - 1], 0.4);", ""),
    "vectorised": ("x[1] ~ normal(0, 2); x[2:T] ~ normal({rho} * x[1:T - 1], 0.4);", ""),
    "differenced": ("x[1] ~ normal(0, 2); x[2:T] - {rho} * x[1:T - 1] ~ normal(0, 0.4);", ""),
    "non-centred": (
        "z ~ std_normal();",
        "vector[T] x; x[1] = 2 * z[1]; for (t in 2:T) x[t] = {rho} * x[t - 1] + 0.4 * z[t];",
    ),
}


def program(parameters, model, *, data="int T; vector[T] y;", setup="", transformed=""):
    return f"""data {{ {data} }}
transformed data {{ {setup} }}
parameters {{ {parameters} }}
transformed parameters {{ {transformed} }}
model {{
  {model}
}}"""


def kalman(y, rho=1.0):
    """The distribution of each value given those before it. NaN stands for no observation."""
    mean, variance, moments = 0.0, START_SD**2, []
    for value in y:
        moments.append((mean, np.sqrt(variance + NOISE_SD**2)))
        if not np.isnan(value):
            gain = variance / (variance + NOISE_SD**2)
            mean, variance = mean + gain * (value - mean), (1 - gain) * variance
        mean, variance = rho * mean, rho**2 * variance + STEP_SD**2
    return stats.norm(*np.transpose(moments))


def state_space(y, form="centred", rho=1.0, times=None):
    """A fit with exact draws. With `times`, the rows are those of `y` that are not NaN."""
    steps, seen = np.arange(len(y)), ~np.isnan(y)
    root = np.tril(rho ** np.subtract.outer(steps, steps)) * np.where(steps, STEP_SD, START_SD)
    design = root[seen] / NOISE_SD
    covariance = np.linalg.inv(np.eye(len(y)) + design.T @ design)
    mean = covariance @ design.T @ y[seen] / NOISE_SD
    z = np.random.default_rng(0).multivariate_normal(mean, covariance, SHAPE)
    prior, transformed = (text.format(rho=rho) for text in STATES[form])
    draws = {"z": z} if transformed else {"x": z @ root.T}
    declared, table, state = "int T; vector[T] y;", {"y": y}, "x"
    if times is not None:
        declared = "int N, T; array[N] int<lower=1, upper=T> time; vector[N] y;"
        table, state = {"y": y[seen], "time": np.asarray(times)[seen]}, "x[time]"
    model = f"{prior} y ~ normal({state}, 0.8);"
    code = program(f"vector[T] {next(iter(draws))};", model, data=declared, transformed=transformed)
    return with_draws(code, table, draws)


def _regression(y, lags, rows):
    """The posterior of an intercept and `lags` slopes from the first `rows`, and all predictors."""
    design = np.column_stack([np.ones(len(y)), *(np.roll(y, k + 1) for k in range(lags))])
    used = design[lags:rows]
    covariance = np.linalg.inv(np.eye(lags + 1) + used.T @ used)
    return covariance @ used.T @ y[lags:rows], covariance, design


def autoregression(y, lags):
    """A fit of y[t] ~ normal(b[1] + b[2] y[t - 1] + ..., 1), with exact draws."""
    mean = " + ".join(["b[1]", *(f"b[{k + 2}] * y[t - {k + 1}]" for k in range(lags))])
    model = f"b ~ std_normal(); for (t in {lags + 1}:T) y[t] ~ normal({mean}, 1);"
    b = np.random.default_rng(0).multivariate_normal(*_regression(y, lags, len(y))[:2], SHAPE)
    return with_draws(program(f"vector[{lags + 1}] b;", model), {"y": y}, {"b": b})


def one_step_ahead(y, lags, row):
    """That autoregression's exact log density of `y[row]`, from a fit to the rows before it."""
    mean, covariance, design = _regression(y, lags, row)
    x = design[row]
    return stats.norm.logpdf(y[row], x @ mean, np.sqrt(1 + x @ covariance @ x))


def simulated(length, rho=0.7, seed=3):
    noise, y = np.random.default_rng(seed).normal(size=length), np.zeros(length)
    for t in range(length):
        y[t] = rho * y[t - 1] + noise[t]
    return y
