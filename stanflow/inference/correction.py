"""Measure how far importance weighting moves an approximation's means and standard deviations.

Weighting the approximation's own draws cannot find mass where it has no draws. So the corrected
moments come from the heavy-tailed `Target.reference` where that is reliable, and from the
approximation's own weights otherwise. In a funnel neither is used, because the weights can look
reliable there while the draws miss the neck.
"""

import math
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, count, take
from stanflow.findings import ESS_TOTAL
from stanflow.inference import mode
from stanflow.inference.target import Target
from stanflow.quantities.draws import label
from stanflow.runs import NormalRun, WeightedRun
from stanflow.samplers.independent import ImportanceSample, weigh

CHECKED_DRAWS = 10_000
"""An approximation is judged on at least this many draws, however few the user keeps."""
STATISTICS = ("mean", "sd", "mean_error", "sd_error")
_STEADY = 0.05  # the largest relative error of an sd that still counts as measured
_ELEMENTS = 500  # the most elements of a transformed parameter that are checked, evenly spaced
_VALUES_AT_ONCE = 2_000_000


def normal_fit(
    target: Target,
    values: Draws,
    log_ratios: Array,
    chains: int,
    draws: int,
    normal: xr.Dataset | None = None,
) -> xr.DataTree:
    """Build the fit of a normal approximation.

    The first draws are kept, unweighted. All the draws are weighted to judge the approximation.
    `normal` describes the normal itself, where it is known.
    """
    weighted = weigh(log_ratios, log_ratios)
    inside = np.isfinite(log_ratios)
    usable = take(values, inside)
    run = weighted_run(NormalRun, target, weighted, outside=float(np.mean(~inside)))
    groups = correction(target, usable, fallback=(values, weighted))
    if normal is not None:
        groups["normal"] = normal
    kept = take(usable, np.arange(chains * draws) % inside.sum())
    return target.tree(kept, chains, run, groups=groups)


def weighted_run[R: WeightedRun](
    record: type[R], target: Target, weighted: ImportanceSample, **other_fields: Any
) -> R:
    """Build a run's record, with the fields that describe its importance weights filled in."""
    masses = mode.relative_masses(target.modes)
    return record(
        pareto_k=weighted.pareto_k,
        effective_size=weighted.effective_size,
        proposals=len(weighted.weights),
        other_modes=float(masses[1:].sum() / masses.sum()) if len(masses) else 0.0,
        **other_fields,
    )


def trusted_reference(target: Target) -> ImportanceSample | None:
    """The target's reference, if its own diagnostics are good."""
    if not target.searched or target.is_funnel:
        return None
    reference = target.reference
    return reference if reference.reliable and reference.effective_size >= ESS_TOTAL else None


def correction(
    target: Target,
    values: Draws,
    weights: Array | None = None,
    *,
    fallback: tuple[Draws, ImportanceSample] | None = None,
) -> dict[str, xr.Dataset]:
    """The groups `uncorrected` and `corrected`, with the moments of each as `(statistic, ...)`.

    `fallback` is the method's own weighted sample, used if the reference is unreliable. If neither
    is reliable, there are no groups.

    If a few draws account for a transformed parameter's corrected variance, that variance may be
    infinite, as a ratio's often is. Its Monte Carlo errors are then given as infinite.
    """
    if reference := trusted_reference(target):
        proposed, weighted = target.values(reference.proposed), reference
    elif fallback is None or not fallback[1].reliable:
        return {}
    else:
        proposed, weighted = fallback
        if target.searched and target.is_funnel:
            return {}
    before, after = _moments(target, values, weights), _moments(target, proposed, weighted.weights)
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
    kept = {name: np.empty((len(w), len(indices))) for name, indices in chosen.items()}
    points, batch = target.points(values), 1 + _VALUES_AT_ONCE // (1 + sum(sizes.values()))
    for start in range(0, len(w), batch):
        rows = slice(start, start + batch)
        computed = target.evaluator.constrain(points[rows], transformed=True)
        for name, indices in chosen.items():
            kept[name][rows] = computed[name].reshape(len(computed[name]), sizes[name])[:, indices]
    for name, indices in chosen.items():
        flat = np.full((len(STATISTICS), sizes[name]), np.nan)
        flat[:, indices] = _statistics(kept[name], w)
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
