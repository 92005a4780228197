"""Changes to a program's text that leave its comments and its layout as the user wrote them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from stanflow.findings import Edit
from stanflow.language.source import Source
from stanflow.language.tree import Span

_ENDS_ITS_LINE = re.compile(r"[ \t]*(//.*|/\*((?!\*/).)*\*/[ \t]*)?$", re.MULTILINE)


class Revision:
    """Collects changes, which must not overlap, by their offsets into the source's text."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._splices: list[tuple[int, int, str]] = []
        self._words = set(re.findall(r"\w+", source.text))

    def fresh(self, stem: str) -> str:
        """A name that the program does not have."""
        name, number = stem, 1
        while name in self._words:
            number += 1
            name = f"{stem}_{number}"
        self._words.add(name)
        return name

    def replace(self, start: int, end: int, text: str) -> None:
        """Put `text` in place of a stretch. Of several lines, the later ones are left bare."""
        for line in self.source.text[start:end].split("\n"):
            self._splices.append((start, start + len(line), text))
            start, text = start + len(line) + 1, ""

    def insert(self, at: int, text: str) -> None:
        self.replace(at, at, text)

    def restate(self, span: Span, statements: Sequence[str]) -> None:
        """Put any number of statements in place of one."""
        self.replace(span.start, span.end, self._separator(span).join(statements))

    def before(self, span: Span, statements: Sequence[str]) -> None:
        """Add statements ahead of the one at `span`."""
        self.insert(span.start, "".join(s + self._separator(span) for s in statements))

    def after(self, span: Span, statements: Sequence[str]) -> None:
        """Add statements after the one at `span`, and after any comment on its line."""
        if rest := _ENDS_ITS_LINE.match(self.source.text, span.end):
            indent = re.sub(r"\S.*", "", self._lead(span))
            self.insert(rest.end(), "".join(f"\n{indent}{s}" for s in statements))
        else:
            self.insert(span.end, "".join(f" {s}" + "\n" * ("//" in s) for s in statements))

    def remove(self, span: Span) -> str:
        """Take out a statement. Return the comment that goes with it, if they fill their line."""
        rest = _ENDS_ITS_LINE.match(self.source.text, span.end)
        comment = rest[0] if rest and not self._lead(span).strip() else ""
        self.replace(span.start, span.end + len(comment), "")
        return comment

    @property
    def text(self) -> str:
        """The whole program after the changes, with its includes inserted."""
        changed = self._changed()
        return "\n".join(changed.get(k, line) for k, line in enumerate(self._lines))

    def edits(self) -> tuple[Edit, ...]:
        """The changes as whole lines of the user's files.

        There are none if a line is included twice, or shares its place with an `#include`.
        """
        origins, changed = self.source.origins, self._changed()
        if any(origins.count(origins[k]) > 1 for k in changed):
            return ()
        return tuple(Edit(*origins[k], self._lines[k], changed[k]) for k in sorted(changed))

    @property
    def _lines(self) -> list[str]:
        return self.source.text.split("\n")

    def _lead(self, span: Span) -> str:
        return self.source.text[span.start - span.column + 1 : span.start]

    def _separator(self, span: Span) -> str:
        """A statement that starts its line gets neighbours on lines of their own."""
        return " " if self._lead(span).strip() else f"\n{self._lead(span)}"

    def _changed(self) -> dict[int, str]:
        """The new text of each line that changes, by its index."""
        text, lines, changed = self.source.text, self._lines, {}
        by_line = defaultdict(list)
        for start, end, new in sorted(self._splices, key=lambda splice: splice[:2]):
            column = self.source.span(start, end).column - 1
            by_line[text.count("\n", 0, start)].append((column, column + end - start, new))
        for k, splices in by_line.items():
            line = lines[k]
            for start, end, new in reversed(splices):
                line = line[:start] + new + line[end:]
            if line != lines[k]:
                changed[k] = re.sub(r"\A\s*(\n|\Z)", "", line)
        return changed
