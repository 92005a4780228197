"""The tolerance rule, and the standard errors that it rests on."""

import itertools
import math

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from stanflow.course import estimates
from stanflow.course.estimates import Estimate
from stanflow.course.outcome import Outcome, cells_of
from stanflow.course.references.chains import ESS_SDS
from stanflow.course.tolerance import Kind, Source

EXACT = Source(Kind.COMPUTED, "formula", "")
BOOK = Source(Kind.PUBLISHED, "book", "", draws=100)


def row(source, reference, ours):
    return source.gives(reference, {"x": ours})[0]


def test_tolerance_combines_both_errors_and_adds_the_rounding():
    assert row(BOOK, "7.2", Estimate(7, 0.3, 4)).tolerance == pytest.approx(4.5 * 0.5 + 0.05)
    assert row(EXACT, "7.20", Estimate(7, 0.3, 4)).tolerance == pytest.approx(4.5 * 0.3 + 0.005)
    assert row(BOOK, "-2194", -2194.4).ok
    assert not row(BOOK, "-2194", -2194.6).ok


@settings(derandomize=True, max_examples=50, database=None)
@given(st.floats(-1e4, 1e4), st.integers(0, 6))
def test_an_exact_value_is_refused_two_last_digits_away(value, decimals):
    assert not row(EXACT, f"{value:.{decimals}f}", value + 2 * 10.0**-decimals).ok


@pytest.mark.parametrize(
    "ours", [Estimate(math.nan), Estimate(1, math.nan), Estimate(1, math.inf), Estimate(math.inf)]
)
def test_what_is_not_a_number_never_agrees(ours):
    assert cells_of(row(EXACT, "1.0", ours))[4] == "NO"


@settings(derandomize=True, max_examples=200, database=None)
@given(st.floats(0.01, 1e4), st.floats(0, 1e4), st.floats(0, 1e5), st.sampled_from([EXACT, BOOK]))
def test_zero_never_agrees_with_a_reference_that_is_not_zero(reference, error, spread, source):
    assert not Outcome("x", [row(source, f"{reference:.2f}", Estimate(0, error, spread))]).ok


@pytest.mark.parametrize(
    ("reference", "ours"),
    [
        ("468.9", Estimate(419, 125)),  # within 564
        ("64.0", Estimate(60, 1, 2)),  # a chain worth four draws
        ("0.0", Estimate(3, 1, 2)),
        ("0.0", Estimate(3, 1)),
    ],
)
def test_a_tolerance_that_nonsense_would_meet_fails_its_example(reference, ours):
    rough = row(EXACT, reference, ours)
    assert rough.within
    assert Outcome("x", [rough]).misses == [rough]


def test_a_rough_reference_beside_a_sharp_one_is_not_counted_but_can_still_miss():
    ours = Estimate(-2.05, 0.13, 17)
    rough, sharp = row(BOOK, "-2", ours), row(EXACT, "-2.11", ours)
    assert cells_of(rough)[4] == "too rough"
    assert Outcome("x", [rough, sharp]).finding.message == "It agrees with 1 computed value."
    assert not Outcome("x", [row(BOOK, "7", ours), sharp]).ok


def test_a_reference_of_zero_is_met_by_a_precise_estimate():
    assert row(EXACT, "0.0000", Estimate(0.01, 0.02, 1)).ok
    assert row(EXACT, "0.0000", 1e-17).ok


@pytest.mark.validate
@pytest.mark.parametrize(("width", "stated"), ESS_SDS.items())
def test_the_stated_errors_of_an_ess_are_those_of_simulated_chains(width, stated):
    runs, rng = 400, np.random.default_rng(1)
    chains = np.full((50_000, runs), 0.01)
    for here, after in itertools.pairwise(chains):
        there = np.clip(rng.normal(here, width), 0, 1)
        ratio = (there / here) ** 14 * ((1 - there) / (1 - here)) ** 6
        after[:] = np.where(rng.random(runs) < ratio, there, here)
    found = estimates.sd([array_stats.ess(chain[None], method="mean") for chain in chains.T])
    assert found.value == pytest.approx(stated, abs=4 * found.error * math.sqrt(1 + runs / 1000))


def test_references_must_match_the_values_in_number():
    with pytest.raises(ValueError, match="zip"):
        EXACT.gives("1 2", {"x": 1})


def test_only_published_values_are_counted_as_published():
    rows = [row(Source(kind, "s", ""), "1", 1) for kind in Kind]
    message = Outcome("x", rows).finding.message
    assert "1 published, 1 computed, 1 inferred and 1 recalled values" in message


@pytest.mark.parametrize(
    ("wanted", "truth", "spread"),
    [
        ("mean", 0, 1),
        ("sd", 1, 0.5**0.5),
        ("median", 0, (math.pi / 2) ** 0.5),
        ("97.5%", stats.norm.ppf(0.975), (0.975 * 0.025) ** 0.5 / stats.norm.pdf(1.96)),
    ],
)
def test_errors_are_honest_for_correlated_chains(wanted, truth, spread):
    runs, rho = 200, 0.7
    noise = np.random.default_rng(1).normal(size=(runs, 4, 2100))
    chains = signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], noise)[..., 100:]
    found = [estimates.describe("x", each, wanted)[f"x: {wanted}"] for each in chains]
    scores = [(each.value - truth) / each.error for each in found]
    assert np.std(scores) == pytest.approx(1, abs=4 / math.sqrt(2 * runs))
    assert np.mean([each.spread for each in found]) == pytest.approx(spread, rel=0.03)
