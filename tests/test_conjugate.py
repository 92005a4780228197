"""Closed forms against published values and numerical integration."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import stanflow as sf
from stanflow import conjugate, library

UNKNOWN = partial(
    conjugate.normal_unknown_variance, prior_mean=1, prior_count=2, prior_sd=1.5, prior_df=3
)
FAMILIES = [
    (partial(conjugate.beta_binomial, alpha=2, beta=3), (12,)),
    (partial(conjugate.gamma_poisson, shape=3, rate=0.5), (2.5,)),
    (partial(conjugate.normal_known_variance, sd=2, prior_mean=1, prior_sd=3), ()),
    (UNKNOWN, ()),
]
counts = st.lists(st.integers(0, 12), min_size=1, max_size=5)


def test_published_posteriors():
    assert conjugate.beta_binomial(9, 10, alpha=2, beta=2).posterior.args == (11, 3)
    rate = conjugate.gamma_poisson([2, 8], shape=3, rate=1).posterior
    assert rate.interval(0.95) == pytest.approx((2.30732, 6.98720), abs=5e-6)
    mean = conjugate.normal_known_variance(3, sd=1, prior_mean=0, prior_sd=1).posterior
    assert (mean.mean(), mean.var()) == pytest.approx((1.5, 0.5))
    times = pd.read_csv(library.data_path("newcomb.csv")).iloc[:, -1]
    light = conjugate.normal_unknown_variance(times)
    assert light.posterior.interval(0.95) == pytest.approx((23.571, 28.854), abs=5e-4)
    assert light.variance.mean() == pytest.approx(115.462 * 65 / 63, abs=1e-3)


@pytest.mark.parametrize(("family", "extra"), FAMILIES)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(first=counts, second=counts)
def test_two_updates_equal_one(family, extra, first, second):
    begun = family(first, *extra)
    stepwise, at_once = begun.update(second, *extra), family(first + second, *extra)
    assert stepwise.prior.interval(0.9) == pytest.approx(begun.posterior.interval(0.9))
    assert stepwise.posterior.interval(0.9) == pytest.approx(at_once.posterior.interval(0.9))
    assert stepwise.log_evidence == pytest.approx(at_once.log_evidence)


@pytest.mark.parametrize(
    ("k", "likelihood"),
    [
        (0, lambda y, p: stats.binom.pmf(y, 12, p)),
        (1, lambda y, rate: stats.poisson.pmf(y, 2.5 * rate)),
        (2, lambda y, mu: stats.norm.pdf(y, mu, 2)),
    ],
)
def test_evidence_is_the_integral(k, likelihood):
    y, (family, extra) = np.array([[3], [7]]), FAMILIES[k]
    update = family(y.ravel(), *extra)
    x = np.linspace(*update.posterior.ppf([1e-10, 1 - 1e-10]), 4001)
    joint = likelihood(y, x).prod(axis=0) * update.prior.pdf(x)
    assert update.evidence == pytest.approx(integrate.simpson(joint, x=x))
    np.testing.assert_allclose(update.posterior.pdf(x), joint / update.evidence)
    np.testing.assert_allclose(np.exp(update.log_likelihood(x)), likelihood(y, x).prod(axis=0))


def test_unknown_variance_obeys_bayes_rule():
    y, mu, variance = [3.0, 7.0, 4.5], 2.2, 3.1
    update = UNKNOWN(y)
    prior = stats.invgamma.pdf(variance, 1.5, scale=1.5 * 1.5**2) * stats.norm.pdf(
        mu, 1, np.sqrt(variance / 2)
    )
    joint = prior * stats.norm.pdf(y, mu, np.sqrt(variance)).prod()
    assert update.joint.pdf(mu, variance) == pytest.approx(joint / update.evidence)


@pytest.mark.parametrize(("k", "extra"), [(0, (1,)), (1, ()), (2, ()), (3, ())])
def test_predictive_is_the_ratio_of_evidences(k, extra):
    update = FAMILIES[k][0]([3, 7], *FAMILIES[k][1])
    density = update.predictive.pmf if k < 2 else update.predictive.pdf
    assert density(1) == pytest.approx(update.update(1, *extra).evidence / update.evidence)


def test_hemophilia():
    son = {"carrier": 0.5, "not": 1}
    two = conjugate.hypotheses(son, prior={"carrier": 1, "not": 1}).update(son)
    assert two.probabilities["carrier"] == pytest.approx(0.2)
    assert two.evidence == pytest.approx(0.625)
    assert two.update(son.get).posterior.pmf(0) == pytest.approx(1 / 9)


def test_smoking_ban_bayes_factor():
    a, b = (conjugate.beta_binomial(62, 100, alpha=n, beta=300 - n) for n in (180, 210))
    assert a.evidence / b.evidence == pytest.approx(2.8267, abs=5e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: conjugate.beta_binomial(11, 10), "11 of 10"),
        (lambda: conjugate.beta_binomial(1.5, 10), "whole numbers"),
        (lambda: conjugate.beta_binomial([1, 2], [3, 4, 5]), "one for each"),
        (lambda: conjugate.beta_binomial(1, 2, alpha=0), "alpha must be a positive"),
        (lambda: conjugate.normal_known_variance([1, np.nan], sd=1), "none missing"),
        (lambda: conjugate.normal_known_variance(1, sd=1).update(2).evidence, "improper"),
        (lambda: conjugate.normal_unknown_variance([2, 2]), "two different"),
        (lambda: conjugate.normal_unknown_variance([1, 2], prior_mean=0), "or none"),
        (lambda: conjugate.hypotheses({"a": 0}, prior={"a": 1}), "impossible"),
        (lambda: conjugate.hypotheses({"b": 1}, prior={"a": 1}), "each hypothesis"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(sf.StanflowError, match=words):
        call()


def test_figure_draws_the_three_curves():
    lines = conjugate.beta_binomial(9, 10, alpha=2, beta=2).plot("pi").axes[0].lines
    for line, shapes in zip(lines, [(2, 2), (10, 2), (11, 3)], strict=True):
        x, y = line.get_data()
        np.testing.assert_allclose(y, stats.beta(*shapes).pdf(x), rtol=0.01)
    bars = conjugate.hypotheses({"a": 0.5, "b": 1}, prior={"a": 1, "b": 3}).plot().axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(
        [1 / 4, 3 / 4, 1 / 3, 2 / 3, 1 / 7, 6 / 7]
    )
