"""Histogram bins that the data and their replicates share."""

import numpy as np

from stanflow.arrays import Array
from stanflow.wording import number

_SINGLE_BINS = 24
_SKEWED = 8


def edges(y: Array, replicates: Array, *, whole: bool) -> Array:
    """Bin edges that span the data and the bulk of the replicates. `whole` is for integers."""
    low, high = np.quantile(replicates[:, :: max(1, len(y) // 200)], [0.002, 0.998])
    if len(y) == 1:
        low, high = min(low, y[0]), max(high, y[0])
        return _even(low, high, float(whole), 40)
    reach = np.ptp(y) or high - low
    low, high = np.clip(low, y.min() - reach / 2, y.min()), np.clip(high, y.max(), y.max() + reach)
    if whole:
        if low > high / 10 or low < 0 or high < _SINGLE_BINS:
            return _even(np.floor(low), np.ceil(high), 1.0, _SINGLE_BINS)
        widening = np.unique(np.geomspace(4, np.ceil(high) + 1, 13).round())
        return np.asarray(np.append(np.arange(4.0), widening) - 0.5)
    # Bins of rounded data hold whole steps of the rounding, or some would hold one value more.
    distinct = np.unique(y)
    step = float(np.diff(distinct).min()) if 1 < len(distinct) < 0.9 * len(y) else 0.0
    if y.min() > 0 and not step and np.quantile(y, 0.98) > _SKEWED * np.median(y):
        low = min(y.min(), max(low, y.min() / 10))
        return np.geomspace(low * (1 - 1e-6), high * (1 + 1e-6), _SINGLE_BINS)
    low = y.min() - step * np.floor((y.min() - low) / step) if step else low
    return _even(low, high, step, int(np.clip(2.5 * np.sqrt(len(y)), 8, 30)))


def _even(low: float, high: float, step: float, bins: int) -> Array:
    """Edges of equal bins. If values move in a `step`, each bin holds a whole number of steps."""
    if not step:
        margin = 1e-6 * (high - low) or 0.5
        return np.linspace(low - margin, high + margin, bins + 1)
    width = step * np.ceil((high - low + step) / step / bins)
    return np.asarray(low - step / 2 + width * np.arange(np.ceil((high - low + step) / width) + 1))


def span(low: float, high: float) -> str:
    """A range in words, with enough digits to tell its ends apart."""
    if low == high:
        return number(low)
    error = None if low % 1 == high % 1 == 0 else (high - low) / 3
    return f"{number(low, error)} to {number(high, error)}"
