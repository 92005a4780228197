"""What orders a program's rows in time, and the rows that follow the fitted ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array
from stanflow.binding import Binding
from stanflow.binding.indexes.roles import index_use, row_use
from stanflow.binding.indexes.steps import find_steps
from stanflow.binding.indexes.traits import Role
from stanflow.binding.new_rows import has_values_for
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.flow import root
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError, StanflowError
from stanflow.language.tree import Binary
from stanflow.language.walk import find, names
from stanflow.problem import Problem
from stanflow.quantities.prediction.new_rows import read_by_simulator
from stanflow.quantities.prediction.template import Template, row_size, template_for, with_sizes
from stanflow.quantities.refusals import cannot
from stanflow.wording import quoted


@dataclass(frozen=True)
class TimeAxis:
    """The step of each fitted and each coming row, and the label of each step if it has one."""

    title: str
    past: Array
    coming: Array
    labels: dict[int, str]


def has_ordered_rows(fitted: Problem) -> bool:
    """Whether the program relies on the order of its rows, as an autoregression does."""
    return row_use(with_sizes(fitted)[0], row_size(fitted)).role != Role.EXCHANGEABLE


def time_indexes(fitted: Problem) -> dict[str, str]:
    """The columns that index steps in an order, such as years, with the size of each."""
    (program, binding), rows = with_sizes(fitted), row_size(fitted)
    columns = {d.name for d in program.data if names(shape(d.type)) == {rows}}
    columns -= {outcome.name for outcome in fitted.outcomes}
    return {
        index: size
        for index, size in binding.indexes.items()
        if index in columns and size != rows and index_use(program, index).role != Role.EXCHANGEABLE
    }


def is_series(fitted: Problem) -> bool:
    return has_ordered_rows(fitted) or bool(time_indexes(fitted))


def time_axis(fitted: Problem, paths: xr.Dataset) -> TimeAxis:
    """Where a forecast lies: along the first column of times, or else along the rows."""
    binding, rows = with_sizes(fitted)[1], row_size(fitted)
    for index, size in time_indexes(fitted).items():
        if (title := binding.feed(index).column or index) in paths.coords:
            coming = list(map(str, paths[title].values))
            known = list(map(str, binding.coordinates(size, binding.data[size])))
            labels = list(dict.fromkeys([*known, *coming]))
            if (scale := find_steps(labels)) and scale.levels()[: len(known)] == tuple(known):
                labels = list(scale.levels())
            steps = {label: step for step, label in enumerate(labels, 1)}
            at = np.array([steps[label] for label in coming])
            return TimeAxis(title, binding.data[index], at, dict(enumerate(labels, 1)))
    return TimeAxis("row", np.arange(1, binding.data[rows] + 1), paths[rows].values, {})


def require_time_first(fitted: Problem, action: str) -> None:
    """Refuse unless the rows are the first axis of every outcome, and no other axis is time."""
    program, size = with_sizes(fitted)[0], row_size(fitted)
    declared = {declaration.name: shape(declaration.type) for declaration in program.data}
    for outcome in fitted.outcomes:
        sizes = declared[outcome.name][: len(declared[outcome.name]) - outcome.unit_rank]
        ordered = [row_use(program, n).role != Role.EXCHANGEABLE for n in names(sizes[1:])]
        if outcome.joint or outcome.shares_terms or names(sizes[:1]) != {size}:
            why, remedy = "it has no density for each row", "describe each row given those before"
            raise cannot(fitted, action, outcome, why, remedy)
        if any(ordered) and not has_ordered_rows(fitted):
            why = "its steps do not run along its first axis"
            raise cannot(fitted, action, outcome, why, "declare it with time first")


def steps_ahead(fitted: Problem, steps: Any) -> Table:
    """The table of the next `steps` rows, if they need no column but their time."""
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 1:
        raise StanflowError(f"the number of steps must be a whole number from 1, not {steps}.")
    steps = int(steps)
    template, times = template_for(fitted, extending=True), time_indexes(fitted)
    binding = template.problem.binding
    unread = unknown(template, Table(length=steps))
    needed = [name for name in template.row_wise if name not in unread]
    if not needed:
        return Table(length=steps)
    feed = binding.feed(needed[0])
    if needed != list(times)[:1] or feed.formula:
        columns = dict.fromkeys(c for name in needed for c in binding.feed(name).reads() or [name])
        raise DataError(
            f"a number of steps does not say what {quoted(columns)} will be. Give the coming rows "
            "as a table."
        )
    last = int(np.max(binding.data[needed[0]]))
    values: list[Any] = list(range(last + 1, last + steps + 1))
    if feed.levels:
        if (scale := find_steps(feed.levels)) is None or list(scale.levels()) != list(feed.levels):
            raise DataError(f"cannot tell what follows {feed.levels[-1]!r}. Give a table.")
        known = dict(enumerate(feed.levels, 1))
        values = [known.get(k) or scale.name(scale.first + k - 1) for k in values]
    return Table(values={feed.column or needed[0]: np.array(values)}, length=steps)


def unknown(template: Template, table: Table) -> set[str]:
    """The row-wise data that the coming rows do not give.

    These are the outcomes, what is never read or has no columns, and any censoring flags or weights
    that the `table` lacks: they only say how a value was recorded.
    """
    fitted, data = template.fitted, template.problem.data
    unread = template.unused | {outcome.name for outcome in fitted.outcomes}
    unread |= {name for name in template.row_wise if not np.size(data[name])}
    if any(outcome.censored or outcome.weighted for outcome in fitted.outcomes):
        model = template.problem.observations()
        read = read_by_simulator(template) | model.flow.sources(*model.priors)
        spare = set(template.row_wise) - read - template.problem.binding.indexes.keys()
        unread |= {name for name in spare if not has_values_for(fitted.binding, name, table)}
    return unread


def bind_coming(fitted: Problem, table: Table, *, new_levels: bool) -> tuple[Template, Binding]:
    """The coming rows, and the template that takes them. Later times add steps, gaps included."""
    template = template_for(fitted, extending=True)
    binding, old = template.bind(table, unknown(template, table), True), template.problem.data
    grown = {size for size in binding.labels if binding.data[size] != old[size]}
    for size in sorted(() if new_levels else grown - set(time_indexes(fitted).values())):
        raise DataError(
            f"the fit has not seen the group {binding.labels[size][old[size]]!r}. To draw its "
            "effects from the fitted population, pass new_levels=True (--new-levels)."
        )
    if has_ordered_rows(fitted):
        _require_one_series(template, binding)
    return template_for(fitted, grown, extending=True), binding


def _require_one_series(template: Template, coming: Binding) -> None:
    """Refuse to continue a series that others lie after, since the row before is then not its own.

    Series that lie end to end show in a column of codes, each of which fills one run of rows.
    Reals, or zeros and ones, are codes only if the program compares one row's with another's.
    """
    tests = (test for test in find(Binary, template.problem.program) if test.op in ("==", "!="))
    compared = {root(test.left) for test in tests if root(test.left) == root(test.right)}
    for name in (n for n in template.row_wise if n in coming.data):
        old, new = template.problem.data[name], coming.data[name]
        if old.ndim > 1 or (name not in compared and (old.dtype.kind != "i" or set(old) <= {0, 1})):
            continue
        if _is_in_runs(old) and len(set(old)) < len(old) and not _is_in_runs(np.append(old, new)):
            why = f"the fitted rows hold one run for each {name!r}, and only the last can go on"
            remedy = "give each series a column of its own, in an array with time first"
            raise cannot(template.fitted, "forecast", template.fitted.outcomes[0], why, remedy)


def _is_in_runs(codes: Array) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) == len(set(codes)) - 1)
