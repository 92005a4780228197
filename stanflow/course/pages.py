"""A page for each example and an index of them, in the report's own layout."""

import html
from collections.abc import Mapping, Sequence
from importlib.resources import files

from stanflow import __version__
from stanflow.course.execution import Cell
from stanflow.course.outcome import COLUMNS, Outcome, cells_of, headline
from stanflow.course.syllabus import CHAPTERS, INDEX, heading
from stanflow.course.tolerance import STANDARD_ERRORS, Claim, Remark, Row, Source
from stanflow.findings import Finding, Verdict
from stanflow.report import page
from stanflow.report.page import Block, Code, Section, Table

_RULE = (
    f"A tolerance is {STANDARD_ERRORS} standard errors, ours and the reference's combined, plus "
    "the reference's rounding. One that even zero would meet is too rough to count as agreement."
)
_KINDS = (
    "Published values were printed by others, and each page says where they were read. Computed "
    "values were worked out for these pages without sampling. Recalled values are from memory, "
    "and inferred ones rest on a guess at the model: neither is independent evidence."
)


def example(
    outcome: Outcome, cells: Sequence[Cell], handout: Sequence[str], course: Sequence[str]
) -> str:
    """The question, each cell with what it printed and drew, and the table of references."""
    title, question = heading(outcome.name)
    blocks: list[Block] = [outcome.finding, *map(_cell, cells)]
    if outcome.checks:
        blocks.append(Section("Against the references", _references(outcome)))
    place = course.index(outcome.name)
    links = {INDEX: "All examples"}
    links |= {f"{name}.html": f"← {heading(name)[0]}" for name in course[:place][-1:]}
    links |= {f"{name}.html": f"{heading(name)[0]} →" for name in course[place + 1 :][:1]}
    navigation = f"<nav>{_links(links)}</nav>"
    own = f"<nav>To hand out: {_links({file: file for file in handout})}</nav>"
    return _extended(page.render(title, blocks, subtitle=question), navigation, own + navigation)


def index(outcomes: Mapping[str, Outcome], *, seed: int, engine: str) -> str:
    """A card for each example, by chapter."""
    subtitle = f"Worked examples, run by stanflow {__version__} with {engine} and seed {seed}."
    top = page.render(
        "A first course in Bayesian statistics",
        [headline(list(outcomes.values())), f"{_RULE} {_KINDS}"],
        subtitle=subtitle,
    )
    chapters = [
        f'<section><h2>{html.escape(chapter)}</h2><div class="cards">{cards}</div></section>'
        for chapter, names in CHAPTERS.items()
        if (cards := "".join(_card(outcomes[name]) for name in names if name in outcomes))
    ]
    return _extended(top, "", "\n".join(chapters))


def _cell(cell: Cell) -> Section:
    blocks: list[Block] = [cell.text] if cell.text else []
    blocks.append(Code(cell.code))
    for file, code in cell.programs.items():
        blocks += [f"`{file}`", Code(code)]
    if cell.printed:
        blocks.append(Section("", [Code(cell.printed)]))
    return Section(cell.title, [*blocks, *cell.pictures])


def _references(outcome: Outcome) -> list[Block]:
    rows = [check for check in outcome.checks if isinstance(check, Row)]
    order = {name: k for k, name in enumerate(dict.fromkeys(row.quantity for row in rows))}
    misses = outcome.misses
    rows.sort(key=lambda row: (row not in misses, order[row.quantity]))
    claims = [_said(check) for check in outcome.checks if not isinstance(check, Row)]
    sources = [_source(source) for source in dict.fromkeys(row.source for row in rows)]
    return [*claims, Table(COLUMNS, list(map(cells_of, rows)), _RULE), Section("Sources", sources)]


def _said(check: Claim | Remark) -> Finding:
    verdict = Verdict.PASS if check.ok else Verdict.FAIL
    return Finding(
        "course", Verdict.NOTE if isinstance(check, Remark) else verdict, check.statement
    )


def _source(source: Source) -> str:
    size = f" Its error is that of {source.draws:,} draws." if isinstance(source.draws, int) else ""
    return f"`{source.kind}: {source.name}` {source.detail}{size}"


def _card(outcome: Outcome) -> str:
    title, question = (html.escape(text.replace("`", "")) for text in heading(outcome.name))
    verdict = outcome.finding.verdict
    return (
        f'<a class="card" href="{outcome.name}.html" data-verdict="{verdict}">'
        f'<span class="badge {verdict}">{verdict}</span><b>{title}</b><p>{question}</p></a>'
    )


def _links(links: Mapping[str, str]) -> str:
    return "".join(f'<a href="{to}">{html.escape(text)}</a>' for to, text in links.items())


def _extended(rendered: str, before: str, after: str) -> str:
    """A report stands alone; these pages add links to one another, and their style."""
    styles = files(__package__).joinpath("pages.css").read_text(encoding="utf-8")
    rendered = rendered.replace("</style>", f"{styles}</style>", 1)
    return rendered.replace("<main>", f"<main>{before}", 1).replace("</main>", f"{after}</main>")
