"""A page for each example and an index of them, in the report's own layout."""

from collections.abc import Mapping, Sequence
from functools import partial

from stanflow import __version__
from stanflow.course.execution import Cell
from stanflow.course.outcome import COLUMNS, Outcome, cells_of, headline
from stanflow.course.syllabus import CHAPTERS, INDEX, heading
from stanflow.course.tolerance import STANDARD_ERRORS, Claim, Remark, Row, Source
from stanflow.findings import Finding, Verdict
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Code, Section, Table

_render = partial(html.render, template="course.html", neighbours={}, handout={}, chapters={})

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
    files = {file: file for file in handout}
    return _render(title, blocks, subtitle=question, neighbours=links, handout=files)


def index(outcomes: Mapping[str, Outcome], *, seed: int, engine: str) -> str:
    """A card for each example, by chapter."""
    subtitle = f"Worked examples, run by stanflow {__version__} with {engine} and seed {seed}."
    chapters = {
        chapter: [_card(outcomes[name]) for name in names if name in outcomes]
        for chapter, names in CHAPTERS.items()
    }
    blocks: list[Block] = [headline(list(outcomes.values())), f"{_RULE} {_KINDS}"]
    title = "A first course in Bayesian statistics"
    return _render(title, blocks, subtitle=subtitle, chapters=chapters)


def _cell(cell: Cell) -> Section:
    blocks: list[Block] = [cell.text] if cell.text else []
    blocks.append(Code(cell.code))
    for file, code in cell.programs.items():
        blocks += [f"`{file}`", Code(code)]
    if cell.printed:
        blocks.append(Section("", [Code(cell.printed)]))
    return Section(cell.title, [*blocks, *(picture.image for picture in cell.pictures)])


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


def _card(outcome: Outcome) -> tuple[str, str, Verdict, str]:
    """The link, the title, the verdict and the question of an example."""
    title, question = (text.replace("`", "") for text in heading(outcome.name))
    return f"{outcome.name}.html", title, outcome.finding.verdict, question
