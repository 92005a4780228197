"""A program's text with its includes inserted, and the map back to the user's files and lines."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stanflow.errors import ProgramError
from stanflow.language.limits import (
    COMMENT_OR_STRING,
    MAX_CHARACTERS,
    MAX_INCLUDE_DEPTH,
    first_excess,
)
from stanflow.language.tree import Span

_SHOWN_COLUMNS = 100

# Comments and strings are matched only so that an #include inside one is passed over.
_INCLUDE = re.compile(
    rf"""{COMMENT_OR_STRING}
    | \#include\s*(?:"(?P<quoted>[^"\n]*)" | <(?P<angled>[^>\n]*)> | (?P<bare>[^\s"<]+))""",
    re.VERBOSE | re.DOTALL,
)
_PLACE = (
    r"'[^\n]*?', line (?P<line>\d+), column (?P<column>\d+)"
    r"(?: to (?:line (?P<last>\d+), )?column (?P<stop>\d+))?"
)
_STANC_ERROR = re.compile(
    rf"\w+ error in {_PLACE}[^\n]*\n(?: *-{{10,}}\n.*?\n *-{{10,}}\n)?(?P<message>.*)", re.DOTALL
)


@dataclass(frozen=True)
class Source:
    """`text` has its includes flattened; `origins` gives the file and line of each of its lines."""

    text: str
    name: str
    origins: tuple[tuple[str, int], ...]

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Source:
        """Read a program. Includes are sought beside it, then beside the file that names them."""
        name = os.fspath(path)
        try:
            text = _read(Path(name))
        except OSError as error:
            raise ProgramError(f"{name}: cannot read the program: {error.strerror}.") from None
        return _Flattener(Path(name).parent).flatten(text, name, (Path(name),))

    @classmethod
    def from_code(cls, text: str, name: str = "<code>") -> Source:
        """Take a program as text. Includes are sought in the working directory."""
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        return _Flattener(Path()).flatten(text, name, ())

    @classmethod
    def verbatim(cls, text: str, name: str) -> Source:
        """Take text as it stands, reading no other file."""
        return cls(text, name, tuple((name, n + 1) for n in range(text.count("\n") + 1)))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]

    def span(self, start: int, end: int) -> Span:
        """The place of `text[start:end]`, with line and column counted from 1."""
        row = bisect_right(self._line_starts, start) - 1
        return Span(*self.origins[row], start - self._line_starts[row] + 1, start, end)

    def excerpt(self, span: Span) -> str:
        """What the user wrote there, on one line and without comments."""
        text = _INCLUDE.sub(
            lambda match: " " if match[0][0] == "/" else match[0], self.text[span.start : span.end]
        )
        return " ".join(text.split())

    def render(self, span: Span, message: str, hint: str = "") -> str:
        """`file:line:column: message`, then the line with `span` underlined and the hint."""
        if not span.line:
            advice = f"; {hint}" if hint else ""
            return f"{self.name}: {message.rstrip('.')}{advice.rstrip('.')}."
        before = self.text[span.start - span.column + 1 : span.start]
        if len(before) > _SHOWN_COLUMNS:
            before = "..." + before[-_SHOWN_COLUMNS // 2 :]
        rest = self.text[span.start : span.start + _SHOWN_COLUMNS].partition("\n")[0]
        line = "".join(c if c.isprintable() else " " for c in before + rest)
        carets = "^" * max(1, min(span.end - span.start, len(rest)))
        return (
            f"{span.file}:{span.line}:{span.column}: {message}\n"
            f"{span.line:>5} | {line.rstrip()}\n"
            f"{'':>5} | {' ' * len(before)}{carets} {hint}".rstrip()
        )

    def restate(self, message: str) -> str:
        """Stan's message about `text`, with the user's own files and lines in it."""
        error = _STANC_ERROR.search(message)
        if error is None:
            return self._rename_places(message)
        first, _, more = self._rename_places(error["message"]).strip().partition("\n")
        while more and first.endswith(" "):  # stanc wraps a long sentence after a space
            line, _, more = more.partition("\n")
            first += line
        return f"{self.render(self._stanc_span(error), first)}\n{more}".rstrip()

    def locate(self, message: str) -> str:
        """`message` with each `(line N)` of `text` replaced by the user's own file and line."""

        def place(match: re.Match[str]) -> str:
            file, line = self.origins[min(int(match[1]), len(self.origins)) - 1]
            return f"({file}:{line})"

        return re.sub(r"\(line (\d+)\)", place, message)

    def _rename_places(self, message: str) -> str:
        def rename(place: re.Match[str]) -> str:
            span = self._stanc_span(place)
            return f"in {span.file}, line {span.line}"

        return re.sub(f"in {_PLACE}", rename, message)

    def _stanc_span(self, place: re.Match[str]) -> Span:
        start = self._offset(int(place["line"]), int(place["column"]))
        end = self._offset(int(place["last"] or place["line"]), int(place["stop"] or 0))
        return self.span(start, max(start, end))

    def _offset(self, line: int, column: int) -> int:
        """stanc counts lines from 1, and columns in bytes from 0."""
        start = self._line_starts[min(max(line, 1), len(self.origins)) - 1]
        text = self.text[start : start + column].partition("\n")[0]
        return start + len(text.encode(errors="replace")[:column].decode(errors="ignore"))


def _read(path: Path) -> str:
    # Stan's tokens are ASCII, so bytes of another encoding can only spoil a comment or a string.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_CHARACTERS + 1)


def include_places(file: Path, program: Path) -> list[Path]:
    """Every place where the includes of one file of a program are sought, found or not."""
    names = [m[m.lastgroup] for m in _INCLUDE.finditer(_read(file)) if m.lastgroup]
    return [at for name in names if "\0" not in name for at in _places(name, program.parent, file)]


def _places(wanted: str, folder: Path, *including: Path) -> list[Path]:
    # Stan takes even "/a.stan" to lie under the program's folder.
    return [folder / wanted.lstrip("/"), *(file.parent / wanted for file in including)]


class _Flattener:
    """Collects the lines of a program and of all that it includes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.characters = 0
        self.lines: list[str] = []
        self.origins: list[tuple[str, int]] = []

    def flatten(self, text: str, name: str, chain: tuple[Path, ...]) -> Source:
        self._add_file(text, name, chain)
        source = Source("\n".join(self.lines), name, tuple(self.origins))
        if excess := first_excess(source.text):
            start, message_and_hint = excess
            raise ProgramError(source.render(source.span(start, start + 1), *message_and_hint))
        return source

    def _add_file(self, text: str, name: str, chain: tuple[Path, ...]) -> None:
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise ProgramError(
                f"{name}: the program, with its includes, is over {MAX_CHARACTERS:,} characters "
                "long. Is this a Stan program? Long lists of numbers belong in the data."
            )
        if "\0" in text:
            raise ProgramError(f"{name}: this is not plain text. Save the program as UTF-8.")
        file = Source.verbatim(text, name)
        done = 0
        for match in _INCLUDE.finditer(text):
            if match.lastgroup:
                self._add_text(file, done, match.start())
                self._include(match[match.lastgroup], file, file.span(*match.span()), chain)
                done = match.end()
        self._add_text(file, done, len(text))

    def _add_text(self, file: Source, start: int, end: int) -> None:
        span = file.span(start, end)
        lines = file.text[start:end].split("\n")
        if lines[0]:  # what follows an #include on its line keeps its column
            lines[0] = " " * min(span.column - 1, _SHOWN_COLUMNS) + lines[0]
        self.lines += lines
        self.origins += [(file.name, span.line + n) for n in range(len(lines))]

    def _include(self, wanted: str, file: Source, span: Span, chain: tuple[Path, ...]) -> None:
        def refusal(why: str, hint: str) -> ProgramError:
            return ProgramError(file.render(span, f"cannot include '{wanted}': {why}.", hint))

        if len(chain) > MAX_INCLUDE_DEPTH:
            raise refusal(f"includes nest over {MAX_INCLUDE_DEPTH} deep", "merge some of the files")
        candidates = _places(wanted, self.folder, *chain[-1:])
        try:
            path = next((candidate for candidate in candidates if candidate.is_file()), None)
            if path is None:
                raise refusal("no such file", f"give its path from {self.folder.resolve()}")
            if any(path.samefile(outer) for outer in chain):
                raise refusal("it would include itself", "remove this line")
            text = _read(path)
        except OSError as error:
            raise refusal(str(error.strerror), "check the name and the permissions") from None
        self._add_file(text, str(path), (*chain, path))
