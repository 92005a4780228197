"""A comparison of models: in the terminal, as JSON and as a page."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stanflow.comparison.ranking import Ranking
from stanflow.findings import Finding, Verdict, worst
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Code, Section, Table
from stanflow.report.text import json_values, printable

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

_HEADER = ("model", "elpd", "SE", "difference", "SE of difference", "p", "weight")
_NOT_FITTING = (
    "The best of these models may still fit badly: read its own report before relying on it."
)


@dataclass(frozen=True, repr=False)
class Comparison(html.Page):
    """Models of the same observations, ranked by how well they predict left-out data."""

    ranking: Ranking
    programs: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        """ArviZ's table, unrounded and best first."""
        return self.ranking.table

    @property
    def scores(self) -> dict[str, Any]:
        """Each model's `ELPDData`, on the common scale."""
        return self.ranking.scores

    @property
    def sentence(self) -> str:
        """The result, fit to be quoted."""
        return self.ranking.sentence

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.ranking.findings

    @property
    def ok(self) -> bool:
        """Whether every fit and refit behind the scores passed its checks of computation."""
        return worst(self.findings) is not Verdict.FAIL

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON holds it."""
        numbers = self.table[["rank", "elpd", "se", "elpd_diff", "dse", "p", "weight"]]
        return {
            "ok": self.ok,
            "method": self.ranking.method,
            "sentence": self.sentence,
            "models": json_values(numbers.to_dict(orient="index")),
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML file that opens offline."""
        return html.write(self.html, path)

    @cached_property
    def html(self) -> str:
        from stanflow.report.figures.criticism import comparison_pictures

        best, second = self.table.index[:2]
        explained = (
            "elpd is the log score of left-out data: higher is better. Differences are from the "
            "best model, with paired standard errors. p is the effective number of parameters. "
            "The weights give the best mixture of the predictions (stacking), and are not "
            "probabilities of the models."
        )
        largest = Table(
            (str(self.ranking.largest.index.name), "difference"),
            [(name, f"{gap:+,.2f}") for name, gap in self.ranking.largest.items()],
            f"The score of {best} less that of {second}.",
        )
        programs = [Section(name, [Code(code)]) for name, code in self.programs.items()]
        ranked = not self.ranking.unreliable
        blocks: list[Block] = [
            Section("Result", [self.sentence, *self.findings, *[_NOT_FITTING] * ranked]),
            Table(_HEADER, self._rows(), explained),
        ]
        if ranked:
            blocks += [picture.image for picture in comparison_pictures(self.ranking)]
            blocks.append(Section("Largest differences", [largest]))
        blocks.append(Section("Programs", programs, folded=True))
        subtitle = f"{len(self.table)} models, each scored on {self.ranking.unit} at a time"
        return html.render("Model comparison", blocks, subtitle=subtitle)

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                printable(name),
                *(_cell(row[column], 1) for column in ("elpd", "se", "elpd_diff", "dse")),
                "-" if self.table["p"].isna().all() else _cell(row["p"], 1),
                _cell(abs(row.weight), 2),
            )
            for name, row in self.table.iterrows()
        ]

    def __repr__(self) -> str:
        import pandas as pd

        table = pd.DataFrame(self._rows(), columns=_HEADER).set_index("model").rename_axis(None)
        lines = [printable(line) for line in (self.sentence, *self.findings)]
        return "\n".join([table.to_string(), "", *lines])


def _cell(value: float, decimals: int) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.{decimals}f}"
