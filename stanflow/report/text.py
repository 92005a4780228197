"""Users' text made safe to show: it stays text in pages, figures and the terminal."""

import math
import re
from collections.abc import Mapping
from typing import Any

from rich.cells import cell_len, set_cell_size

# Control characters move a terminal's cursor and are not XML; the others reorder what follows.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """One line with no control characters."""
    return _UNSHOWABLE.sub(" ", str(text))


def shorten(text: object, cells: int) -> str:
    """At most `cells` wide, where a CJK character counts as two. Both ends are kept."""
    line = printable(text)
    if cell_len(line) <= cells:
        return line
    tail = cells // 3
    end = set_cell_size(line[::-1], tail).rstrip()[::-1]
    return f"{set_cell_size(line, cells - tail - 1).rstrip()}…{end}"


def json_values(value: Any) -> Any:
    """The value in types that strict JSON has. A number that is not finite becomes None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_values(item) for item in value]
    return str(value) if isinstance(value, str) else value
