"""Finding the column that says which rows of a law written by hand are censored.

    target += event[n] * log(rate) - rate * t[n];       t[n] has the law that `event[n] = 1` gives

A column is that flag if one of its two values gives every row a density, and the other gives a
tail whose slope is that same density.
"""

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.measure.survey import Survey
from stanflow.derive.recognize.recognized import Flag, Recognized
from stanflow.derive.syntax.flow import guards
from stanflow.derive.term import located_terms
from stanflow.language.tree import Slice, Variable
from stanflow.language.walk import names

_STEP, _TOLERANCE = 1e-6, 1e-3


def find_flag(
    survey: Survey, support: Slice, rows: Array, tails: Array, keys: tuple[int, ...]
) -> Flag | None:
    """The column that tells the `tails` among some rows from the events, if there is one."""
    model, censored = survey.model, rows[tails]
    columns = _possible_flags(model, survey.outcome)
    values = survey.surveyed(map(Variable, columns)) if columns else {}
    size = np.abs(survey.observed[censored])
    step = np.ones_like(size) if survey.whole else _STEP * (size + _STEP)
    for k, name in enumerate(columns):
        column = values[f"value_{k}"][0]
        if not (codes := _codes(column, censored, rows[~tails])):
            continue
        twin = Survey(model.given({name: codes[0]}), survey.outcome, survey.probe)
        twin.whole, events = survey.whole, np.flatnonzero(column == codes[0])
        if not (measured := twin.within(support, rows)) or twin.tails(measured, keys).any():
            continue
        cells = twin.log_likelihood(censored, keys) + np.log(step)
        side = _side_of(survey.around(censored, step, keys), cells)
        if side and np.allclose(
            survey.log_likelihood(events, keys), twin.log_likelihood(events, keys)
        ):
            return Flag(name, *codes, side)
    return None


def _possible_flags(model: Recognized, outcome: str) -> list[str]:
    """The columns that this outcome's terms read, and that nothing else in the model does."""
    scope = model.scope
    if outcome in model.conditioned_on or model.transform_of(outcome):
        return []
    by_outcome, others = set[str](), names(declared.type for declared in model.flat.program.data)
    others |= model.flow.sources(*model.flat.program.parameters, *map(Variable, model.outcomes))
    for term, path in located_terms(model.flat.body):
        read = model.flow.sources(term, *guards(path))
        (by_outcome if term.outcome == outcome else others).update(read)
    sizes = scope.shape_of(outcome)
    columns = (name for name in scope.data if scope.shape_of(name) == sizes)
    return [name for name in columns if name in by_outcome - others and len(sizes) == 1]


def _codes(column: Array, censored: Array, events: Array) -> tuple[int, int] | None:
    """The value in some rows of `events` and that in `censored` ones, if there are no others."""
    event, other = np.unique(column[events]), np.unique(column[censored])
    if len(event) == len(other) == 1 and event != other:
        codes = int(event[0]), int(other[0])
        return codes if np.isin(column, codes).all() else None
    return None


def _side_of(log_tails: Array, log_cells: Array) -> int | None:
    """1 for right tails and -1 for left ones, if each changes by the chance of a cell.

    `log_tails` has a last axis for a step below the value, the value and a step above it. One of
    the two steps is enough, since a hazard may jump there, and a count's tail may include it.
    """
    at_value = log_tails[..., 1:2]
    falls = -np.diff(np.exp(log_tails - at_value), axis=-1)
    cells = np.exp(log_cells[..., None] - at_value)
    for side in (1, -1):
        if np.isclose(side * falls, cells, rtol=_TOLERANCE, atol=1e-13).any(axis=-1).all():
            return side
    return None
