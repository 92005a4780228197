"""The result of a calibration: its ranks, and the findings drawn from them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stanflow.dialect import setting
from stanflow.findings import CALIBRATION_FALSE_ALARMS, Finding, Verdict, worst
from stanflow.simulation.rank_bands import RANKED_DRAWS, Band, cumulative, simultaneous_band
from stanflow.simulation.trial import TrialResult
from stanflow.wording import listed, plural, share

LOG_LIKELIHOOD = "log-likelihood"
FEWEST_FITS = 20
MOST_FAILED = 0.1
NARROW_DEPARTURE = 1.2  # a departure from the band up to this size can arise by chance


@dataclass(frozen=True)
class Calibration:
    """The result of each simulation, with the names of the quantities that were ranked."""

    quantities: tuple[str, ...]
    results: tuple[TrialResult, ...]
    method: str
    seed: int
    simulated_from: str | None = None
    resumed: int = 0

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row for each fit that did not fail, by its number; a column for each quantity."""
        rows = {k: r.ranks for k, r in enumerate(self.results, 1) if r.ranks is not None}
        index = pd.Index(list(rows), name="simulation")
        return pd.DataFrame(list(rows.values()), index, list(self.quantities), dtype=int)

    @property
    def failed(self) -> int:
        return len(self.results) - len(self.ranks)

    @cached_property
    def band(self) -> Band:
        """The band for each quantity's rank ECDF, with a Bonferroni correction for their number."""
        return simultaneous_band(len(self.ranks), CALIBRATION_FALSE_ALARMS / len(self.quantities))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each quantity. `departure` is in half-widths of the band: above 1 fails."""
        ranks = self.ranks.to_numpy()
        positions = (self.ranks + 0.5) / (RANKED_DRAWS + 1)
        departure = self.band.excess(cumulative(ranks)) if len(ranks) else np.nan
        table = pd.DataFrame(
            {
                "departure": departure,
                "mean_position": positions.mean(),
                "coverage_50": (abs(positions - 0.5) < 0.25).mean(),
                "coverage_90": (abs(positions - 0.5) < 0.45).mean(),
            }
        )
        patterns = [_pattern(positions[name]) for name in self.quantities]
        table["pattern"] = np.where(table.departure > 1, patterns, "")
        return table.rename_axis("quantity")

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings, the most severe first."""
        findings = [self._uniformity(), *_failures(self.results), *_divergences(self.results)]
        if LOG_LIKELIHOOD not in self.quantities:
            message = (
                "The log-likelihood was not ranked, so a fit that ignores the data may pass. Nor "
                "were the parameters that the simulating model lacks."
            )
            advice = "Give the simulating model every parameter of the fitted one, by name."
            findings.append(Finding("calibration", Verdict.NOTE, message, advice))
        alarms = sorted(findings, key=lambda f: -max(f.verdict.severity, Verdict.NOTE.severity))
        return tuple(alarms)

    @property
    def ok(self) -> bool:
        return worst(self.findings) in (Verdict.PASS, Verdict.NOTE)

    def _uniformity(self) -> Finding:
        fits, total = len(self.ranks), len(self.quantities)
        outside = self.table.query("departure > 1").sort_values("departure", ascending=False)
        numbers = {"fits": fits, "quantities": total, "outside": len(outside)}
        if len(outside):
            blamed = listed([f"`{name}` ({row.pattern})" for name, row in outside.iterrows()], 3)
            message = f"Over {plural(fits, 'fit')}, the ranks leave the band for {blamed}."
            advice = (
                "If this model passes on its own simulations, the two programs differ: look for "
                "a missing Jacobian, or another prior or likelihood."
                if self.simulated_from
                else "Do not rely on this method for this model: try NUTS with a higher "
                f"{setting('adapt_delta')}, or reparameterise."
            )
            if outside.departure.max() < NARROW_DEPARTURE:
                advice = (
                    "They leave it narrowly, as they do by chance in up to "
                    f"{share(CALIBRATION_FALSE_ALARMS)} of runs of a right method. Run again with "
                    f"another seed and more simulations. If that fails too: {advice}"
                )
            return Finding("calibration", Verdict.FAIL, message, advice, numbers=numbers)
        if fits < FEWEST_FITS:
            message = f"With {plural(fits, 'usable fit')}, too little could be seen."
            advice = f"At least {FEWEST_FITS} are needed, and 200 find most faults."
            return Finding("calibration", Verdict.NOT_CHECKED, message, advice, numbers=numbers)
        named = listed([f"`{name}`" for name in self.quantities])
        which = f"all {total:,} quantities" if total > 3 else named
        message = f"Over {fits:,} fits, the ranks of {which} stay inside the band."
        return Finding("calibration", Verdict.PASS, message, numbers=numbers)


def _pattern(positions: pd.Series) -> str:
    """Describe how ranks depart from uniform, by their mean or by their spread about it."""
    shift = (positions.mean() - 0.5) * math.sqrt(12)
    spread = (positions.var(ddof=0) - 1 / 12) * math.sqrt(180)
    if abs(shift) >= min(abs(spread), 1):
        return "draws too low" if shift > 0 else "draws too high"
    return "draws too narrow" if spread > 0 else "draws too wide"


def failures(lost: Sequence[TrialResult], simulations: int) -> str:
    """Why some simulations were left out; empty if none was."""
    if not lost:
        return ""
    reasons = Counter(result.failure for result in lost)
    how = listed([f"{count:,} {reason}" for reason, count in reasons.most_common()])
    message = f"{len(lost):,} of {simulations:,} simulations failed and were left out: {how}."
    error = next((result.error for result in lost if result.error), "")
    return f"{message} The first error:\n{error}" if error else message


def _failures(results: Sequence[TrialResult]) -> list[Finding]:
    lost = [result for result in results if result.ranks is None]
    if not (failed := len(lost)):
        return []
    message = failures(lost, len(results))
    numbers = {"failed": failed, "simulations": len(results)}
    if failed <= MOST_FAILED * len(results):
        return [Finding("failed fits", Verdict.NOTE, message, numbers=numbers)]
    advice = (
        f"With over {share(MOST_FAILED)} missing, the rest cannot vouch for the computation. "
        f"Tighten priors that allow absurd data, or raise {setting('draws')}."
    )
    return [Finding("failed fits", Verdict.FAIL, message, advice, numbers=numbers)]


def _divergences(results: Sequence[TrialResult]) -> list[Finding]:
    diverged = sum(result.divergences > 0 for result in results)
    if not diverged:
        return []
    message = f"{plural(diverged, 'fit')} had divergences; their ranks are included."
    advice = "Check the computation of the fit to the real data."
    return [Finding("divergences", Verdict.NOTE, message, advice, numbers={"fits": diverged})]
