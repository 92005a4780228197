"""What a page is made of. The templates decide how each kind of block looks."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from stanflow.findings import Finding, Verdict

_NUMBER = re.compile(r"[-−+<>≥≤]?\s?[\d,.]+(e[-+]?\d+)?%?|[-–]?|-?inf|nan")


@dataclass(frozen=True)
class Image:
    """A figure as a page holds it: a `data:` address, its size in pixels, and its caption."""

    address: str
    width: int
    height: int
    caption: str


@dataclass(frozen=True)
class Table:
    """Cells are shown as they are given: format numbers first."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""

    @cached_property
    def numeric(self) -> list[bool]:
        """For each column, whether all of its cells are numbers."""
        columns = range(len(self.header))
        return [all(_NUMBER.fullmatch(str(row[k])) for row in self.rows) for k in columns]


@dataclass(frozen=True)
class Code:
    """Preformatted text. `numbers` puts a number before each line; `marked` lines stand out."""

    text: str
    numbers: Sequence[int] = ()
    marked: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Cards:
    """Verdicts side by side, by title. A card links to the section of the same title."""

    verdicts: Mapping[str, Finding]


@dataclass(frozen=True)
class Columns:
    """Blocks side by side in a wide window, and one after another in a narrow one."""

    columns: Sequence[Sequence[Block]]


@dataclass(frozen=True)
class Section:
    """A heading over blocks, which may be sections. A `folded` one opens on a click."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    verdict: Verdict | None = None


type Block = str | Finding | Image | Table | Code | Cards | Columns | Section
