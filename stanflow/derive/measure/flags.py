"""Finding the column that says which rows of a law written by hand are censored.

    target += event[n] * log(rate) - rate * t[n];       t[n] has the law that `event[n] = 1` gives

A column is that flag if one of its two values gives every row a density, and the other gives a
tail whose slope is that same density.
"""

import numpy as np

from stanflow.derive.flow import guards, located, root
from stanflow.derive.measure.candidates import Array
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.scope import shape
from stanflow.derive.term import Term
from stanflow.language.tree import Variable
from stanflow.language.walk import names

_STEP, _TOLERANCE = 1e-6, 1e-3


def possible_flags(seen: Recognized, outcome: str) -> list[str]:
    """The columns that this outcome's terms read, and that nothing else in the model does."""
    scope = seen.scope
    if outcome in seen.feeding or seen.transform_of(outcome):
        return []
    own, others = set[str](), names(declared.type for declared in seen.flat.program.data)
    others |= seen.flow.sources(*seen.flat.program.parameters, *map(Variable, seen.outcomes))
    for term, path in located(seen.flat.body):
        if isinstance(term, Term):
            read = seen.flow.sources(term, *guards(path))
            (own if term.owner and root(term.owner) == outcome else others).update(read)
    sizes = shape(scope.declarations[outcome].type)
    columns = (name for name in scope.data if shape(scope.declarations[name].type) == sizes)
    return [name for name in columns if name in own - others and len(sizes) == 1]


def codes(column: Array, censored: Array, events: Array) -> tuple[int, int] | None:
    """The value in some rows of `events` and that in `censored` ones, if there are no others."""
    event, other = np.unique(column[events]), np.unique(column[censored])
    if len(event) == len(other) == 1 and event != other:
        found = int(event[0]), int(other[0])
        return found if np.isin(column, found).all() else None
    return None


def steps(observed: Array, *, whole: bool) -> Array:
    """How far from each value its tail is evaluated."""
    return np.ones_like(observed) if whole else _STEP * (np.abs(observed) + _STEP)


def side_of(log_tails: Array, log_cells: Array) -> int | None:
    """1 for right tails and -1 for left ones, if each changes by the chance of a cell.

    `log_tails` has a last axis for a step below the value, the value and a step above it. One of
    the two steps is enough, since a hazard may jump there, and a count's tail may include it.
    """
    own = log_tails[..., 1:2]
    falls = -np.diff(np.exp(log_tails - own), axis=-1)
    cells = np.exp(log_cells[..., None] - own)
    for side in (1, -1):
        if np.isclose(side * falls, cells, rtol=_TOLERANCE, atol=1e-13).any(axis=-1).all():
            return side
    return None
