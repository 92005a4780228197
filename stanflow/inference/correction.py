"""How far importance weighting moves an approximation's means and standard deviations.

Weighting the approximation's own draws cannot find mass where it has no draws. So the correction
comes from the heavy-tailed reference, where that is reliable. Its own weights serve
otherwise. In a funnel neither does: weights look steady there while they miss the neck.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, count, take
from stanflow.findings import ESS_TOTAL
from stanflow.inference import mode
from stanflow.inference.target import Target
from stanflow.quantities.draws import label
from stanflow.samplers.independent import Weighted, weigh

CHECKED_DRAWS = 10_000
"""An approximation is judged on at least this many draws, however few the user keeps."""
STATISTICS = ("mean", "sd", "mean_error", "sd_error")
_STEADY = 0.05  # the largest relative error of an sd that still counts as measured
_ELEMENTS = 500  # of each transformed parameter, evenly spaced
_VALUES_AT_ONCE = 2_000_000


def approximate_fit(
    target: Target,
    values: Draws,
    log_ratios: Array,
    chains: int,
    draws: int,
    *,
    info: Mapping[str, Any] | None = None,
    groups: Mapping[str, xr.Dataset] | None = None,
) -> xr.DataTree:
    """The first draws of an approximation as they are, with what all of them say of its quality."""
    weighted = weigh(log_ratios, log_ratios)
    usable = take(values, np.isfinite(log_ratios))
    return target.tree(
        take(usable, np.arange(chains * draws) % np.isfinite(log_ratios).sum()),
        chains,
        info=described(target, weighted)
        | {"outside": float(np.mean(~np.isfinite(log_ratios))), **(info or {})},
        groups={**correction(target, usable, own=(values, weighted)), **(groups or {})},
    )


def described(target: Target, weighted: Weighted) -> dict[str, Any]:
    """What a fit records of its importance weights."""
    masses = np.exp([found.log_mass - target.modes[0].log_mass for found in target.modes])
    return {
        "pareto_k": weighted.pareto_k,
        "effective_size": weighted.effective_size,
        "proposals": len(weighted.weights),
        "other_modes": float(masses[1:].sum() / masses.sum()) if len(masses) else 0.0,
    }


def trusted_reference(target: Target) -> Weighted | None:
    """The target's reference, if its own diagnostics are good."""
    if target.size > mode.LARGEST or target.funnel:
        return None
    reference = target.reference
    return reference if reference.reliable and reference.effective_size >= ESS_TOTAL else None


def correction(
    target: Target,
    values: Draws,
    weights: Array | None = None,
    *,
    own: tuple[Draws, Weighted] | None = None,
) -> dict[str, xr.Dataset]:
    """Groups `uncorrected` and `corrected`, each `(statistic, ...)`; none if nothing can tell.

    Where a few draws make up a transformed parameter's corrected variance, it may have none, as
    a ratio often has not. Its errors are then given as infinite.
    """
    if reference := trusted_reference(target):
        own = target.values(reference.proposed), reference
    elif own is None or not own[1].reliable or (target.size <= mode.LARGEST and target.funnel):
        return {}
    before, after = _moments(target, values, weights), _moments(target, own[0], own[1].weights)
    for name in target.evaluator.transformed:
        moments = after[name]
        unsteady = (moments[3] > _STEADY * moments[1]) | np.isinf(moments[:2]).any(axis=0)
        moments[2:] = np.where(unsteady, np.inf, moments[2:])
    return {
        group: label(target.problem, moments, ("_statistic",)).assign_coords(
            _statistic=[*STATISTICS]
        )
        for group, moments in (("uncorrected", before), ("corrected", after))
    }


def _moments(target: Target, values: Draws, weights: Array | None) -> Draws:
    """The `STATISTICS` of the parameters and transformed parameters; NaN where left out."""
    w = np.full(count(values), 1 / count(values)) if weights is None else weights
    values, w = take(values, w > 0), w[w > 0]
    moments = {name: _statistics(value, w) for name, value in values.items()}
    if not (shapes := target.evaluator.transformed):
        return moments
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    chosen = {name: np.arange(0, n, max(1, math.ceil(n / _ELEMENTS))) for name, n in sizes.items()}
    kept = {name: np.empty((len(w), len(places))) for name, places in chosen.items()}
    points, batch = target.points(values), 1 + _VALUES_AT_ONCE // (1 + sum(sizes.values()))
    for start in range(0, len(w), batch):
        rows = slice(start, start + batch)
        made = target.evaluator.constrain(points[rows], transformed=True)
        for name, places in chosen.items():
            kept[name][rows] = made[name].reshape(len(made[name]), sizes[name])[:, places]
    for name, places in chosen.items():
        flat = np.full((len(STATISTICS), sizes[name]), np.nan)
        flat[:, places] = _statistics(kept[name], w)
        moments[name] = flat.reshape(len(STATISTICS), *shapes[name])
    return moments


@np.errstate(all="ignore")
def _statistics(value: Array, w: Array) -> Array:
    """Weighted means and sds, with their Monte Carlo errors by the delta method."""
    mean = np.tensordot(w, value, 1)
    squares = (value - mean) ** 2
    sd = np.sqrt(np.tensordot(w, squares, 1))
    mean_error = np.sqrt(np.tensordot(w**2, squares, 1))
    sd_error = np.sqrt(np.tensordot(w**2, (squares - sd**2) ** 2, 1)) / (2 * sd)
    return np.array([mean, sd, mean_error, np.nan_to_num(sd_error)])
