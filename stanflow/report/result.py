"""A report, as a page, as text and as data."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stanflow.checks.summary import COLUMNS
from stanflow.findings import Finding
from stanflow.report import page, record, terminal
from stanflow.report.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from stanflow.report.gallery import Gallery


class Report:
    """The checks have run when a report exists; its figures are drawn when first needed."""

    def __init__(self, analysis: Analysis, path: str | os.PathLike[str] | None = None) -> None:
        self.analysis = analysis
        self.path: Path | None = None if path is None else page.write(self.html, path)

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

    @property
    def figures(self) -> dict[str, Figure]:
        """Every figure, under a name such as "Fit to the data: y distribution"."""
        return {
            f"{section}: {name}": self._gallery.figure(section, name)
            for section, pictures in self._gallery.pictures.items()
            for name in pictures
        }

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
        return page.render(title, self._blocks, subtitle=self.analysis.description)

    @cached_property
    def text(self) -> str:
        """The verdicts and the main estimates, for a terminal."""
        return terminal.describe(self.analysis)

    def to_dict(self) -> dict[str, Any]:
        """Verdicts, findings, unrounded estimates and provenance as strict JSON values."""
        analysis = self.analysis
        elpd = analysis.loo.elpd if analysis.loo else None
        summary = self.summary
        found = {
            "model": analysis.problem.name,
            "ok": self.ok,
            "verdicts": {key: asdict(finding) for key, finding in self.verdicts.items()},
            "findings": [
                {"topic": _key(title), **asdict(finding)}
                for title, area in analysis.areas.items()
                for finding in area
            ],
            "estimates": dict(zip(summary.index, summary.to_dict("records"), strict=True)),
            "loo": None if elpd is None else {"elpd": elpd.elpd, "se": elpd.se, "p_loo": elpd.p},
            "provenance": record.provenance(analysis),
        }
        return dict(_strict(found))

    @cached_property
    def _gallery(self) -> Gallery:
        from stanflow.report.gallery import Gallery

        return Gallery(self.analysis)

    @cached_property
    def _blocks(self) -> list[page.Block]:
        from stanflow.report.sections import layout

        return layout(self.analysis, self._gallery)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return page.inline(self.html)


def _key(title: str) -> str:
    return title.lower().removeprefix("prior ").split()[0]


def _tables(blocks: Iterable[page.Block], title: str) -> Iterator[tuple[str, page.Table]]:
    for block in blocks:
        match block:
            case page.Table():
                yield title, block
            case page.Section():
                yield from _tables(block.blocks, block.title)
            case page.Columns():
                for column in block.columns:
                    yield from _tables(column, title)


def _strict(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, str) else value
