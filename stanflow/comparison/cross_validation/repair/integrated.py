"""Leave-one-out with each observation's own effect integrated out.

Leaving out such an observation sends its effect back to the prior, which is too far a move for
importance sampling. The other parameters move little, so their weights serve. See Vehtari and
others (2016), "Bayesian leave-one-out cross-validation approximations for Gaussian latent variable
models".
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.comparison.cross_validation import psis
from stanflow.comparison.cross_validation.repair import own_effects, quadrature
from stanflow.comparison.cross_validation.repair.densities import Densities

DRAWS = 1000  # or more: the draws are thinned by a whole number


@dataclass(frozen=True)
class Integrated:
    """The estimates for the observations `rows`, with their `weights` `(observation, draw)`.

    `redrawn` are the draws that the weights belong to, with these effects drawn from their prior.
    The observations in `failed` have an effect of their own too, but no integral was found.
    """

    rows: Array
    estimates: psis.LeftOut
    weights: Array
    redrawn: Draws
    failed: Array


def integrate_own_effects(
    densities: Densities, draws: Draws, r_eff: float, suspects: Array
) -> Iterator[Integrated]:
    """Estimates for each set of own effects that has an observation among the `suspects`.

    The whole set is scored anew, since a k that happens to be low there is no proof of safety.
    """
    thin = max(count(draws) // DRAWS, 1)
    points = densities.posterior.unconstrain(take(draws, slice(None, None, thin)))
    if not np.isfinite(points).all():
        return
    for effects in own_effects.find(densities, points):
        if not np.isin(effects.rows, suspects).any():
            continue
        integrals = quadrature.integrate(densities, effects, points)
        drawn = points[:, effects.coordinates]
        found = np.isfinite(integrals.log_lik).all(axis=0)
        redrawn = np.where(found, integrals.redrawn, drawn)
        found &= own_effects.confirm(densities, effects, points, redrawn)

        log_lik = np.ascontiguousarray(integrals.log_lik[:, found].T)
        estimates, weights = psis.leave_out(log_lik, min(r_eff * thin, 1))
        is_constant = estimates.unevenness < 1 + quadrature.TOLERANCE
        estimates.pareto_k[is_constant] = 0  # or it would describe the error of the quadrature
        new_points = points.copy()
        new_points[:, effects.coordinates] = np.where(found, redrawn, drawn)
        values = densities.posterior.constrain(new_points)
        yield Integrated(effects.rows[found], estimates, weights, values, effects.rows[~found])
