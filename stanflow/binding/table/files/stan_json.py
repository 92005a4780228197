"""Reading JSON: either Stan's single object of variables, or a list of rows."""

import json
from typing import Any

import numpy as np

from stanflow.binding.memory_limit import BYTES_PER_VALUE, require_memory
from stanflow.binding.table.columns import label
from stanflow.binding.table.table import Table, repeated_names
from stanflow.errors import DataError
from stanflow.wording import quoted


def read_json(text: str, name: str) -> Table:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := repeated_names([label(key) for key, _ in pairs]):
            raise DataError(f"{name} gives {quoted(sorted(twice))} more than once.")
        return {label(key): value for key, value in pairs}

    require_memory(BYTES_PER_VALUE * text.count(","), name)
    try:
        values = json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20].partition("\n")[0]
        raise DataError(
            f"{name}, line {error.lineno}, column {error.colno}: not valid JSON at "
            f"{repr(found) if found else 'the end'} ({error.msg}). JSON takes no comments, no "
            "comma after a last item, and no text around its outer brackets."
        ) from error
    if isinstance(values, dict):
        return Table(name, values)
    if isinstance(values, list) and values and all(isinstance(row, dict) for row in values):
        keys = dict.fromkeys(key for row in values for key in row)
        columns = {key: np.array([row.get(key) for row in values], dtype=object) for key in keys}
        return Table(name, columns, len(values))
    raise DataError(
        f'{name} must hold one object, such as {{"N": 2, "y": [1, 0]}}, or a list of rows, '
        'such as [{"y": 1}, {"y": 0}].'
    )
