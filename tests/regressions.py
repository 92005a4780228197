"""Regressions of several kinds, with made-up draws and their expected values in plain NumPy."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from normal_model import with_draws
from scipy import stats
from scipy.special import expit

N, SHAPE = 40, (2, 30)
SITES = np.array(["ash", "elm", "fir", "oak"])


def program(outcome, model, parameters="", data=""):
    return f"""data {{
      int N, J;
      vector[N] x, z;
      array[N] int<lower=1, upper=J> site;
      {data}
      {outcome}
    }}
    transformed data {{
      vector[N] centred = x - mean(x);
    }}
    parameters {{
      real b, c;
      real<lower=0> s;
      vector[J] a;
      {parameters}
    }}
    model {{
      vector[N] eta = a[site] + b * centred + c * z;
      a ~ normal(0, 1);
      b ~ normal(0, 1);
      c ~ normal(0, 1);
      s ~ exponential(1);
      {model}
    }}"""


def table(length=N, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.normal(3, 1, length),
            "z": rng.integers(0, 2, length),
            "site": SITES[np.arange(length) % 4],
            "trials": rng.integers(3, 9, length),
            "lost": rng.integers(0, 2, length),
            "count": rng.integers(0, 4, length),
            "amount": rng.gamma(2, 1, length),
        }
    )


_rng = np.random.default_rng(1)
DRAWS = {
    "a": _rng.normal([0.5, -0.3, 0, 0.2], 0.2, (*SHAPE, 4)),
    "b": _rng.normal(0.4, 0.1, SHAPE),
    "c": _rng.normal(-0.5, 0.1, SHAPE),
    "s": _rng.uniform(0.6, 0.9, SHAPE),
}
CUTS = np.sort(_rng.normal([-1, 0, 1], 0.1, (*SHAPE, 3)))
S = DRAWS["s"][..., None]


def eta(rows):
    """The linear predictor `(chain, draw, row)`."""
    x, z = (rows[name].to_numpy() for name in "xz")
    intercepts = DRAWS["a"][..., np.searchsorted(SITES, rows["site"])]
    centred = x - table()["x"].mean()
    return intercepts + DRAWS["b"][..., None] * centred + DRAWS["c"][..., None] * z


def _ordinal(rows):
    above = expit(eta(rows)[..., None] - CUTS[:, :, None])
    return -np.diff(above, prepend=1, append=0)


def _hurdle_tail(rows, t):
    rate = np.exp(eta(rows))
    return (1 - expit(S)) * stats.poisson.sf(t, rate) / -np.expm1(-rate) if t >= 0 else 0 * rate + 1


@dataclass(frozen=True)
class Regression:
    """`mean(rows)` and `tail(rows, t)` are `(chain, draw, row, ...)`."""

    code: str
    y: object
    mean: object
    tail: object = None

    @cache  # noqa: B019
    def fit(self):
        rows = table().assign(y=self.y)
        return with_draws(self.code, rows, DRAWS | ({"cuts": CUTS} if "cuts" in self.code else {}))


REGRESSIONS = {
    "normal": Regression(
        program("vector[N] y;", "y ~ normal(eta, s);"),
        lambda t: t["amount"],
        eta,
        lambda rows, t: stats.norm.sf(t, eta(rows), S),
    ),
    "logistic": Regression(
        program("array[N] int<lower=0, upper=1> y;", "y ~ bernoulli_logit(eta);"),
        lambda t: t["lost"],
        lambda rows: expit(eta(rows)),
        lambda rows, t: stats.bernoulli.sf(t, expit(eta(rows))),
    ),
    "count": Regression(
        program("array[N] int<lower=0> y;", "y ~ neg_binomial_2_log(eta, s);"),
        lambda t: t["count"],
        lambda rows: np.exp(eta(rows)),
        lambda rows, t: stats.nbinom.sf(t, S, S / (S + np.exp(eta(rows)))),
    ),
    "binomial": Regression(
        program("array[N] int y;", "y ~ binomial_logit(trials, eta);", data="array[N] int trials;"),
        lambda t: t["count"],
        lambda rows: rows["trials"].to_numpy() * expit(eta(rows)),
        lambda rows, t: stats.binom.sf(t, rows["trials"].to_numpy(), expit(eta(rows))),
    ),
    "ordinal": Regression(
        program(
            "array[N] int<lower=1, upper=4> y;",
            "cuts ~ normal(0, 2); y ~ ordered_logistic(eta, cuts);",
            "ordered[3] cuts;",
        ),
        lambda t: t["count"] + 1,
        _ordinal,
    ),
    "hurdle": Regression(
        program(
            "array[N] int<lower=0> y;",
            """for (n in 1:N) {
              if (y[n] == 0) {
                target += bernoulli_logit_lpmf(1 | s);
              } else {
                target += bernoulli_logit_lpmf(0 | s);
                y[n] ~ poisson(exp(eta[n])) T[1, ];
              }
            }""",
        ),
        lambda t: t["count"],
        lambda rows: (1 - expit(S)) * np.exp(eta(rows)) / -np.expm1(-np.exp(eta(rows))),
        _hurdle_tail,
    ),
    "censored": Regression(
        program(
            "vector<lower=0>[N] y;",
            """for (n in 1:N) {
              if (lost[n]) {
                target += lognormal_lccdf(y[n] | eta[n], s);
              } else {
                y[n] ~ lognormal(eta[n], s);
              }
            }""",
            data="array[N] int<lower=0, upper=1> lost;",
        ),
        lambda t: t["amount"],
        lambda rows: np.exp(eta(rows) + S**2 / 2),
        lambda rows, t: stats.lognorm.sf(t, S, scale=np.exp(eta(rows))),
    ),
    "logged": Regression(
        program("vector<lower=0>[N] y;", "log(y) ~ normal(eta, s);"),
        lambda t: t["amount"],
        lambda rows: np.exp(eta(rows) + S**2 / 2),
        lambda rows, t: stats.lognorm.sf(t, S, scale=np.exp(eta(rows))),
    ),
    "truncated": Regression(
        program(
            "vector<lower=0, upper=12>[N] y;", "for (n in 1:N) y[n] ~ normal(eta[n], s) T[0, 12];"
        ),
        lambda t: t["amount"],
        lambda rows: stats.truncnorm.mean(-eta(rows) / S, np.inf, eta(rows), S),
        lambda rows, t: stats.truncnorm.sf(t, -eta(rows) / S, np.inf, eta(rows), S),
    ),
}
