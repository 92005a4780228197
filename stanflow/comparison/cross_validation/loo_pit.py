"""LOO-PIT: where each observation falls in the predictive distribution made without it.

Under a correct model these probabilities are uniform. Ties are broken at random, which makes that
true of counts too (Czado, Gneiting and Held 2009).
"""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy.stats import binom

from stanflow.arrays import Array, Draws, count
from stanflow.comparison.cross_validation.observations import Observations, OwnObservations
from stanflow.errors import NotDerivableError
from stanflow.findings import Finding, Verdict
from stanflow.predictive.measures import has_order, measures_of
from stanflow.predictive.observed import incomparable
from stanflow.predictive.replicates.streaming import replicate_batches
from stanflow.quantities.kinds import laws

FALSE_ALARMS = 0.003
SMALL_DEPARTURE = 0.03
FEWEST = 10
FITTED_TAIL = 0.005
# Where a value lies among its replicates: its randomised PIT, and the probability of a value at
# least as far out on its side, both left out of the fit and left in.
POSITION = np.dtype([("pit", float), ("tail", float), ("fitted_tail", float)])


@dataclass(frozen=True)
class Curve:
    """The share of PIT values below each point less that point, and its pointwise 99% band."""

    grid: Array
    excess: Array
    lower: Array
    upper: Array


def curve(pit: Array) -> Curve:
    grid = np.linspace(0, 1, 101)
    lower, upper = np.array(binom.interval(0.99, len(pit), grid)) / len(pit) - grid
    return Curve(grid, np.searchsorted(np.sort(pit), grid) / len(pit) - grid, lower, upper)


def checkable(observations: Observations) -> list[str]:
    """The outcomes whose single values can be ranked among their replicates.

    Those of a joint density cannot, since a replicate is not drawn given the other values.
    """
    return [
        name
        for name, law in laws(observations.problem).items()
        if not (incomparable(law.outcome) or law.outcome.unit_rank or law.outcome.joint)
        and has_order(law)
    ]


def sides(observations: Observations, draws: Draws, *, seed: int) -> Array:
    """(observation, draw): -1, 0 or 1 as the replicate is below, at or above the observed value.

    The circle of an angle is cut opposite to the data's mean direction.
    """
    if not draws or isinstance(observations, OwnObservations):
        raise NotDerivableError("it needs parameters and a derived log-likelihood")
    names = checkable(observations)
    if not names:
        raise NotDerivableError(
            "it needs single values that have an order and a density of their own, and are "
            "neither censored nor weighted"
        )
    problem, measures = observations.problem, {}
    for name, at in observations.parts:
        law, layout = laws(problem)[name], observations.layouts[name]
        if name in names and len(at):
            values = layout.scaled if law.outcome.transform else layout.observed
            measures[name] = measures_of(law, values, at)
    signs = np.zeros((observations.size, count(draws)), np.int8)
    done = 0
    for batch in replicate_batches(problem, draws, count(draws), seed=seed, scaled=True):
        first, size = 0, len(batch[names[0]])
        for name, at in observations.parts:
            if measure := measures.get(name):
                values = batch[name] if len(at) == batch[name].shape[1] else batch[name][:, at]
                values, observed = measure.plain(values), measure.plain(measure.data)
                side = (values > observed).view(np.int8) - (values < observed).view(np.int8)
                signs[first : first + len(at), done : done + size] = side.T
            first += len(at)
        done += size
    return signs


def locate(signs: Array, weights: Array, rng: np.random.Generator) -> Array:
    """The `POSITION` of each observation.

    The observed value counts as one more draw, so the PIT is never exactly 0 or 1.
    """
    masks = signs < 0, signs > 0
    below, above = (np.einsum("ij,ij->i", weights, mask) for mask in masks)
    own_weight = np.einsum("ij,ij->i", weights, weights)
    tied = np.maximum(1 - below - above, 0)
    pit = (below + rng.uniform(size=len(below)) * (tied + own_weight)) / (1 + own_weight)
    fitted_tail = 1 - np.maximum(*(np.count_nonzero(m, axis=1) for m in masks)) / signs.shape[1]
    columns = [np.clip(pit, 0, 1), np.minimum(below, above) + tied, fitted_tail]
    return np.rec.fromarrays(columns, dtype=POSITION)


def are_unexplained(positions: Array) -> Array:
    """Which observations are too far out for chance, among so many.

    A tail probability from uneven weights is noisy, so the row must also be far out in the fit
    that includes it.
    """
    far_out = positions["tail"] < FALSE_ALARMS / len(positions)
    return np.asarray(far_out & (positions["fitted_tail"] < FITTED_TAIL))


def judge(name: str, pit: Array, outcomes: int = 1) -> Finding:
    """Test the PIT values of one of several `outcomes` for uniformity, and name any departure."""
    if len(pit) < FEWEST:
        message = f"`{name}` has too few values to check its predictive intervals."
        return Finding("loo_pit", Verdict.NOTE, message)
    p_value = float(array_stats.uniformity_test(pit)[0])
    departure = float(np.abs(np.sort(pit) - (np.arange(len(pit)) + 0.5) / len(pit)).max())
    in_50, in_90 = (float(np.mean(np.abs(pit - 0.5) < width / 2)) for width in (0.5, 0.9))
    numbers = {"p_value": p_value, "departure": departure, "within_50": in_50, "within_90": in_90}
    held = f"50% and 90% intervals hold {in_50:.0%} and {in_90:.0%} of the left-out values"
    if p_value >= FALSE_ALARMS / outcomes:
        message = f"Predictions of `{name}` show no miscalibration: {held}."
        return Finding("loo_pit", Verdict.PASS, message, numbers=numbers)
    if departure < SMALL_DEPARTURE:
        message = f"Predictions of `{name}` are slightly miscalibrated: {held}."
        return Finding("loo_pit", Verdict.NOTE, message, numbers=numbers)
    fault, advice = _fault(in_50, in_90, float(np.mean(pit > 0.5)))
    message = f"Predictions of `{name}` {fault}: {held}."
    return Finding("loo_pit", Verdict.WARNING, message, advice, numbers=numbers)


def _fault(in_50: float, in_90: float, above: float) -> tuple[str, str]:
    if in_50 < 0.45 and in_90 < 0.87:
        return "are too narrow", "Try a distribution with more spread, or with heavier tails."
    if in_50 > 0.56 and abs(in_50 - 0.5) > abs(above - 0.5):
        return "are too wide for most values", (
            "A few far values may inflate the scale: try heavier tails, or a scale that varies."
        )
    return "have the wrong shape", (
        f"{above:.0%} of values lie above their predicted median. Try another distribution, or "
        "look for a missing predictor."
    )
