"""Notes on a doubtful design matrix, and the error for data variables that nothing feeds."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.conform import written
from stanflow.binding.data_block.declarations import adds_to, size_names, variates
from stanflow.binding.formula import Formula
from stanflow.binding.table.levels import label_notes
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.wording import closest, quoted, suggestion


def review_design(program: tree.Program, name: str, formula: Formula, matrix: Array) -> list[str]:
    """Notes on labels that look like missing values, an absent intercept, and collinearity."""
    notes = []
    for text, levels in formula.levels.items():
        notes += label_notes(text.strip("`"), levels)
    has_intercept = adds_to(program, name) or variates(program, "ordered_")  # or cutpoints
    if formula.contrasts and not formula.ones and not has_intercept:
        notes.append(
            f"{name} has no column of ones, and the program seems to add no intercept. "
            f"For one, write {name}=~1+{formula.text[2:]}."
        )
    norms = np.linalg.norm(matrix, axis=0)
    if matrix.size and np.linalg.matrix_rank(matrix / np.where(norms > 0, norms, 1)) < len(norms):
        notes.append(
            f"The columns of {name} are collinear, so only the priors tell some of their "
            "coefficients apart."
        )
    return notes


def absence_note(column: str, others: Iterable[str]) -> str:
    """The note on an outcome that was not given, which may be a slip."""
    return (
        f"There is no {column!r} in the data, so the model can be simulated but not fitted."
        f"{suggestion(column, others)}"
    )


def unfed_error(
    program: tree.Program,
    lacking: Sequence[tree.Declaration],
    values: Mapping[str, Array],
    table: Table,
) -> DataError:
    """The error that lists the variables with no source, and a remedy for each."""
    scalars = [d for d in program.data if d.name in values and not values[d.name].ndim]
    unused = set(table.values) - {declaration.name for declaration in program.data}
    lines = ["nothing feeds these data variables:"]
    for declaration in lacking:
        name = declaration.name
        if sized := next((d.name for d in scalars if name in size_names(d.type)), None):
            fix = (
                f"{sized} is one number, which does not tell {name}. Give {name} too, or write "
                f"an array of one as {sized}={values[sized]:g},"
            )
        elif close := closest(name, unused):
            fix = f"did you mean {name}={close[0]}?"
        else:
            fix = f"give {name}={'COLUMN' if shape(declaration.type) and unused else 'VALUE'}"
        lines.append(f"  {written(declaration)}: {fix}")
    if table.values:
        hint = table.header_hint([declaration.name for declaration in lacking])
        lines.append(f"Found in {table.name}: {quoted(table.values, 20)}.{hint}")
    return DataError("\n".join([*lines, "In Python, name=value is written bind={'name': value}."]))
