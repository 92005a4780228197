"""What the user is told about data variables that nothing feeds."""

from collections.abc import Iterable, Mapping, Sequence

from stanflow.arrays import Array
from stanflow.binding.data_block.conform import written
from stanflow.binding.data_block.declarations import size_names
from stanflow.binding.table.table import Table
from stanflow.derive.syntax.scope import shape
from stanflow.errors import DataError
from stanflow.language import tree
from stanflow.wording import closest, quoted, suggestion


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
