"""The likelihood of an observation with its own effect integrated out, at each draw of the rest.

    p(y | rest) = ∫ prior(u) likelihood(u) du / ∫ prior(u) du

Both integrals use the trapezoid rule in t, where u = drawn value + width * sinh(t). That resolves a
narrow likelihood near the drawn value, and reaches the tails of a wide prior in a few steps. A
program gives only the total of its log prior, but its gradient has each effect's slope, and
Simpson's rule turns those slopes into each effect's own log prior. So all effects move at once.
"""

from dataclasses import dataclass, fields

import numpy as np

from stanflow.arrays import Array
from stanflow.comparison.cross_validation.repair.densities import Densities
from stanflow.comparison.cross_validation.repair.own_effects import OwnEffects

STEPS = (0.6, 0.3, 0.15, 0.075)  # in t; each is tested against the one before
TOLERANCE = 0.02  # between two steps, on the log scale; the finer one's error is far smaller
_TRIAL_DRAWS = 25
_FURTHEST = 18.0  # in t, which is 30 million widths
_NEGLIGIBLE_PRIOR, _NEGLIGIBLE_JOINT = 1e-5, 1e-12  # shares of the integral so far
_FLAT = 1e-6  # the largest slope of the log prior, over one width, that rounding could explain
_VALUES_AT_ONCE = 500_000


@dataclass(frozen=True)
class Integrals:
    """Arrays `(draw, effect)`. `log_lik` is NaN where an integral could not be found.

    `redrawn` holds a new value of each effect from its prior, given the rest of the draw.
    """

    log_lik: Array
    redrawn: Array


