"""The answer to a question, as draws, a table, a figure and text."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from stanflow.report.text import printable
from stanflow.samplers.settings import check_value
from stanflow.wording import number

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from stanflow.estimands.estimand import Estimand

_ROWS_PRINTED = 60


class Estimate:
    """The posterior of an average, an effect, a contrast, a survival curve or R².

    Attributes
    ----------
    notes
        Sentences on what to bear in mind, such as a value far outside the fitted range.
    error
        The root mean square error of a draw. It is 0 unless a note names an approximation.
    """

    def __init__(self, estimand: Estimand, ci_prob: float) -> None:
        check_value("ci_prob", ci_prob)
        self._estimand, self.ci_prob = estimand, ci_prob
        self.notes, self.error = estimand.notes, estimand.error

    @cached_property
    def draws(self) -> xr.DataArray:
        """The draws, with `chain` and `draw` first, and the table's labels along the other axes."""
        return self._estimand.draws()

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `mean`, the `sd`, and the `lower` and `upper` ends of the equal-tailed interval."""
        return self._estimand.table(self.ci_prob)

    @cached_property
    def proportion(self) -> Estimate | None:
        """For successes of trials, the same estimate of their proportion. Otherwise None."""
        proportion = self._estimand.proportion
        return Estimate(proportion, self.ci_prob) if proportion else None

    def plot(self, ax: Axes | None = None, *, label: str = "") -> Figure:
        """Draw the estimate. Successes of trials are drawn as a proportion.

        Parameters
        ----------
        ax
            The axes to draw on. By default there is a new figure, with facets for many groups.
        label
            The name of a curve in the legend, for several models on the same axes.

        Returns
        -------
        matplotlib.figure.Figure
            A curve has its band, and an effect has the fitted data on the same scale.
        """
        from stanflow.report.figures.curves import plot

        shown = self.proportion or self
        return plot(shown._estimand, shown.table, ax, label)

    def __repr__(self) -> str:
        parts = [each._describe() for each in (self, self.proportion) if each]
        notes = dict.fromkeys(
            note for each in (self, self.proportion) if each for note in each.notes
        )
        return "\n\n".join([*parts, *(f"Note: {printable(note)}" for note in notes)])

    def _describe(self) -> str:
        table = self.table.rename(
            index=lambda x: f"{x:.6g}" if isinstance(x, float) else printable(x)
        )
        last_digit = table["sd"].where(table["sd"] > 0).median() / 10
        text = table.to_string(max_rows=_ROWS_PRINTED, float_format=lambda x: number(x, last_digit))
        return f"{printable(self._estimand.title)} ({100 * self.ci_prob:g}% intervals):\n{text}"
