"""How each kind of outcome is measured: its statistics, residuals, words and advice."""

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive.measures.amounts import Binary, Counts, Fractions, Successes
from stanflow.predictive.measures.angles import Angles
from stanflow.predictive.measures.base import Measures
from stanflow.predictive.measures.categories import Composition, Nominal, Ordinal
from stanflow.quantities.kinds import Kind, OutcomeLaw

__all__ = ["Measures", "has_order", "measures_of"]

_MEASURES: dict[Kind, type[Measures]] = {
    Kind.CONTINUOUS: Measures,
    Kind.COUNT: Counts,
    Kind.FRACTION: Fractions,
    Kind.SUCCESSES: Successes,
    Kind.BINARY: Binary,
    Kind.NOMINAL: Nominal,
    Kind.ORDINAL: Ordinal,
    Kind.COMPOSITION: Composition,
    Kind.CIRCULAR: Angles,
}


def has_order(law: OutcomeLaw) -> bool:
    """Whether the outcome's values can be ranked among their replicates."""
    return _MEASURES[law.kind].has_order


def measures_of(law: OutcomeLaw, values: Array, kept: Array) -> Measures:
    """The measures of the values at the flat indices `kept`. They must be on the law's scale."""
    data = np.asarray(values, float).ravel()[kept]
    data = data.reshape(-1, len(law.labels)) if law.kind == Kind.COMPOSITION else data
    return _MEASURES[law.kind](law, data, 1.0 if law.trials is None else law.trials.ravel()[kept])