def integrate(densities: Densities, effects: OwnEffects, points: Array) -> Integrals:
    """The integrals at all `points`, with the longest step that a trial finds accurate."""
    widest, rng = points[:, effects.coordinates].std(axis=0), np.random.default_rng(0)
    trial = points[:: max(len(points) // _TRIAL_DRAWS, 1)]
    coarse = _with_step(densities, effects, trial, widest, STEPS[0], rng).log_lik
    for step in STEPS[1:]:
        fine = _with_step(densities, effects, trial, widest, step, rng).log_lik
        error, coarse = np.abs(fine - coarse).mean(axis=0), fine
        if not (error > TOLERANCE).any():
            break
    accurate = (error <= TOLERANCE) & _has_one_mode(densities, effects, trial, widest)
    if not accurate.any():
        return Integrals(*np.full((2, len(points), len(widest)), np.nan))
    kept = effects.only(accurate)
    size = 1 + _VALUES_AT_ONCE // points.shape[1]
    batches = [
        _with_step(densities, kept, points[first : first + size], widest[accurate], step, rng)
        for first in range(0, len(points), size)
    ]
    result = Integrals(*np.full((2, len(points), len(widest)), np.nan))
    for field in fields(result):
        parts = [getattr(batch, field.name) for batch in batches]
        getattr(result, field.name)[:, accurate] = np.concatenate(parts)
    return result


@dataclass(frozen=True)
class _Effects:
    """The effects at a batch of draws. Every array is `(draw, effect)`."""

    densities: Densities
    own: OwnEffects
    points: Array

    def slopes(self, shifts: Array, wanted: Array) -> Array:
        """The slope of each log prior, where the `wanted` effects have moved by `shifts`."""
        draws, points = self._moved(shifts, wanted)
        values, gradients = self.densities.prior.log_densities_and_gradients(points)
        gradients = np.where(np.isfinite(values)[:, None], gradients, np.nan)
        return self._spread(gradients[:, self.own.coordinates], draws)

    def terms(self, shifts: Array, wanted: Array) -> Array:
        """The log-likelihood of each effect's observation, after the same move."""
        draws, points = self._moved(shifts, wanted)
        return self._spread(self.densities.log_lik(points, self.own.rows), draws)

    def _moved(self, shifts: Array, wanted: Array) -> tuple[Array, Array]:
        """Effects that are not wanted stay, since far out in a tail Stan may reject them."""
        draws = wanted.any(axis=1)
        points = self.points[draws]
        points[:, self.own.coordinates] += np.where(wanted, shifts, 0)[draws]
        return draws, points

    def _spread(self, values: Array, draws: Array) -> Array:
        spread = np.zeros((len(draws), values.shape[1]))
        spread[draws] = values
        return spread


@np.errstate(all="ignore")
def _with_step(
    densities: Densities,
    own: OwnEffects,
    points: Array,
    widest: Array,
    step: float,
    rng: np.random.Generator,
) -> Integrals:
    """Walk outwards from the drawn values, until what is left of each integral is negligible."""
    effects, drawn = _Effects(densities, own, points), points[:, own.coordinates]
    everywhere, width = np.ones(drawn.shape, bool), _width(densities, own, points, widest)
    first_slope, first_term = (
        effects.slopes(width * 0, everywhere),
        effects.terms(width * 0, everywhere),
    )
    prior_sum, joint_sum, chosen = np.zeros((3, *drawn.shape))  # logs, relative to the drawn value
    for stride in (step, -step):
        log_prior, slope = np.zeros(drawn.shape), first_slope
        in_prior, in_joint = everywhere.copy(), everywhere.copy()
        for t in stride * np.arange(1, _FURTHEST / step):
            if not (wanted := in_prior | in_joint).any():
                break
            middle, end = (
                effects.slopes(width * np.sinh(at), wanted) * np.cosh(at)
                for at in (t - stride / 2, t)
            )
            log_prior, slope = log_prior + width * stride * (slope + 4 * middle + end) / 6, end
            prior = np.where(wanted, log_prior + np.log(np.cosh(t)), -np.inf)
            prior_sum = np.logaddexp(prior_sum, prior)
            chosen[rng.random(drawn.shape) < np.exp(prior - prior_sum)] = t
            in_prior &= prior - prior_sum > np.log(_NEGLIGIBLE_PRIOR)
            if in_joint.any():
                terms = effects.terms(width * np.sinh(t), in_joint) - first_term
                joint = np.where(in_joint, prior + terms, -np.inf)
                joint_sum = np.logaddexp(joint_sum, joint)
                share = np.log(np.where(in_prior, _NEGLIGIBLE_JOINT, _NEGLIGIBLE_PRIOR))
                in_joint &= joint - joint_sum > share
        prior_sum[in_prior | in_joint] = np.nan  # an improper prior never comes to an end
    redrawn = drawn + width * np.sinh(chosen + step * (rng.random(drawn.shape) - 0.5))
    return Integrals(first_term + joint_sum - prior_sum, redrawn)


@np.errstate(all="ignore")
def _has_one_mode(densities: Densities, own: OwnEffects, points: Array, widest: Array) -> Array:
    """Whether each prior never rises again once it has fallen.

    The walk would take a deep valley between two modes for the end of the prior.
    """
    effects, width = _Effects(densities, own, points), _width(densities, own, points, widest)
    everywhere, rises_again = np.ones(width.shape, bool), np.zeros(width.shape, bool)
    has_fallen = rises_again.copy()
    for t in np.arange(-_FURTHEST, _FURTHEST, STEPS[2]):
        slopes = effects.slopes(width * np.sinh(t), everywhere) * width
        rises_again |= has_fallen & (slopes > _FLAT)
        has_fallen |= slopes < -_FLAT
    return np.asarray(~rises_again.any(axis=0))


def _width(densities: Densities, own: OwnEffects, points: Array, widest: Array) -> Array:
    """About the sd of each effect given the rest, from the curvature of the log posterior."""
    nudge, nudged = 1e-4 * widest, points.copy()
    nudged[:, own.coordinates] += nudge
    before, after = (
        densities.posterior.log_densities_and_gradients(each)[1][:, own.coordinates]
        for each in (points, nudged)
    )
    return np.asarray(np.fmin(widest, np.abs((after - before) / nudge) ** -0.5))
