"""A calibration as text, as a page and as plain values."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stanflow import __version__
from stanflow.findings import CALIBRATION_FALSE_ALARMS, Finding
from stanflow.problem import Problem
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Code, Section, Table
from stanflow.report.terminal import paragraphs, plain
from stanflow.report.text import printable
from stanflow.simulation.rank_bands import LEVELS, RANKED_DRAWS, cumulative
from stanflow.simulation.verdict import LOG_LIKELIHOOD, Calibration
from stanflow.wording import plural, share

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_SHOWN = 12
_MOST_LISTED = 200
_HEADER = ("quantity", "departure", "in 50% interval", "in 90% interval", "pattern")
_READING = (
    "Each simulation draws parameters from the prior, simulates data from them, fits those data "
    f"and ranks the true values among {RANKED_DRAWS} thinned draws. If the computation is right, "
    "every rank is equally likely, and all curves stay inside their bands in at least "
    f"{share(1 - CALIBRATION_FALSE_ALARMS)} of runs. A hill means that the draws are too high, a "
    "valley too low; a hill then a valley too narrow, and the reverse too wide."
)
_SCOPE = "Calibration tests the computation, not whether the model suits the real data."


@dataclass(frozen=True, repr=False)
class CalibrationResult:
    """What `Model.calibrate` returns."""

    problem: Problem
    calibration: Calibration

    @property
    def ok(self) -> bool:
        """Whether the ranks are uniform, over enough fits, with few failures."""
        return self.calibration.ok

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.calibration.findings

    @property
    def table(self) -> pd.DataFrame:
        """By quantity: its departure from uniform ranks (above 1 fails), and interval coverage."""
        return self.calibration.table.copy()

    @property
    def ranks(self) -> pd.DataFrame:
        """By simulation and quantity: how many of 99 draws lay below the true value."""
        return self.calibration.ranks.copy()

    @property
    def failed(self) -> int:
        """How many simulations gave no ranks."""
        return self.calibration.failed

    def figure(self, quantity: str) -> Figure:
        """The ECDF of one quantity's ranks, less the uniform one, inside its band."""
        from stanflow.report.figures.drawing import style

        calibration = self.calibration
        fits, band = len(calibration.ranks), calibration.band
        counts = cumulative(calibration.ranks[[quantity]].to_numpy())[0]
        lower, upper, seen = (
            np.pad(each / fits - LEVELS, 1) for each in (band.lower, band.upper, counts)
        )
        levels = np.linspace(0, 1, len(seen))
        outside = calibration.table.departure[quantity] > 1
        with style.styled():
            figure, axes = style.panel(
                quantity,
                "rank of the true value, as a share",
                "ECDF − uniform",
                width=3.4,
                height=2.5,
            )
            axes.fill_between(levels, lower, upper, color=style.PALE, linewidth=0)
            axes.axhline(0, color=style.GREY, linewidth=0.6)
            axes.plot(levels, seen, color=style.RED if outside else style.BLUE)
            reach = 1.08 * np.abs([lower, upper, seen]).max()
            axes.set(xlim=(0, 1), ylim=(-reach, reach))
        return figure

    def report(self, path: str | os.PathLike[str] | None = None) -> CalibrationPage:
        """The page: written to `path` if one is given, and shown inline in a notebook."""
        from stanflow.report.figures.drawing.style import Picture

        blocks: list[Block] = [*self.findings]
        if len(self.calibration.ranks):
            shown, total = self._worst(_MOST_SHOWN), len(self.calibration.quantities)
            pictures = [
                Picture(self.figure(name), f"Outside: {how}." if how else "Inside the band.").image
                for name, how in shown.pattern.items()
            ]
            cut = [f"The worst {len(shown)} of {total:,} quantities."] * (len(shown) < total)
            caption = "Departure is in half-widths of the band: above 1 is outside it."
            table = Table(_HEADER, _rows(self._worst(_MOST_LISTED)), caption)
            blocks += [
                Section("Ranks", [*cut, *pictures, _READING, _SCOPE]),
                Section("Quantities", [table]),
            ]
        made = f"stanflow {__version__}, {self.problem.engine}, seed {self.calibration.seed}."
        blocks.append(Section("Program", [Code(self.problem.source.text), made], True))
        page = html.render(self._title, blocks, subtitle=self._subtitle)
        if path is not None:
            html.write(page, path)
        return CalibrationPage(page, path)

    def to_dict(self) -> dict[str, Any]:
        """The verdict, findings, table and ranks, fit for JSON."""
        calibration = self.calibration
        return {
            "ok": self.ok,
            "method": calibration.method,
            "seed": calibration.seed,
            "simulations": len(calibration.results),
            "failed": self.failed,
            "findings": [finding.to_dict() for finding in self.findings],
            "quantities": calibration.table.dropna().to_dict("index"),
            "ranks": calibration.ranks.to_dict("list"),
        }

    def __repr__(self) -> str:
        lines = [printable(self._title), printable(self._subtitle), ""]
        lines += paragraphs(self.findings)
        if len(self.calibration.ranks):
            rows = _rows(self._worst(_MOST_SHOWN))
            lines += ["", plain(Table(_HEADER, rows), widest=32)]
            if hidden := len(self.calibration.quantities) - len(rows):
                lines.append(f"... and {hidden:,} more, with smaller departures")
        return "\n".join(lines)

    @property
    def _title(self) -> str:
        name = _called(self.problem.name, "the model")
        return f"Calibration of {name}: {'passed' if self.ok else 'not passed'}"

    @property
    def _subtitle(self) -> str:
        calibration = self.calibration
        other = calibration.simulated_from
        source = f" from {_called(other, 'another model')}" if other else ""
        resumed = f" ({calibration.resumed:,} before an interruption)" * bool(calibration.resumed)
        simulations = plural(len(calibration.results), "simulation")
        return f"{simulations}{source}, fitted by {calibration.method}{resumed}."

    def _worst(self, most: int) -> pd.DataFrame:
        """The largest departures first; the log-likelihood is always among them."""
        table = self.calibration.table.sort_values("departure", ascending=False, kind="stable")
        others = table.index != LOG_LIKELIHOOD
        return table[~others | (others.cumsum() <= most - (~others).sum())]


@dataclass(frozen=True, repr=False)
class CalibrationPage(html.Page):
    """One HTML page that opens offline."""

    html: str
    path: str | os.PathLike[str] | None

    def __repr__(self) -> str:
        return f"<calibration report{f' at {self.path}' if self.path else ''}>"


def _called(name: str, if_nameless: str) -> str:
    return if_nameless if name == "<code>" else name


def _rows(table: pd.DataFrame) -> list[tuple[str, ...]]:
    return [
        (name, f"{row.departure:.2f}", share(row.coverage_50), share(row.coverage_90), row.pattern)
        for name, row in table.iterrows()
    ]
