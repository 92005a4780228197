"""Bridge sampling on plain Python densities whose integrals are known."""

import math

import numpy as np
import pytest
from scipy import signal, stats
from scipy.special import gammaln

from stanflow.comparison.evidence.bridge import bridge


def correlated_normals(rng, shape, correlation):
    """Standard normal (chain, draw, d) values, autoregressive along each chain."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= math.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def log_gammas(rng, size, correlation):
    """Skewed draws, their unnormalised log density, and the log of its integral."""
    uniform = stats.norm.cdf(correlated_normals(rng, (4, 500, size), correlation))
    draws = np.log(stats.gamma.ppf(uniform, 2))
    return (lambda u: (2 * u - np.exp(u)).sum(axis=1) - 5000), draws, size * gammaln(2) - 5000


@pytest.mark.parametrize(("size", "correlation"), [(1, 0.0), (3, 0.8), (10, 0.3)])
def test_the_stated_error_matches_the_spread_over_seeds(size, correlation):
    scores = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        density, draws, exact = log_gammas(rng, size, correlation)
        found = bridge(density, draws, rng)
        scores.append((found.log_value - exact) / found.mcse)
    assert abs(np.mean(scores)) < 4 / math.sqrt(60)
    assert np.std(scores) == pytest.approx(1, abs=4 / math.sqrt(120))


def test_nearly_collinear_parameters_on_very_different_scales():
    rng = np.random.default_rng(1)
    factor = np.array([[1e6, 0], [1e-4, 1e-8]])
    draws = rng.standard_normal((4, 1000, 2)) @ factor.T

    def density(u):
        return -0.5 * np.square(np.linalg.solve(factor, u.T)).sum(axis=0)

    found = bridge(density, draws, rng)
    assert found.mcse < 0.01
    assert found.log_value == pytest.approx(math.log(2 * math.pi * 1e-2), abs=4 * found.mcse)


def test_a_density_that_is_zero_on_half_the_line():
    rng = np.random.default_rng(1)
    draws = np.abs(rng.standard_normal((4, 1000, 1)))
    found = bridge(lambda u: np.where(u[:, 0] > 0, -0.5 * u[:, 0] ** 2, -np.inf), draws, rng)
    assert found.log_value == pytest.approx(0.5 * math.log(math.pi / 2), abs=4 * found.mcse)


def test_a_proposal_that_misses_the_target_gives_a_large_error():
    rng = np.random.default_rng(1)
    density, draws, _ = log_gammas(rng, 400, 0.9)
    assert bridge(density, draws, rng).mcse > 0.3
