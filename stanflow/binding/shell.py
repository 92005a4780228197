"""Reading the `name=value` arguments of the command line."""

import json
import re
from typing import Any

from stanflow.binding.table.notation import are_numbers
from stanflow.errors import DataError


def parse_assignment(text: str) -> tuple[str, Any]:
    """Turn one argument into an entry of `bind`.

    `Y=9` is a number, `y=1,2,3` and `y=9,` are arrays, and `m=[[1,2],[3,4]]` is JSON. Anything
    else stays text, which names a column (`Y=rides`), several (`X=a,b`) or a formula (`X=~a+b`).
    """
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and value and name.isidentifier()):
        raise DataError(f"cannot read {text!r}. Write name=value, as in Y=rides or N=10.")
    if value.startswith("["):
        try:
            return name, json.loads(value)
        except json.JSONDecodeError as error:
            raise DataError(
                f"cannot read {text!r}: {error.msg}. Write an array as [[1,2],[3,4]] and "
                "columns as a,b."
            ) from error
    items = [item.strip() for item in value.removesuffix(",").split(",")]
    if not are_numbers(items):
        return name, value
    if len(items) > 1 and any(re.fullmatch(r"0\d\d", item) for item in items[1:]):
        raise DataError(f"{text!r} may be one number or several. Leave out thousands separators.")
    numbers = [int(item) if item.lstrip("+-").isdigit() else float(item) for item in items]
    return name, numbers if "," in value else numbers[0]
