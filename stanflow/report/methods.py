"""Several methods on one model: a table, figures and a page."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from stanflow.comparison.methods import Contest, joint_density
from stanflow.findings import APPROXIMATION_MEAN_SHIFT, Finding, Verdict
from stanflow.problem import Problem
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Section, Table
from stanflow.report.text import printable
from stanflow.runs import is_chain
from stanflow.wording import number, share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADER = ("method", "diagnosis", "mean error", "sd error", "ESS", "seconds", "ESS/s", "accepted")
_CAPTION = (
    "Errors are the largest over the parameters: of a mean in posterior sds, and of an sd. They "
    "include Monte Carlo error. ESS measures precision, not accuracy. Times leave out compiling."
)


class MethodComparison(html.WritablePage):
    """`table`, `estimates`, `figures`, each method's `trees`, and `report(path)`."""

    def __init__(self, problem: Problem, contest: Contest, shown: list[str]) -> None:
        self._problem, self._contest, self._shown = problem, contest, shown
        self.table: pd.DataFrame = contest.table()
        self.refused: dict[str, str] = contest.refused
        self.trees: dict[str, xr.DataTree] = {k: e.tree for k, e in contest.entries.items()}

    @property
    def estimates(self) -> pd.DataFrame:
        """Each method's summary of the parameters, indexed by method and name."""
        tables = {label: entry.estimates for label, entry in self._contest.entries.items()}
        return pd.concat(tables, names=["method"]).loc[:, :"mcse_mean"]

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """Each method's gravest finding."""
        found = {label: e.diagnosis.headline for label, e in self._contest.entries.items()}
        return found | {k: Finding("run", Verdict.FAIL, why) for k, why in self.refused.items()}

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """By name: `posterior NAME`, `error`, `speed`, `autocorrelation`, `trace M`, `path M`."""
        from stanflow.report.figures import methods as draw

        contest, first = self._contest, self._shown[0]
        ran = self.table.loc[list(contest.entries)]
        figures = {f"posterior {name}": draw.posteriors(contest, name) for name in self._shown}
        figures["error"] = draw.bars(
            ran["mean_error"].to_dict(),
            "Largest error of a mean",
            "posterior sds",
            APPROXIMATION_MEAN_SHIFT,
        )
        figures["speed"] = draw.bars(ran["ess_per_second"].to_dict(), "Speed", "ESS per second")
        chains = {label: e for label, e in contest.entries.items() if is_chain(e.tree)}
        if not chains:
            return figures
        figures["autocorrelation"] = draw.autocorrelations(contest, list(chains), first)
        figures |= {f"trace {label}": draw.trace(label, e, first) for label, e in chains.items()}
        pair, joint = self._shown[:2], None
        best = contest.reference or contest.entries[ran["mean_error"].fillna(math.inf).idxmin()]
        if len(pair) == 2:
            joint = joint_density(*map(best.draws, pair))
        for label, entry in chains.items():
            figures[f"path {label}"] = draw.path(label, entry, contest, pair, joint)
        return figures

    @cached_property
    def html(self) -> str:
        from stanflow.report.figures.drawing.style import Picture

        def pictures(*kinds: str) -> list[Block]:
            named = self.figures.items()
            return [Picture(figure).image for name, figure in named if name.split()[0] in kinds]

        said = [
            replace(found, message=f"{label}: {found.message}")
            for label, found in self.findings.items()
        ]
        sections: list[Block] = [
            *self._doubts(),
            Table(_HEADER, self._rows(), _CAPTION),
            Section("Posteriors", pictures("posterior")),
            Section("Error and speed", pictures("error", "speed")),
            Section("What each method says of itself", said),
        ]
        if paths := pictures("path"):
            words = (
                "The first chain, from the red point. Contours hold 50, 80 and 95% of the mass."
                if len(self._shown) > 1
                else "The first chain, from the red point upwards, over the posterior density."
            )
            sections.append(Section("First steps", [words, *paths]))
            sections.append(Section("Mixing", pictures("autocorrelation", "trace")))
        return html.render(
            f"Methods compared: {self._problem.name}".removesuffix(": <code>"),
            sections,
            subtitle=self._against,
        )

    @property
    def _against(self) -> str:
        reference = "a long run of NUTS" if self._contest.reference else "the exact posterior"
        return f"Errors are measured against {reference}."

    def _doubts(self) -> list[Finding]:
        reference = self._contest.reference
        if reference is None or reference.diagnosis.ok:
            return []
        message = "The errors cannot be trusted, as the reference failed its own checks."
        return [
            Finding("reference", Verdict.WARNING, message, reference.diagnosis.headline.message)
        ]

    def _rows(self) -> list[list[str]]:
        formats: tuple[Any, ...] = ("{:.2f}".format, share, "{:,.0f}".format, "{:.2f}".format)
        formats += (lambda speed: number(round(speed)), share)
        return [
            [
                printable(label),
                "did not run" if label in self.refused else str(self.findings[label].verdict),
                *(f(x) if math.isfinite(x) else "-" for f, x in zip(formats, row, strict=True)),
            ]
            for label, _, *row in self.table.itertuples()
        ]

    def __repr__(self) -> str:
        table = pd.DataFrame(self._rows(), columns=_HEADER).set_index("method").rename_axis(None)
        remarks = [
            printable(f"{label}: {found.message} {found.advice}".rstrip())
            for label, found in self.findings.items()
            if found.verdict != Verdict.PASS
        ]
        doubts = [printable(finding) for finding in self._doubts()]
        return "\n".join([self._against, *doubts, "", table.to_string(), "", *remarks]).rstrip()
