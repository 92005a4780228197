"""Ranks and their simultaneous band."""

import numpy as np
import pytest
from scipy import stats

from stanflow.simulation.rank_bands import (
    RANKED_DRAWS,
    coverage,
    cumulative,
    rank,
    simultaneous_band,
)
from stanflow.simulation.trial import TrialResult
from stanflow.simulation.verdict import Calibration


def calibration(ranks, failed=0):
    names = (*(f"q{k}" for k in range(ranks.shape[1] - 1)), "log-likelihood")
    results = [TrialResult(row.tolist()) for row in ranks] + [
        TrialResult(failure="could not run")
    ] * failed
    return Calibration(names, tuple(results), "nuts", 1)


@pytest.mark.parametrize("count", [20, 200])
def test_the_band_is_left_as_often_as_it_says(count):
    runs = 5000
    ranks = np.random.default_rng(count).integers(RANKED_DRAWS + 1, size=(count, runs))
    band = simultaneous_band(count, 0.05)
    stated = 1 - coverage(band, count)
    assert 0.04 < stated <= 0.05
    seen = (band.excess(cumulative(ranks)) > 1).mean()
    assert seen == pytest.approx(stated, abs=4 * np.sqrt(0.05 * 0.95 / runs))


def test_many_quantities_share_one_percent_of_false_alarms():
    ranks = np.random.default_rng(1).integers(RANKED_DRAWS + 1, size=(200, 500))
    result = calibration(ranks)
    assert 0.009 < 500 * (1 - coverage(result.band, 200)) <= 0.01
    assert result.ok


def test_ties_get_uniform_ranks():
    rng = np.random.default_rng(1)
    values = rng.integers(2, size=(RANKED_DRAWS + 1, 5000))
    counts = np.bincount(rank(values[0], values[1:], rng), minlength=RANKED_DRAWS + 1)
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    ("centre", "spread", "pattern"),
    [(0.5, 1, "high"), (-0.5, 1, "low"), (9, 1, "high"), (0, 0.5, "narrow"), (0, 2, "wide")],
)
def test_a_wrong_posterior_is_described(centre, spread, pattern):
    rng = np.random.default_rng(1)
    ranks = rank(rng.normal(size=200), rng.normal(centre, spread, (RANKED_DRAWS, 200)), rng)
    result = calibration(ranks[:, None])
    assert not result.ok
    assert f"draws too {pattern}" in result.findings[0].message


@pytest.mark.parametrize(
    ("fits", "failed", "ok"), [(90, 10, True), (89, 11, False), (5, 0, False), (0, 30, False)]
)
def test_too_many_failures_or_too_few_fits_are_not_a_pass(fits, failed, ok):
    result = calibration(np.linspace(0, RANKED_DRAWS, fits).astype(int)[:, None], failed)
    assert (result.ok, result.failed) == (ok, failed)
