"""A power analysis as numbers, as text and as a page."""

import math
from collections import Counter
from dataclasses import dataclass

import pandas as pd
from scipy.stats import binomtest

from stanflow.findings import Finding, Verdict
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Block, Section, Table
from stanflow.report.terminal import paragraphs, plain
from stanflow.simulation.power import Power
from stanflow.simulation.verdict import MOST_FAILED, failures
from stanflow.wording import listed, number, plural, share

_MOST_SHOWN = 20
_MOST_LISTED = 200
_EXPLAINED = (
    "The bias is the posterior mean's average error, with its Monte Carlo error (MCSE), and RMSE "
    "is its typical error. The last two columns say how often the interval held the truth, and how "
    "wide it was on average."
)


@dataclass(frozen=True, repr=False)
class PowerResult(html.WritablePage):
    """What `Model.power` returns."""

    power: Power

    @property
    def rate(self) -> float:
        """The share of the fits that gave draws in which the decision held."""
        return sum(self.power.decisions.values()) / len(self.power.decisions)

    @property
    def mcse(self) -> float:
        """The binomial standard error of `rate`."""
        return math.sqrt(self.rate * (1 - self.rate) / len(self.power.decisions))

    @property
    def table(self) -> pd.DataFrame:
        """By parameter: the posterior mean's bias and RMSE; the intervals' coverage and width."""
        return self.power.table.copy()

    @property
    def simulations(self) -> pd.DataFrame:
        """By simulation: the `decision`, if there were draws, and the `fault`, if there was one."""
        results, decisions = self.power.results, self.power.decisions
        columns = {
            "decision": pd.array([decisions.get(k) for k in range(len(results))], "boolean"),
            "fault": [result.failure for result in results],
        }
        return pd.DataFrame(columns, pd.RangeIndex(1, len(results) + 1, name="simulation"))

    @property
    def failed(self) -> int:
        """How many simulations gave no draws, or draws that failed a check."""
        return sum(bool(result.failure) for result in self.power.results)

    @property
    def bounds(self) -> tuple[float, float]:
        """The rate over all simulations, if the decision held in none or in all that `failed`."""
        results = self.power.results
        held = sum(holds and not results[k].failure for k, holds in self.power.decisions.items())
        return held / len(results), (held + self.failed) / len(results)

    @property
    def ok(self) -> bool:
        """Whether at most a tenth of the simulations `failed`."""
        return self.failed <= MOST_FAILED * len(self.power.results)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What casts doubt on the rate."""
        results, decisions = self.power.results, self.power.decisions
        if not self.failed:
            return self.power.findings
        low, high = map(share, self.bounds)
        parts = [f"The rate could lie from {low} to {high}, as some simulations failed."]
        if checks := Counter(results[k].failure for k in decisions if results[k].failure):
            which = listed([f"{check} in {count:,}" for check, count in checks.most_common()])
            parts.append(f"It counts {plural(checks.total(), 'fit')} that failed a check: {which}.")
        parts.append(
            failures([r for k, r in enumerate(results) if k not in decisions], len(results))
        )
        advice = "" if self.ok else "Fit one simulated data set, and read its report."
        verdict = Verdict.WARNING if self.ok else Verdict.FAIL
        numbers = {"failed": self.failed, "simulations": len(results)}
        finding = Finding("failed fits", verdict, " ".join(parts).strip(), advice, numbers=numbers)
        return finding, *self.power.findings

    @property
    def html(self) -> str:
        """One page that needs no other file and no network."""
        table = self._shown(_MOST_LISTED)
        blocks: list[Block] = [
            Section("Result", [self._sentence, *self.findings]),
            Section("How well the parameters are recovered", [table, *self._more(table)]),
        ]
        subtitle = f"{plural(len(self.power.results), 'data set')}, simulated and then fitted."
        return html.render("Power analysis", blocks, subtitle=subtitle)

    @property
    def _sentence(self) -> str:
        power, fits = self.power, len(self.power.decisions)
        held = sum(power.decisions.values())
        low, high = map(share, binomtest(held, fits).proportion_ci())
        resumed = f" ({power.resumed:,} before an interruption)" * bool(power.resumed)
        return (
            f"The decision held in {held:,} of {plural(fits, 'fit')} by {power.method}{resumed}: "
            f"{share(self.rate)} (95% interval {low} to {high})."
        )

    def _shown(self, most: int) -> Table:
        rows = [
            [
                name,
                "drawn" if math.isnan(row.truth) else number(row.truth),
                *(number(value, row.bias_mcse) for value in (row.bias, row.bias_mcse, row.rmse)),
                share(row.coverage),
                number(row.width),
            ]
            for name, row in self.power.table.head(most).iterrows()
        ]
        interval = f"in {100 * self.power.ci_prob:g}% interval"
        header = ["parameter", "truth", "bias", "MCSE", "RMSE", interval, "width"]
        return Table(header, rows, _EXPLAINED)

    def _more(self, shown: Table) -> list[str]:
        hidden = len(self.power.table) - len(shown.rows)
        return [f"and {hidden:,} more in the table"] if hidden else []

    def __repr__(self) -> str:
        lines = paragraphs([self._sentence, *self.findings])
        table = self._shown(_MOST_SHOWN)
        return "\n".join([*lines, "", plain(table), *self._more(table)])
