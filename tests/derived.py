"""Small programs, and their derived parts at fixed parameter values."""

import numpy as np

import stanflow as sf
from stanflow.quantities import terms
from stanflow.quantities.certificates import verification
from stanflow.quantities.replicates import simulate


def problem(code, data=None, **options):
    return sf.Model.from_code(code, data, **{"engine": "stanli"} | options).problem


def repeated(point, times):
    return {k: np.repeat(np.asarray(v, float)[None], times, axis=0) for k, v in point.items()}


def log_lik(problem, point):
    return {k: v[0] for k, v in terms.pointwise(problem, repeated(point, 1)).items()}


def log_prior(problem, point):
    return terms.totals(problem, repeated(point, 1)).prior.sum()


def mismatch(problem, point):
    return verification.mismatch(problem, problem.evaluator(), repeated(point, 2))


def replicates(problem, point, times=4000, **options):
    simulated = simulate.replicates(problem, repeated(point, times), seed=1, count=times, **options)
    assert not simulated.failed.any(), simulated.error
    return simulated.values


def assert_follows(draws, cdf):
    """By the Dvoretzky-Kiefer-Wolfowitz bound, which holds for counts too, at a level of 1e-5."""
    values, counts = np.unique(draws, return_counts=True)
    gap = np.abs(np.cumsum(counts) / len(draws) - cdf(values)).max()
    assert gap < np.sqrt(np.log(2 / 1e-5) / (2 * len(draws)))


def assert_mean(draws, expected):
    """Within 4.5 standard errors, element by element."""
    error = np.std(draws, axis=0) / np.sqrt(len(draws))
    assert np.all(np.abs(np.mean(draws, axis=0) - expected) <= 4.5 * error + 1e-9)
