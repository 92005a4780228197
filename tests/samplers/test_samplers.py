"""The samplers on plain Python targets."""

import doctest

import numpy as np
import pytest
from inference.method_models import assert_follows, assert_mean
from scipy import special, stats

from stanflow import StanflowError, samplers

PRECISION = np.linalg.inv([[1, 0.8], [0.8, 1]])


def correlated(x):
    return -x @ PRECISION @ x / 2


def beta_kernel(p):
    return 10 * np.log(p) + 2 * np.log1p(-p) if 0 < p < 1 else -np.inf


def test_islands_are_visited_in_proportion():
    chain = samplers.metropolis(
        lambda k: np.log(k) if 1 <= k <= 7 else -np.inf,
        4,
        proposal=lambda rng, k: k + (1 if rng.random() < 0.5 else -1),
        symmetric=True,
        draws=40_000,
    )
    for island in range(1, 8):
        assert_mean(chain.draws == island, island / 28)
    assert_mean(chain.accepted, 0.75)
    assert np.array_equal(np.diff(chain.draws, prepend=4) != 0, chain.accepted)


def test_lopsided_proposal_over_labels_is_corrected():
    target, offered = {"a": 0.2, "b": 0.8}, {"a": 0.7, "b": 0.3}
    chain = samplers.metropolis(
        lambda label: np.log(target[label]),
        "a",
        proposal=lambda rng, _: "a" if rng.random() < 0.7 else "b",
        log_proposal=lambda to, start: np.log(offered[to]),
    )
    assert_mean(chain.draws == "b", 0.8)


def test_proposal_that_edits_its_argument_does_no_harm():
    def nudge(rng, x):
        x += rng.normal(size=2)
        return x

    chain = samplers.metropolis(correlated, np.zeros(2), proposal=nudge, symmetric=True)
    assert_mean(chain.draws[:, 0] ** 2, 1)


def by_gibbs():
    given = {
        "x": lambda rng, v: rng.normal(0.8 * v["y"], 0.6),
        "y": lambda rng, v: rng.normal(0.8 * v["x"], 0.6),
    }
    return np.column_stack(list(samplers.gibbs(given, {"x": 0, "y": 0}).draws.values()))


@pytest.mark.parametrize(
    "run",
    [
        by_gibbs,
        lambda: samplers.metropolis(correlated, [0, 0], step_size=1, draws=20_000).draws,
        lambda: samplers.slice_sampler(correlated, [0, 0], width=0.5, draws=3000).draws,
        lambda: (
            samplers.hmc(
                correlated, lambda x: -PRECISION @ x, [0, 0], step_size=0.6, steps=3, draws=3000
            ).draws
        ),
    ],
    ids=["gibbs", "metropolis", "slice", "hmc"],
)
def test_correlated_normal(run):
    x, y = run().T
    assert_follows(x, stats.norm())
    assert_mean(x * y, 0.8)


def test_targets_of_one_number():
    assert_follows(samplers.slice_sampler(beta_kernel, 0.5).draws, stats.beta(11, 3))
    chain = samplers.hmc(lambda x: -x * x / 2, lambda x: -x, 0, step_size=0.5, steps=3)
    assert_follows(chain.draws, stats.norm())


def test_rejection():
    peak = beta_kernel(5 / 6)
    sifted = samplers.rejection(beta_kernel, stats.uniform(), log_envelope=peak)
    assert_follows(sifted.draws, stats.beta(11, 3))
    assert_mean(sifted.accepted, special.beta(11, 3) / np.exp(peak))
    assert not sifted.envelope_too_low
    with pytest.warns(UserWarning, match="too low"):
        assert samplers.rejection(
            beta_kernel, stats.uniform(), log_envelope=peak - 0.1
        ).envelope_too_low


def test_importance():
    weighted = samplers.importance(beta_kernel, stats.beta(2, 2))
    error = stats.beta(11, 3).std() / np.sqrt(weighted.effective_size)
    assert weighted.mean() == pytest.approx(11 / 14, abs=4.5 * error)
    assert weighted.mean(np.log) == pytest.approx(
        special.digamma(11) - special.digamma(14), abs=9 * error
    )
    assert_follows(weighted.resample(500), stats.beta(11, 3))
    with pytest.warns(UserWarning, match="Pareto k"):
        assert not samplers.importance(
            lambda x: -np.log1p(x * x / 400), stats.norm(0, 0.2)
        ).reliable


@pytest.mark.parametrize("name", [name for name in samplers.__all__ if name.islower()])
def test_the_example_in_each_docstring_runs(name):
    (example,) = doctest.DocTestFinder().find(getattr(samplers, name))
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_start_must_be_possible():
    with pytest.raises(StanflowError, match="at the start"):
        samplers.metropolis(beta_kernel, 2, step_size=0.1)
