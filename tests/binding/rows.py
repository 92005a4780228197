"""Binding new rows from a DataFrame or a mapping, as a prediction does."""

from stanflow.binding.new_rows import bind_new_rows
from stanflow.binding.table.reading import read_table


def new_rows(fitted, program, rows, *, skip=(), new_levels=False):
    return bind_new_rows(fitted, program, read_table(rows, {}), skip, new_levels)
