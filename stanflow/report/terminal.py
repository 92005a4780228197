"""Verdicts and estimates as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.cells import cell_len

from stanflow.findings import Finding, Verdict, diff
from stanflow.report import estimates
from stanflow.report.analysis import UNTRUSTED, Analysis
from stanflow.report.pages.blocks import Table
from stanflow.report.text import distinct, printable
from stanflow.wording import plural

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.diagnostics.computation import Diagnosis
    from stanflow.problem import Problem

WIDTH = 88
_MOST_PROBLEMS = 5


def describe(analysis: Analysis) -> str:
    """The first screen of the report."""
    lines = [wrap(f"{printable(analysis.title)}: ", analysis.description, indent=2)]
    lines += [*(wrap("Note: ", note) for note in analysis.problem.binding.notes), ""]
    for title, finding in analysis.verdicts.items():
        lines.append(_finding(f"{title:<16} ", finding))
    others = analysis.further_problems
    for k, finding in enumerate(others[:_MOST_PROBLEMS]):
        lines.append(_finding(f"{'' if k else 'Also':<16} ", finding))
    if len(others) > _MOST_PROBLEMS:
        lines.append(f"{'':<16} {len(others) - _MOST_PROBLEMS} more are in the report.")
    if analysis.diagnosis:
        lines += _estimates(analysis.problem, analysis.diagnosis)
    return "\n".join(lines)


def describe_fit(problem: Problem, tree: xr.DataTree, diagnosis: Diagnosis) -> str:
    """A fit in a few lines, with no check that needs more than its draws."""
    sizes = tree["posterior"].sizes
    draws = f"{plural(sizes.get('chain', 0), 'chain')} of {plural(sizes.get('draw', 0), 'draw')}"
    opening = f"Fit of {printable(problem.name)} by {tree.attrs['method']}: {draws}"
    verdict = _finding("Computation ", diagnosis.headline)
    return "\n".join([opening, verdict, *_estimates(problem, diagnosis)])


def paragraphs(items: Iterable[object]) -> list[str]:
    """Findings and sentences, with each of their lines wrapped."""
    return [wrap("", line, indent=2) for item in items for line in str(item).splitlines()]


def plain(table: Table, widest: int = 44) -> str:
    """Lay out a table as text: names left, numbers right, and wide characters counted as two."""
    columns = [distinct(column, widest) for column in zip(table.header, *table.rows, strict=True)]
    widths = [max(map(cell_len, column)) for column in columns]
    lines = []
    for name, *numbers in zip(*columns, strict=True):
        padded = (cell.rjust(width) for cell, width in zip(numbers, widths[1:], strict=True))
        lines.append("  ".join([name + " " * (widths[0] - cell_len(name)), *padded]).rstrip())
    return "\n".join(lines)


def _estimates(problem: Problem, diagnosis: Diagnosis) -> list[str]:
    rows = estimates.headline(problem, diagnosis.elements)
    if rows.empty:
        return []
    more = len(diagnosis.elements) - len(rows)
    return [
        "",
        *([] if diagnosis.ok else [UNTRUSTED]),
        plain(estimates.table(rows)),
        *([f"and {more:,} more in the summary"] if more else []),
    ]


def _finding(lead: str, finding: Finding) -> str:
    quiet = finding.verdict in (Verdict.PASS, Verdict.NOTE)
    lead += f"{finding.verdict:<11}  "
    lines = [wrap(lead, finding.message.partition("\n")[0])]
    if finding.advice and not quiet:
        lines.append(wrap(" " * len(lead) + "-> ", finding.advice))
    lines += [f"    {printable(line)}" for line in diff(finding.edits)]  # whole, to be copied
    return "\n".join(lines)


def wrap(lead: str, text: str, indent: int | None = None) -> str:
    """`text` after `lead`. Further lines hang under the text, or else at `indent`."""
    hanging = " " * (len(lead) if indent is None else indent)
    wrapped = textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=lead,
        subsequent_indent=hanging,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return wrapped or lead.rstrip(": ")
