"""How a file writes its numbers: the decimal mark, and marks between thousands."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,\s'’])\d{3}(\1\d{3})*(\.\d+)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.\s'’])\d{3}(\1\d{3})*(,\d+)?"),
}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([\s'’]\d{3})+")
_DECIMAL = re.compile(r"[+-]?\d+([.,])\d+([eE][+-]?\d+)?")
_FULL_WIDTH = {ord(sign) + 0xFEE0: sign for sign in "0123456789+-.,"}
_TO_ASCII = _FULL_WIDTH | {ord("\N{MINUS SIGN}"): "-"}


def are_numbers(texts: Iterable[str]) -> bool:
    return all(map(NUMBER.fullmatch, texts))


@dataclass(frozen=True)
class Notation:
    """A file's decimal `mark`, None if unknown, and whether its thousands may be `grouped`."""

    mark: str | None = "."
    grouped: bool = False

    @classmethod
    def shown_by(cls, cells: Iterable[str], *, commas_separate: bool = False) -> Notation:
        """The notation that a file's numbers show. `1,234` is ambiguous, but `1,234.5` is not.

        In a comma-separated file, the decimal mark is a point unless the numbers show otherwise.
        """
        proven, grouped = set(), False
        for cell in map(str.strip, cells):
            if decimal := _DECIMAL.fullmatch(cell):
                if not GROUPED["," if decimal[1] == "." else "."].fullmatch(cell):
                    proven.add(decimal[1])
            elif len(marks := [m for m, form in GROUPED.items() if form.fullmatch(cell)]) == 1:
                proven.add(marks[0])
                grouped = True
        if len(proven) == 1:
            return cls(proven.pop(), grouped)
        return cls("." if commas_separate else None)

    def read(self, text: str) -> float | None:
        """The number that `text` spells in this notation, or None."""
        if not text.isascii():
            text = text.translate(_TO_ASCII)
        if _SPACED.fullmatch(text):
            return float(re.sub(r"[^-\d]", "", text))
        if self.mark is None:
            if GROUPED[","].fullmatch(text):
                return None
        elif self.grouped and GROUPED[self.mark].fullmatch(text):
            text = re.sub(rf"[^-\d{self.mark}]", "", text)
        if self.mark == ",":
            text = "" if "." in text else text.replace(",", ".")
        return float(text) if NUMBER.fullmatch(text) else None
