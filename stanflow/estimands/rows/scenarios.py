"""The values at which a question sets its columns, checked against the fitted ones."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.errors import DataError
from stanflow.estimands.rows.columns import Predictor, Predictors
from stanflow.quantities.prediction.new_levels import TYPICAL, NewLevels

type Scenario = Mapping[str, float | str]
"""Values that some columns have in every row."""

VALUES_OF_A_CURVE = 50
FEW_VALUES = 12  # a column with no more is shown at its own values
_FAR = 0.1  # of the fitted range, beyond either end of it


def is_several(value: Any) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | Set)
        and np.ndim(list(value)) == 1
    )


def checked(predictor: Predictor, values: Any, new_levels: NewLevels = False) -> list[float | str]:
    """One value or several, as the column holds them.

    Effects that are drawn for unseen groups hold for one scenario, so only one such may be set.
    """
    given = list(values) if is_several(values) else [values]
    may_be_new = new_levels == TYPICAL or (bool(new_levels) and len(given) == 1)
    result = [predictor.value(each, may_be_new=may_be_new) for each in given]
    if not result or any(isinstance(each, float) and not np.isfinite(each) for each in result):
        raise DataError(f"{predictor.name!r} must be set to finite values, not to {values!r}.")
    return result


def is_discrete(predictor: Predictor) -> bool:
    """Whether a column has labels, or so few values that nothing lies between them."""
    few = predictor.cells is not None and len(np.unique(predictor.cells)) <= FEW_VALUES
    return bool(predictor.levels) or predictor.is_index or few


def usual_values(predictor: Predictor, cells: Array, most: int = VALUES_OF_A_CURVE) -> list[Any]:
    """A column's labels, its values if it has few, or else evenly spaced ones over its range."""
    if predictor.levels:
        return list(predictor.levels)
    predictor.require_single()
    distinct = np.unique(cells)
    if is_discrete(replace(predictor, cells=cells)):
        return list(distinct)
    grid = np.linspace(distinct[0], distinct[-1], most)
    return list(np.unique(np.rint(grid)) if predictor.is_integer else grid)


def with_traits(predictors: Predictors, scenarios: list[Scenario]) -> list[Scenario]:
    """Rows that are moved to a fitted group also get the columns that are constant in it."""
    for index in list(scenarios[0]):
        for name, values in predictors.traits_of(index).items():
            unseen = [each[index] for each in scenarios if each[index] not in values]
            if name in scenarios[0] or len(unseen) == len(scenarios):
                continue
            if unseen:
                raise DataError(
                    f"each fitted {index} has its own {name!r}, but {unseen[0]!r} has none. Set "
                    f"{name!r} too, or ask about that label on its own."
                )
            scenarios = [{**each, name: values[each[index]]} for each in scenarios]
    return scenarios


def extrapolations(predictors: Predictors, asked: Mapping[str, Iterable[Any]]) -> Iterator[str]:
    """A note on each column that is asked for far outside its fitted range."""
    for name, given in asked.items():
        fitted, values = predictors[name].cells, np.asarray(given)
        if (
            fitted is None
            or predictors[name].is_index
            or {fitted.dtype.kind, values.dtype.kind} != {"f"}
        ):
            continue
        low, high = fitted.min(), fitted.max()
        beyond = np.maximum(low - values, values - high)
        if low < high and beyond.max() > _FAR * (high - low):
            yield (
                f"{name} = {values.flat[beyond.argmax()]:.6g} lies far outside the fitted range, "
                f"{low:.6g} to {high:.6g}: there the answer rests on the model's form alone."
            )
