"""Small models with known posteriors, and how draws are compared with them."""

from functools import cache

import numpy as np
import pytest
from arviz_stats.base import array_stats

import stanflow as sf
from stanflow import library

ERRORS = 4.5


def model(code, data=None, **options):
    return sf.Model.from_code(code, data or {}, engine="stanli", **options)


@cache
def coin(heads=9, tosses=10, a=2, b=2):
    return model(
        """
        data {
          int n;
          int Y;
          real a;
          real b;
        }
        parameters {
          real<lower=0, upper=1> pi;
        }
        model {
          pi ~ beta(a, b);
          Y ~ binomial(n, pi);
        }
        generated quantities {
          real odds = pi / (1 - pi);
        }
        """,
        {"Y": heads, "n": tosses, "a": a, "b": b},
    )


@cache
def bikes():
    return model(
        """
        data {
          int n;
          vector[n] Y;
          vector[n] X;
        }
        parameters {
          real beta0;
          real beta1;
          real<lower=0> sigma;
        }
        model {
          Y ~ normal(beta0 + beta1 * X, sigma);
          beta0 ~ normal(-2000, 1000);
          beta1 ~ normal(100, 40);
          sigma ~ exponential(0.0008);
        }
        """,
        library.data_path("bikes.csv"),
        bind={"Y": "rides", "X": "temp_feel"},
    )


@cache
def bioassay():
    return model(
        """
        data {
          int N;
          vector[N] log_dose;
          array[N] int n, deaths;
        }
        parameters {
          real alpha, beta;
        }
        model {
          deaths ~ binomial_logit(n, alpha + beta * log_dose);
        }
        """,
        library.data_path("bioassay.csv"),
    )


@cache
def two_modes():
    return model(
        """
        parameters {
          real x;
        }
        model {
          target += log_mix(0.3, normal_lpdf(x | -3, 0.3), normal_lpdf(x | 3, 0.3));
        }
        """
    )


@cache
def funnel():
    return model(
        """
        data {
          int J;
          vector[J] y;
          vector[J] s;
        }
        parameters {
          real mu;
          real<lower=0> tau;
          vector[J] theta;
        }
        model {
          mu ~ normal(0, 5);
          tau ~ cauchy(0, 5);
          theta ~ normal(mu, tau);
          y ~ normal(theta, s);
        }
        """,
        {"y": [28, 8, -3, 7, -1, 1, 18, 12], "s": [15, 10, 16, 11, 9, 11, 10, 18]},
    )


def verdicts(fit):
    return {finding.check: str(finding.verdict) for finding in fit.diagnose().findings}


def estimate(values):
    """The mean of `(chain, draw)` values, and its Monte Carlo error."""
    values = np.atleast_2d(np.asarray(values, dtype=float))
    return values.mean(), float(array_stats.mcse(values))


def assert_mean(values, expected, rounding=0.0):
    mean, error = estimate(values)
    assert mean == pytest.approx(expected, abs=ERRORS * error + rounding)


def assert_follows(draws, distribution):
    """Mean, variance and three quantiles, each within its Monte Carlo error."""
    draws = np.asarray(draws)
    assert_mean(draws, distribution.mean())
    assert_mean((draws - distribution.mean()) ** 2, distribution.var())
    for level in (0.05, 0.5, 0.95):
        assert_mean(draws < distribution.ppf(level), level)


def assert_quantiles(draws, levels, quantiles, rounding):
    """Each quantile, given to within `rounding`, cuts off its share of the draws."""
    for level, quantile in zip(levels, quantiles, strict=True):
        above, error = estimate(np.asarray(draws) < quantile + rounding)
        below, _ = estimate(np.asarray(draws) < quantile - rounding)
        assert below - ERRORS * error < level < above + ERRORS * error
