"""Sections of text, findings, tables and figures as one self-contained HTML page."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from stanflow.errors import StanflowError
from stanflow.findings import Finding, Verdict
from stanflow.report.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NUMBER = re.compile(r"[-−+<>≥≤]?\s?[\d,.]+(e[-+]?\d+)?%?|[-–]?|-?inf|nan")


@dataclass(frozen=True)
class Picture:
    """A figure and what to see in it. Neighbouring pictures share rows as the window allows."""

    figure: Figure
    caption: str = ""

    @cached_property
    def address(self) -> str:
        from stanflow.report.style import image

        return image(self.figure)

    @cached_property
    def inches(self) -> tuple[float, ...]:
        return tuple(self.figure.get_size_inches())

    def __getstate__(self) -> dict[str, object]:
        """Only what a page needs goes to another process; a figure is slow to send."""
        return {"caption": self.caption, "address": self.address, "inches": self.inches}


@dataclass(frozen=True)
class Table:
    """Cells are shown as they are given: format numbers first."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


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


type Block = str | Finding | Picture | Table | Code | Cards | Columns | Section


def render(title: str, sections: Iterable[Block], *, subtitle: str = "") -> str:
    """The whole page. All text is escaped; in sentences, `backticks` mark code."""
    styles = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{_plain(title)}</title><style>{styles}</style>'
        f"</head><body><main><header><h1>{_plain(title)}</h1><p>{_prose(subtitle)}</p></header>\n"
        f"{_blocks(sections, 2)}</main></body></html>\n"
    )


def inline(page: str) -> str:
    """A page for `_repr_html_`, in a frame so that its style and the notebook's stay apart."""
    # In a `srcdoc` frame a bare fragment would lead to the notebook's own address.
    page = page.replace('<a class="card" href="#', '<a class="card" href="about:srcdoc#')
    return (
        f'<iframe title="stanflow report" sandbox srcdoc="{html.escape(page)}" '
        'style="width:100%;height:760px;border:1px solid #d9dee4;resize:vertical"></iframe>'
    )


def write(page: str, path: str | os.PathLike[str]) -> Path:
    """Save a page, making its folder if need be."""
    file = Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise StanflowError(
            f"cannot write the report to {file}: {error.strerror}. Give the path of a file, "
            "such as report.html, in a folder that you can write to."
        ) from None
    return file


def _plain(text: object) -> str:
    return html.escape(printable(text))


def _prose(text: str) -> str:
    if "\n" in text:  # an error that shows the program's line
        first, _, rest = text.partition("\n")
        return f'{_prose(first)}<span class="excerpt">{html.escape(rest)}</span>'
    return re.sub(r"(?<!\w)`([^`]+)`(?!\w)", r"<code>\1</code>", _plain(text))


def _anchor(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())


def _badge(verdict: Verdict) -> str:
    return f'<span class="badge {_anchor(verdict)}">{verdict}</span>'


def _blocks(blocks: Iterable[Block], level: int) -> str:
    parts = []
    for pictures, run in groupby(blocks, lambda block: isinstance(block, Picture)):
        if pictures:
            parts.append(_pictures([block for block in run if isinstance(block, Picture)]))
        else:
            parts += [_block(block, level) for block in run]
    return "\n".join(parts)


def _pictures(pictures: Sequence[Picture]) -> str:
    """A caption is not repeated under the next picture."""
    figures, previous = [], ""
    for picture in pictures:
        width, height = (round(96 * inches) for inches in picture.inches)
        caption = "" if picture.caption == previous else _prose(picture.caption)
        figures.append(
            f'<figure style="width:{width}px"><img src="{picture.address}" width="{width}" '
            f'height="{height}" alt="{_plain(picture.caption or "A figure")}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )
        previous = picture.caption
    return '<div class="pictures">' + "\n".join(figures) + "</div>"


def _block(block: Block, level: int) -> str:
    match block:
        case str():
            return f"<p>{_prose(block)}</p>"
        case Finding():
            advice = f' <span class="advice">{_prose(block.advice)}</span>' if block.advice else ""
            words = f"<p>{_prose(block.message)}{advice}</p>"
            return f'<div class="finding">{_badge(block.verdict)}{words}</div>'
        case Picture():
            return _pictures([block])
        case Table():
            return _table(block)
        case Code():
            return _code(block)
        case Cards():
            return f'<div class="cards">{"".join(map(_card, block.verdicts.items()))}</div>'
        case Columns():
            columns = "".join(f"<div>{_blocks(c, level + 1)}</div>" for c in block.columns)
            return f'<div class="columns">{columns}</div>'
        case Section():
            return _section(block, level)


def _card(item: tuple[str, Finding]) -> str:
    title, finding = item
    return (
        f'<a class="card" href="#{_anchor(title)}" data-verdict="{finding.verdict}">'
        f"<b>{_plain(title)}</b>{_badge(finding.verdict)}"
        f"<p>{_prose(finding.message.partition(chr(10))[0])}</p></a>"
    )


def _section(section: Section, level: int) -> str:
    badge = _badge(section.verdict) if section.verdict else ""
    heading = f"<h{level}>{_plain(section.title)}{badge}</h{level}>" if section.title else ""
    body = _blocks(section.blocks, level + 1)
    anchor = f' id="{_anchor(section.title)}"' if section.title and level == 2 else ""
    if section.folded:
        return f"<details{anchor}><summary>{heading}</summary>{body}</details>"
    return f"<section{anchor}>{heading}{body}</section>"


def _table(table: Table) -> str:
    numeric = [
        all(_NUMBER.fullmatch(str(row[k])) for row in table.rows) for k in range(len(table.header))
    ]

    def line(tag: str, cells: Sequence[object]) -> str:
        marked = zip(cells, (' class="n"' if n else "" for n in numeric), strict=True)
        return (
            f"<tr>{''.join(f'<{tag}{kind}>{_plain(cell)}</{tag}>' for cell, kind in marked)}</tr>"
        )

    body = "\n".join(line("td", row) for row in table.rows)
    caption = f'<p class="caption">{_prose(table.caption)}</p>' if table.caption else ""
    head = f"<thead>{line('th', table.header)}</thead>" if any(table.header) else ""
    kind = "words" if len(numeric) <= 3 and not any(numeric[1:]) else "numbers"
    return f'<div class="scroll {kind}"><table>{head}<tbody>{body}</tbody></table></div>{caption}'


def _code(code: Code) -> str:
    lines = [html.escape(line) for line in code.text.rstrip().split("\n")]
    for k, number in enumerate(code.numbers[: len(lines)]):
        text = f"<mark>{lines[k]}</mark>" if k in code.marked else lines[k]
        lines[k] = f'<i data-line="{number}"></i>{text}'
    return "<pre>" + "\n".join(lines) + "</pre>"
