"""Users' text made safe to show: it stays text in pages, figures and the terminal."""

import math
import re
from collections.abc import Iterable, Mapping
from os.path import commonprefix
from typing import Any

from rich.cells import cell_len, chop_cells, set_cell_size

# Control characters move a terminal's cursor and are not XML; the others reorder what follows.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FEWEST_CELLS = 8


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


def distinct(texts: Iterable[object], cells: int) -> list[str]:
    """Shorten each text, but keep the part that tells it from the others."""
    lines = [printable(text) for text in texts]
    short = {line: shorten(line, cells) for line in lines}
    for alike in _alike(short):
        shared = commonprefix(alike)  # noqa: RUF071
        word = shared.rfind(" ", -cells // 4) + 1 or len(shared)
        head = f"{set_cell_size(shared[:word], cells // 4).rstrip()}…"
        if (room := cells - cell_len(head)) >= _FEWEST_CELLS:
            rests = distinct((line[word:] for line in alike), room)
            short |= {line: head + rest for line, rest in zip(alike, rests, strict=True)}
    short |= {line: line for alike in _alike(short) for line in alike}
    return [short[line] for line in lines]


def _alike(short: Mapping[str, str]) -> list[list[str]]:
    """The sets of lines that share a short form."""
    lines: dict[str, list[str]] = {}
    for line, form in short.items():
        lines.setdefault(form, []).append(line)
    return [alike for alike in lines.values() if len(alike) > 1]


def wrapped(text: object, cells: int, most: float = math.inf) -> list[str]:
    """Lines at most `cells` wide, broken between words if that leaves them half full.

    What does not fit in `most` lines is cut from the last.
    """
    lines: list[str] = []
    rest = printable(text)
    while cell_len(rest) > cells and len(lines) + 1 < most:
        full = len(chop_cells(rest, cells)[0])
        space, underscore = rest.rfind(" ", full // 2, full + 1), rest.rfind("_", full // 2, full)
        end = space + 1 or underscore + 1 or full
        lines.append(rest[:end].rstrip())
        rest = rest[end:]
    return [*lines, shorten(rest, cells)]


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
