"""ArviZ's moment matching, which moves the draws towards the posterior without an observation.

See Paananen, Piironen, Bürkner and Vehtari (2021), "Implicitly adaptive importance sampling".
"""

import warnings
from collections.abc import Callable

import arviz_stats
import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from stanflow.arrays import Array
from stanflow.comparison.cross_validation.repair.densities import Densities
from stanflow.quantities.draws import SAMPLE_DIMS

_AIM = 0.5  # a search that stopped just under the limit on k would stop at its luckiest estimate


def match_moments(
    densities: Densities, points: Array, row: int, r_eff: float
) -> tuple[float, float]:
    """The log score and the Pareto k of one observation. `points` are `(chain, draw, size)`."""

    def at(moved: xr.DataArray, function: Callable[[Array], Array]) -> xr.DataArray:
        moved = moved.transpose(*SAMPLE_DIMS, ...)
        values = function(moved.values.reshape(-1, points.shape[-1]))
        return xr.DataArray(values.reshape(points.shape[:2]), labels, SAMPLE_DIMS)

    def log_lik(moved: xr.DataArray, _: int = 0) -> xr.DataArray:
        return at(moved, lambda flat: densities.log_lik(flat, np.array([row])))

    labels = dict(zip(SAMPLE_DIMS, map(np.arange, points.shape), strict=False))
    draws = xr.DataArray(points, labels, (*SAMPLE_DIMS, "coordinate"))
    terms = log_lik(draws).expand_dims(row=[row], axis=-1)
    tree = xr.DataTree.from_dict({"log_likelihood": terms.to_dataset(name="y")})
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        matched = arviz_stats.loo_moment_match(
            tree,
            arviz_stats.loo(tree, pointwise=True, reff=r_eff),
            lambda moved: at(moved, densities.posterior.log_densities),
            log_lik,
            draws,
            reff=r_eff,
            k_threshold=_AIM,
            pointwise=True,
        )
        # ArviZ's k is that of the moved draws, but its score comes from a mixture of moved and
        # unmoved ones, whose weights can be worse.
        final_k = array_stats.psislw(-matched.log_weights.values.ravel(), r_eff)[1]
    return matched.elpd_i.item(), float(np.maximum(matched.pareto_k.item(), final_k))
