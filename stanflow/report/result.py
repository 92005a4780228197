"""A report, as a page, as text and as data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stanflow.diagnostics.summary import COLUMNS
from stanflow.findings import Finding
from stanflow.report import provenance, terminal
from stanflow.report.analysis import Analysis
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Columns, Section, Table
from stanflow.report.text import json_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from stanflow.report.figures.gallery import Gallery


class Report(html.Page):
    """The checks have run when a report exists; its figures are drawn when first needed."""

    def __init__(
        self, analysis: Analysis, path: str | os.PathLike[str] | None, executor: Executor
    ) -> None:
        self.analysis, self._executor = analysis, executor
        self.path: Path | None = None if path is None else html.write(self.html, path)

    @property
    def ok(self) -> bool:
        """Whether the computation can be trusted. A poor fit is a finding, not a failure."""
        return self.analysis.ok

    @property
    def verdicts(self) -> dict[str, Finding]:
        """The finding that speaks for "computation", "priors", "fit" and "prediction"."""
        return {_key(title): finding for title, finding in self.analysis.verdicts.items()}

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for area in self.analysis.areas.values() for finding in area)

    @property
    def summary(self) -> pd.DataFrame:
        """What `Fit.summary` gives; empty without a fit."""
        diagnosis = self.analysis.diagnosis
        return diagnosis.elements[list(COLUMNS)] if diagnosis else pd.DataFrame(columns=COLUMNS)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """Every figure, under a name such as "Fit to the data: y distribution"."""
        return self._gallery.figures()

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table as it is shown, under the heading of its section."""
        return {
            title: pd.DataFrame(list(table.rows), columns=list(table.header))
            for title, table in _tables(self._blocks, "")
        }

    @cached_property
    def html(self) -> str:
        """One page that needs no other file and no network."""
        name = self.analysis.title
        title = name if self.analysis.tree is not None else f"{name}: the priors"
        return html.render(title, self._blocks, subtitle=self.analysis.description)

    @cached_property
    def text(self) -> str:
        """The verdicts and the main estimates, for a terminal."""
        return terminal.describe(self.analysis)

    def to_dict(self) -> dict[str, Any]:
        """Verdicts, findings, unrounded estimates and provenance as strict JSON values."""
        analysis = self.analysis
        elpd = analysis.loo.elpd if analysis.loo else None
        elpd = elpd if elpd is not None and elpd.reliable else None
        summary = self.summary
        found = {
            "model": analysis.problem.name,
            "ok": self.ok,
            "verdicts": {key: finding.to_dict() for key, finding in self.verdicts.items()},
            "findings": [
                {"topic": _key(title), **finding.to_dict()}
                for title, area in analysis.areas.items()
                for finding in area
            ],
            "estimates": dict(zip(summary.index, summary.to_dict("records"), strict=True)),
            "loo": None if elpd is None else {"elpd": elpd.elpd, "se": elpd.se, "p_loo": elpd.p},
            "provenance": provenance.provenance(analysis),
        }
        return dict(json_values(found))

    @cached_property
    def _gallery(self) -> Gallery:
        from stanflow.report.figures.gallery import Gallery

        return Gallery(self.analysis)

    @cached_property
    def _blocks(self) -> list[Block]:
        from stanflow.report.sections import layout

        self._gallery.draw(self._executor)
        return layout(self.analysis, self._gallery)

    def __repr__(self) -> str:
        return self.text


def _key(title: str) -> str:
    return title.lower().removeprefix("prior ").split()[0]


def _tables(blocks: Iterable[Block], title: str) -> Iterator[tuple[str, Table]]:
    for block in blocks:
        match block:
            case Table():
                yield title, block
            case Section():
                yield from _tables(block.blocks, block.title)
            case Columns():
                for column in block.columns:
                    yield from _tables(column, title)
