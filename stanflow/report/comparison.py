"""A comparison of models: in the terminal, as JSON and as a page.

To link the page to each fit's report, call `comparison.linked({name: address}).html`. An address is
a URL, best relative to where the page will lie, such as "../my%20model/report.html": pass a path
through `urllib.parse.quote`. A model that is left out gets no link.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stanflow.comparison.ranking import Fits, Ranking
from stanflow.errors import StanflowError
from stanflow.findings import Finding, Verdict, worst
from stanflow.report.differences import differences
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Code, Diff, Link, Section, Table
from stanflow.report.text import json_values, printable
from stanflow.wording import quoted

if TYPE_CHECKING:
    import pandas as pd

_HEADER = ("model", "elpd", "SE", "difference", "SE of difference", "p", "weight")
_EXPLAINED = (
    "elpd is the log score of left-out data: higher is better. Differences are from the best "
    "model, with paired standard errors. p is the effective number of parameters. The weights give "
    "the best mixture of the predictions (stacking), and are not probabilities of the models."
)
_ABOUT_FIT = (
    "A model can predict better than its rivals and still not fit. Here is the gravest finding on "
    "each, from setting the data against replicates that it simulates."
)


@dataclass(frozen=True, repr=False)
class Comparison(html.WritablePage):
    """Models of the same observations, ranked by how well they predict left-out data."""

    ranking: Ranking
    programs: dict[str, str]
    fits: Fits
    addresses: Mapping[str, str] = field(default_factory=dict)
    _checked: dict[str, Finding] = field(default_factory=dict)  # shared with linked copies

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

    @property
    def adequacy(self) -> dict[str, Finding]:
        """Whether each model fits the data, best first. The checks run when first needed."""
        return {name: self._adequacy(name) for name in self.table.index}

    def _adequacy(self, name: str) -> Finding:
        from stanflow.comparison.adequacy import adequacy

        if name not in self._checked:
            self._checked[name] = adequacy(*self.fits[name])
        return self._checked[name]

    def linked(self, addresses: Mapping[str, str]) -> Comparison:
        """The same comparison, whose page links each named model to the URL of its report."""
        if unknown := [name for name in addresses if name not in self.table.index]:
            raise StanflowError(
                f"no model is called {unknown[0]!r}. The models are {quoted(self.table.index)}."
            )
        return replace(self, addresses=dict(addresses))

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

    @cached_property
    def html(self) -> str:
        from stanflow.report.figures.checks.criticism import comparison_pictures

        notes = [finding for finding in self.findings if finding.verdict is Verdict.NOTE]
        doubts = [finding for finding in self.findings if finding not in notes]
        blocks: list[Block] = [
            Section("Result", [self.sentence, *self._winner(), *doubts, self._ranked(), *notes]),
            self._fitting(),
            Section("What differs", self._differences()),
        ]
        if not self.ranking.unreliable:
            best, second = self.table.index[:2]
            largest = Table(
                (str(self.ranking.largest.index.name), "difference"),
                [(name, f"{gap:+,.2f}") for name, gap in self.ranking.largest.items()],
                f"The largest differences: the score of {best} less that of {second}.",
            )
            images = [picture.image for picture in comparison_pictures(self.ranking)]
            blocks.append(Section("Differences in score", [*images, largest]))
        programs = [
            Section("; ".join(names), [Code(code, range(1, code.count("\n") + 2))])
            for code, names in self._by_program.items()
        ]
        blocks.append(Section("Programs", programs, folded=True))
        subtitle = f"{len(self.table)} models, each scored on {self.ranking.unit} at a time"
        return html.render("Model comparison", blocks, subtitle=subtitle)

    @property
    def _by_program(self) -> dict[str, list[str]]:
        """The names of the models that have each program, best first."""
        names: dict[str, list[str]] = {}
        for name, code in self.programs.items():
            names.setdefault(code, []).append(name)
        return names

    def _ranked(self) -> Table:
        """The table of scores, with each model's link and its verdict on fit."""
        rows = [
            (
                Link(shown, self.addresses[name]) if name in self.addresses else shown,
                self._adequacy(name).verdict,
                *cells,
            )
            for name, (shown, *cells) in zip(self.table.index, self._rows(), strict=True)
        ]
        return Table((_HEADER[0], "fit", *_HEADER[1:]), rows, _EXPLAINED)

    def _winner(self) -> list[Finding]:
        """Whether the best model fits."""
        best = self.table.index[0]
        if self.ranking.unreliable:
            return []
        verdict = self._adequacy(best).verdict
        words = {
            Verdict.PASS: "also passes its checks of fit to the data",
            Verdict.NOTE: "also passes its checks of fit to the data, with a note",
            Verdict.NOT_CHECKED: "may still fit the data badly: that could not be checked",
        }.get(verdict, "still does not fit the data")
        return [Finding("fit", verdict, f"The model with the highest score, {best}, {words}.")]

    def _fitting(self) -> Section:
        models: list[Block] = []
        for name, finding in self.adequacy.items():
            address = self.addresses.get(name)
            link = [Link(f"The report on {name}", address)] if address else []
            models.append(Section(name, [finding, *link]))
        return Section("Whether each model fits", [_ABOUT_FIT, *models])

    def _differences(self) -> list[Block]:
        (first, (best, *_)), *others = self._by_program.items()
        diffs: list[Block] = [
            Section(
                f"From the program of {'; '.join(names)} to that of {best}", [Diff(code, first)]
            )
            for code, names in others
        ]
        tables = differences({name: self.fits[name][0] for name in self.table.index})
        return [*tables, *diffs] if diffs else ["The models have the same program.", *tables]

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
        lines = [printable(line) for line in (self.sentence, *self._winner(), *self.findings)]
        return "\n".join([table.to_string(), "", *lines])


def _cell(value: float, decimals: int) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.{decimals}f}"
