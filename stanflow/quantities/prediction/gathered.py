"""Values that a program computes for each group from its rows, which predictions keep as fitted.

    for (n in 1:N) u_of[county[n]] = u[n];

Here `u` is the county's own. A new row of a fitted county with another `u` would be half ignored.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.new_rows import has_values_for
from stanflow.binding.table.table import Table
from stanflow.errors import DataError
from stanflow.language.walk import names
from stanflow.problem import Problem
from stanflow.quantities.prediction.regrouping import have_the_same_terms
from stanflow.quantities.prediction.template import Template, template_for


@dataclass(frozen=True)
class Gathered:
    """A variable's `columns` that are the own values of the groups of an `index`."""

    index: str
    columns: list[int]


def is_summarised_by_group(
    fitted: Problem, variables: Collection[str], columns: list[int] | slice = slice(None)
) -> bool:
    """Whether the groups have values, such as means, that come from these variables of the rows.

    A summary of all the rows is told from those by ignoring their order.
    """
    template = template_for(fitted)
    twins = {template.twins[name] for name in variables if name in template.twins}
    body = replace(template.problem.program, data=())
    if not (template.problem.binding.indexes and twins & names(body)):
        return False
    order = np.random.default_rng(0).permutation(template.problem.data[template.size])
    reordered = {name: np.array(fitted.data[name], order="C") for name in variables}
    for values in map(_by_row, reordered.values()):
        values[:, columns] = values[order][:, columns]
    points = dict(fitted.probe.points())
    return not have_the_same_terms(fitted, template.problem, reordered, points)


def gathered(fitted: Problem) -> dict[str, Gathered]:
    """The predictors that hold a group's own values but are given by row."""

    def find() -> dict[str, Gathered]:
        template, found = template_for(fitted), dict[str, Gathered]()
        given = [n for n in template.row_wise if np.size(fitted.data.get(n, []))]
        by_row = [n for n in given if template.axes(n, template.size) == [0]]
        predictors = set(by_row) - {outcome.name for outcome in fitted.outcomes}
        indexes = [n for n in template.problem.binding.indexes if n in by_row]
        for index in (name for name in indexes if np.ndim(fitted.data[name]) == 1):
            for name in predictors - {index} - found.keys():
                own = _own_columns(fitted.data[name], fitted.data[index])
                if own and is_summarised_by_group(fitted, [name], own):
                    each = [k for k in own if is_summarised_by_group(fitted, [name], [k])]
                    found[name] = Gathered(index, each or own)
        return found

    return fitted.cache.get("gathered", find)


def require_as_fitted(template: Template, table: Table, unread: set[str], new_levels: bool) -> None:
    """Refuse new rows that give a fitted group another value of a gathered predictor."""
    fitted = template.fitted
    for name, each in gathered(fitted).items():
        if each.index in unread or not has_values_for(fitted.binding, name, table):
            continue
        new = template.bind(table, unread - {name}, new_levels).data
        own = dict(zip(fitted.data[each.index].tolist(), _by_row(fitted.data[name]), strict=True))
        pairs = zip(new[each.index].tolist(), given := _by_row(new[name]), strict=True)
        wanted = np.array([own.get(group, values) for group, values in pairs])
        if not np.allclose(wanted[:, each.columns], given[:, each.columns]):
            raise DataError(
                f"a fitted group cannot have another {fitted.binding.columns.get(name, name)!r}: "
                "the program gathers it from the rows into a value for each group. Declare it "
                "with one value for each group, and the same column will feed it."
            )


def _own_columns(values: Array, groups: Array) -> list[int]:
    """The columns that vary between the groups only."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    values = _by_row(values)
    is_own = (values != values[0]).any(axis=0) & (values[first][group] == values).all(axis=0)
    return [int(column) for column in np.flatnonzero(is_own)]


def _by_row(values: Array) -> Array:
    return values.reshape(len(values), -1)
