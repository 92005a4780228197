"""Ranks an outcome's misfits by size, and names the fault behind the largest."""

import math
from dataclasses import replace

import numpy as np

from stanflow.advice import faults
from stanflow.findings import AT_THE_LIMIT
from stanflow.predictive.misfit import EXTREMES, Misfit
from stanflow.predictive.replicates.summaries import Parts, Replicated
from stanflow.predictive.residuals import Residuals
from stanflow.quantities.kinds import Kind

_OF_SHAPE = {*EXTREMES, "skew", "zeros"}
# A wrong mean or spread also distorts the statistics that it is listed with.
_CAUSES = {
    "mean": ("centre", {*_OF_SHAPE, "sd"}),
    "mean by part": ("missed pattern", {*_OF_SHAPE, "sd", "sd by part"}),
    "sd by part": ("changing spread", _OF_SHAPE),
    "sd": ("spread", _OF_SHAPE),
}
_PILED_UP = "The values pile up at that end, so model them as censored or as categories"


def ranked(result: Replicated, detected: list[Misfit]) -> list[Misfit]:
    """The misfits, the largest first. Only that one gets a fault, since it may cause the others.

    Dependence between rows is passed over in this, as it leaves each row's distribution alone.
    """
    if not detected:
        return []
    residuals = Residuals(result)
    sized = [replace(m, size=max(_size(result, residuals, m), AT_THE_LIMIT)) for m in detected]
    sized = _with_dispersion_first(result, residuals, sized)
    sized.sort(key=lambda misfit: -misfit.size)
    lead = next((misfit for misfit in sized if misfit.key != "neighbours"), sized[0])
    cause, symptoms = _CAUSES.get(lead.key, ("", set()))
    later = f"Mend the {cause} first, which can cause this."

    def explained(misfit: Misfit) -> Misfit:
        if misfit.key in symptoms:
            return replace(misfit, advice=later)
        if misfit.key in ("min", "max") and residuals.is_piled_up(EXTREMES[misfit.key]):
            return replace(misfit, advice=_PILED_UP)
        if misfit.key in _OF_SHAPE and _is_skewed(residuals) and not _wall(residuals, misfit):
            advice = result.observed.measures.advise("skew", residuals.lean)
            return replace(misfit, advice=advice)
        return misfit

    fault = _fault(result, residuals, lead)
    return [replace(explained(m), fault=fault if m is lead else None) for m in sized]


def _size(result: Replicated, residuals: Residuals, misfit: Misfit) -> float:
    """The square root of what mending the misfit would gain: about a number of standard errors."""
    rows, key = residuals.values.shape[1], misfit.key
    if key == "mean by part":
        return math.sqrt(max(_pattern_gain(result, residuals, parts) for parts in misfit.blamed))
    if key == "sd by part":
        return math.sqrt(max(0, *(residuals.spread_gain(p.partition) for p in misfit.blamed)))
    if key == "sd" and result.dispersion > 0:
        return math.sqrt(rows * max(result.dispersion - 1 - math.log(result.dispersion), 0))
    if misfit.side == EXTREMES.get(key):
        return float(np.abs(residuals.values).max())
    if key in ("min", "max"):
        mass = result.below if key == "min" else result.above
        return math.sqrt(-2 * rows * math.log(max(1 - mass, 1 / rows)))
    if key == "zeros":
        assert misfit.compared is not None
        shares = np.array([misfit.compared.observed, misfit.compared.replicated.mean()])
        return 2 * math.sqrt(rows) * float(np.ptp(np.arcsin(np.sqrt(shares))))
    return misfit.compared.distance if misfit.compared else AT_THE_LIMIT


def _pattern_gain(result: Replicated, residuals: Residuals, parts: Parts) -> float:
    partition = parts.partition
    sums = np.array([np.bincount(partition.codes, r) for r in residuals.values])
    by_part = float(np.sum(sums**2 / partition.counts)) - sums.size * result.dispersion
    curves = residuals.curves(partition.title) if partition.kind == "predictor" else []
    return max(0, by_part, *(curve.gain for curve in curves))


def _with_dispersion_first(
    result: Replicated, residuals: Residuals, misfits: list[Misfit]
) -> list[Misfit]:
    """In a family with no scale, too much spread explains the shape, unless zeros explain it."""
    by_key = {misfit.key: misfit for misfit in misfits}
    if not (result.observed.measures.wider_family and "sd" in by_key and by_key["sd"].side > 0):
        return misfits
    is_count = result.observed.measures.law.kind == Kind.COUNT
    inflated = is_count and "zeros" in by_key and residuals.has_extra_zeros()
    cause = by_key["zeros" if inflated else "sd"]
    size = max(misfit.size for misfit in misfits if misfit.key in {*_OF_SHAPE, "sd"})
    return [replace(cause, size=size), *(misfit for misfit in misfits if misfit is not cause)]


def _is_skewed(residuals: Residuals) -> bool:
    """Whether the residuals lean, though the family is symmetric."""
    measures = residuals.observed.measures
    return measures.law.kind == Kind.CONTINUOUS and measures.is_symmetric and bool(residuals.lean)


def _wall(residuals: Residuals, misfit: Misfit) -> faults.CutOff | None:
    if misfit.key not in ("min", "max") or misfit.side == EXTREMES[misfit.key]:
        return None
    observed = residuals.observed
    if observed.measures.law.kind not in (Kind.CONTINUOUS, Kind.COUNT):
        return None
    if (end := residuals.wall(EXTREMES[misfit.key])) is None:
        return None
    name = observed.outcome.name
    return faults.CutOff(name, lower=end) if misfit.key == "min" else faults.CutOff(name, upper=end)


def _fault(result: Replicated, residuals: Residuals, misfit: Misfit) -> faults.Fault | None:
    """The fault that an edit may mend, if the data suit that edit."""
    name = result.observed.outcome.name
    if misfit.blamed:
        found = (_fault_by_part(residuals, parts) for parts in misfit.blamed)
        return next(filter(None, found), None)
    if misfit.key == "sd" and misfit.side > 0:
        return faults.WrongFamily(name, "dispersion")
    if misfit.key not in ("min", "max", "skew") or any(map(residuals.is_piled_up, (-1, 1))):
        return None
    if cut := _wall(residuals, misfit):
        return cut
    if _is_skewed(residuals):
        return faults.WrongFamily(name, "skew") if residuals.suits_a_skew_normal else None
    outlying = misfit.side == EXTREMES.get(misfit.key) and misfit.size > AT_THE_LIMIT
    return faults.WrongFamily(name, "tails") if outlying else None


def _fault_by_part(residuals: Residuals, parts: Parts) -> faults.Fault | None:
    observed, partition = residuals.observed, parts.partition
    name, by = observed.outcome.name, observed.variables.get(partition.title)
    if by is None:
        return None
    if parts.key == "sd":
        suits = isinstance(by, faults.Groups) or residuals.has_steady_spread(partition)
        return faults.UnevenSpread(name, by) if suits else None
    if isinstance(by, faults.Groups):
        return faults.MissedGroups(name, by)
    curve = residuals.suitable_curve(partition)
    return faults.MissedCurve(name, by, curve.terms) if curve else None
