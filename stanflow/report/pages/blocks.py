"""What a page is made of. The templates decide how each kind of block looks."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, NamedTuple

from stanflow.findings import Edit, Finding, Verdict
from stanflow.report.text import printable

_NUMBER = re.compile(r"[-−+<>≥≤]?\s?[\d,.]+(e[-+]?\d+)?%?|[-–]?|-?inf|nan")
_CONTEXT_LINES = 2
_PHONE_CHARACTERS = 42


@dataclass(frozen=True)
class Image:
    """A figure as a page holds it: a `data:` address, its size in pixels, and its caption.

    The `description` says what is drawn, for a reader who cannot see it.
    """

    address: str
    width: int
    height: int
    caption: str
    description: str = ""


@dataclass(frozen=True)
class Link:
    """A link, as a block or a table's cell. `address` is a URL: quote a file's name first."""

    text: str
    address: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    """A cell is a `Link`, a `Verdict`, or text that is shown as given: format numbers first."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""

    @cached_property
    def numeric(self) -> list[bool]:
        """For each column, whether all of its cells are numbers."""
        columns = range(len(self.header))
        return [all(_NUMBER.fullmatch(str(row[k])) for row in self.rows) for k in columns]

    @property
    def is_crowded(self) -> bool:
        """Whether a phone has room for a row's four numbers only below its name."""
        if self.numeric != [False, True, True, True, True]:
            return False
        columns = zip(*self.rows, strict=True)
        return sum(max(len(str(cell)) for cell in column) for column in columns) > _PHONE_CHARACTERS


@dataclass(frozen=True)
class Search:
    """A box that finds rows of a long table of numbers by the names in its first column."""

    prompt: str
    table: Table

    @property
    def packed(self) -> str:
        """The columns as compressed JSON, which the page unpacks at the first keystroke."""
        names, *numbers = zip(*self.table.rows, strict=True)
        columns = json.dumps([[printable(name) for name in names], *numbers], separators=(",", ":"))
        return base64.b64encode(zlib.compress(columns.encode(), 4)).decode()


@dataclass(frozen=True)
class Code:
    """Preformatted text. `numbers` puts a number before each line; `marked` lines stand out."""

    text: str
    numbers: Sequence[int] = ()
    marked: frozenset[int] = frozenset()


class DiffLine(NamedTuple):
    """A removed line has its old number, and the others have their new ones."""

    change: Literal["kept", "removed", "added"]
    number: int
    text: str


def instruction(edit: Edit) -> tuple[str, list[DiffLine]]:
    """What to do at an edit's line, and the lines that show it. All have that line's number."""
    new = [DiffLine("added", edit.line, text) for text in edit.new.split("\n")]
    kept, removed = DiffLine("kept", edit.line, edit.old), DiffLine("removed", edit.line, edit.old)
    if not edit.new:
        return "Delete", [removed]
    if new[0].text == edit.old:
        return "Add after", [kept, *new[1:]]
    if new[-1].text == edit.old:
        return "Add before", [*new[:-1], kept]
    return "Replace", [removed, *new]


@dataclass(frozen=True)
class Diff:
    """The lines in which two programs differ, among their neighbours."""

    before: str
    after: str

    @cached_property
    def hunks(self) -> list[list[DiffLine]]:
        """Each run of changes. There are none if only the spaces at the ends of lines differ."""
        old, new = (
            [line.rstrip() for line in text.rstrip().split("\n")]
            for text in (self.before, self.after)
        )
        hunks = []
        matcher = SequenceMatcher(None, old, new, autojunk=False)
        for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
            lines: list[DiffLine] = []
            for tag, old_start, old_end, start, end in group:
                if tag == "equal":
                    lines += [DiffLine("kept", k + 1, new[k]) for k in range(start, end)]
                else:
                    lines += [DiffLine("removed", k + 1, old[k]) for k in range(old_start, old_end)]
                    lines += [DiffLine("added", k + 1, new[k]) for k in range(start, end)]
            hunks.append(lines)
        return hunks


@dataclass(frozen=True)
class Cards:
    """Verdicts side by side, by title. A card links to the section of the same title."""

    verdicts: Mapping[str, Finding]


@dataclass(frozen=True)
class Columns:
    """Two columns side by side in a wide window, with any more below the first.

    In a narrow window and in print they come one after another.
    """

    columns: Sequence[Sequence[Block]]


@dataclass(frozen=True)
class Section:
    """A heading over blocks, which may be sections. A `folded` one opens on a click."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    verdict: Verdict | None = None


type Block = str | Finding | Image | Link | Table | Search | Code | Diff | Cards | Columns | Section
