"""Values that a program computes for each group from its rows, which predictions keep as fitted.

    for (n in 1:N) u_of[county[n]] = u[n];

Here `u` is the county's own. A new row of a fitted county with another `u` would be half ignored.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stanflow.binding.new_rows import has_values_for
from stanflow.binding.table.table import Table
from stanflow.errors import DataError
from stanflow.language.walk import names
from stanflow.problem import Problem
from stanflow.quantities.prediction.regrouping import have_the_same_terms
from stanflow.quantities.prediction.template import Template, template_for


def is_summarised_by_group(fitted: Problem, variables: Collection[str]) -> bool:
    """Whether the groups have values, such as means, that come from these variables of the rows.

    A summary of all the rows is told from those by ignoring their order.
    """
    template = template_for(fitted)
    twins = {template.twins[name] for name in variables if name in template.twins}
    body = replace(template.problem.program, data=())
    if not (template.problem.binding.indexes and twins & names(body)):
        return False
    order = np.random.default_rng(0).permutation(template.problem.data[template.size])
    reordered = {name: fitted.data[name][order] for name in variables}
    points = dict(fitted.probe.points())
    return not have_the_same_terms(fitted, template.problem, reordered, points)


def gathered(fitted: Problem) -> dict[str, str]:
    """The predictors that are a group's own but are given by row, each with its group's index."""

    def find() -> dict[str, str]:
        template, found = template_for(fitted), {}
        columns = [n for n in template.row_wise if np.ndim(fitted.data.get(n, 0)) == 1]
        predictors = set(columns) - {outcome.name for outcome in fitted.outcomes}
        for index in (name for name in columns if name in template.problem.binding.indexes):
            _, first, group = np.unique(fitted.data[index], return_index=True, return_inverse=True)
            for name in predictors - {index}:
                values = fitted.data[name]
                is_own = np.ptp(values) and np.array_equal(values[first][group], values)
                if is_own and name not in found and is_summarised_by_group(fitted, [name]):
                    found[name] = index
        return found

    return fitted.cache.get("gathered", find)


def require_as_fitted(template: Template, table: Table, unread: set[str], new_levels: bool) -> None:
    """Refuse new rows that give a fitted group another value of a gathered predictor."""
    fitted = template.fitted
    for name, index in gathered(fitted).items():
        if index in unread or not has_values_for(fitted.binding, name, table):
            continue
        new = template.bind(table, unread - {name}, new_levels).data
        own = dict(zip(fitted.data[index].tolist(), fitted.data[name].tolist(), strict=True))
        pairs = zip(new[index].tolist(), new[name].tolist(), strict=True)
        if not np.allclose([own.get(group, value) for group, value in pairs], new[name]):
            raise DataError(
                f"a fitted group cannot have another {fitted.binding.columns.get(name, name)!r}: "
                "the program gathers it from the rows into a value for each group. Declare it "
                "with one value for each group, and the same column will feed it."
            )
