"""The methods of a `Fit` that answer a question in the table's own columns and labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from stanflow.fit.certified import Certified
from stanflow.problem import DEFAULT_SEED
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    from stanflow.binding import ReadOptions
    from stanflow.estimands.questions import Question
    from stanflow.quantities.prediction.new_levels import NewLevels
    from stanflow.report.answer import Estimate


class Answers(Certified):
    """Each method gives an `Estimate`, which has `.draws`, `.table`, `.plot()` and `.notes`."""

    def average(
        self,
        *,
        at: Mapping[str, Any] | None = None,
        over: Any = None,
        by: str | Sequence[str] | None = None,
        weights: Any = None,
        outcome: str | None = None,
        ci_prob: float = 0.95,
        new_levels: NewLevels = False,
        seed: int = DEFAULT_SEED,
        **reading: Any,
    ) -> Estimate:
        """Average the expected outcome over rows. With `weights`, this poststratifies.

        Parameters
        ----------
        at
            Values to which columns are set in every row. A list gives an estimate for each.
        over
            A table, a mapping or a file with the rows. The default is the fitted table.
        by
            One or more columns. Each of their labels gets its own average.
        weights
            A column of the rows, or a number for each row.
        outcome
            The outcome to describe, if the program has several.
        ci_prob
            The probability inside the equal-tailed intervals.
        new_levels
            Whether to draw the effects of unseen groups from the fitted population. "typical" puts
            them at its centre.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.
        **reading
            How to read `over`, as for `Model`.

        Returns
        -------
        Estimate
            A categorical outcome has the probability of each label. Successes of trials also have
            a `.proportion`.

        Examples
        --------
        >>> round(float(fit.average(at={"temp_feel": 75}).draws.mean()), -3)
        4000.0
        """
        from stanflow.report.answer import Estimate

        options = {"at": at, "over": over, "by": by, "weights": weights, "outcome": outcome}
        question = self._question(**options, new_levels=new_levels, seed=seed, **reading)
        return Estimate(question.average(), ci_prob)

    def effect(
        self, column: str, *, values: Any = None, ci_prob: float = 0.95, **options: Any
    ) -> Estimate:
        """Follow the average along one column, with the others as they are in the rows.

        Parameters
        ----------
        column
            The column to vary.
        values
            Its values. By default they are its labels, or 50 values over its fitted range.
        ci_prob, **options
            As for `average`: `at`, `over`, `by`, `weights`, `outcome` and the rest.

        Returns
        -------
        Estimate
            Its `.plot()` shows the curve with its band, and the data on the same scale.

        Examples
        --------
        >>> list(fit.effect("temp_feel", values=[60, 75]).table.index)
        [60, 75]
        """
        from stanflow.report.answer import Estimate

        return Estimate(self._question(**options).effect(column, values), ci_prob)

    def contrast(
        self,
        pairs: Mapping[str, Any],
        *,
        ratio: bool = False,
        ci_prob: float = 0.95,
        **options: Any,
    ) -> Estimate:
        """Compare the averages at two values of a column, draw by draw.

        Parameters
        ----------
        pairs
            `{column: (a, b)}`. Several columns change together.
        ratio
            Whether to give the average at `b` over that at `a`, in place of the difference.
        ci_prob, **options
            As for `average`: `at`, `over`, `by`, `weights`, `outcome` and the rest.

        Returns
        -------
        Estimate
            It is a causal effect only if the design and the model make it one.

        Examples
        --------
        >>> round(float(fit.contrast({"temp_feel": (60, 70)}).draws.mean()), -2)
        800.0
        """
        from stanflow.report.answer import Estimate

        return Estimate(self._question(**options).contrast(pairs, ratio=ratio), ci_prob)

    def survival(
        self,
        new: Any,
        times: Any,
        *,
        outcome: str | None = None,
        ci_prob: float = 0.95,
        new_levels: NewLevels = False,
        seed: int = DEFAULT_SEED,
        **reading: Any,
    ) -> Estimate:
        """Give the chance that the outcome exceeds each time, at new rows.

        Parameters
        ----------
        new
            A table, a mapping or a file with the columns that the outcome's distribution reads.
        times
            Values on the outcome's own scale, or labels of an ordinal outcome.
        outcome, ci_prob, new_levels, seed, **reading
            As for `average`.

        Returns
        -------
        Estimate
            One curve for each row. An outcome that a flag censors is taken without its censoring.

        Examples
        --------
        >>> fit.survival({"temp_feel": [60, 75]}, [2000, 4000, 6000]).draws.shape
        (4, 1000, 2, 3)
        """
        from stanflow.estimands.survival import survival
        from stanflow.report.answer import Estimate

        curves = survival(
            self._certified(Result.REPLICATES),
            self.tree["posterior"].to_dataset(),
            new,
            times,
            outcome=outcome,
            new_levels=new_levels,
            seed=seed,
            reading=cast("ReadOptions", reading),
        )
        return Estimate(curves, ci_prob)

    def r2(self, *, outcome: str | None = None, ci_prob: float = 0.95) -> Estimate:
        """Give Bayesian R²: the variance of the expected values, over that plus the residuals'.

        Parameters
        ----------
        outcome, ci_prob
            As for `average`.

        Returns
        -------
        Estimate
            It describes the fitted rows, so it rises with every predictor that is added.

        Examples
        --------
        >>> round(float(fit.r2().draws.mean()), 1)
        0.3
        """
        from stanflow.estimands.r2 import r2
        from stanflow.report.answer import Estimate

        posterior = self.tree["posterior"].to_dataset()
        return Estimate(r2(self._certified(Result.EXPECTED), posterior, outcome), ci_prob)

    def _question(self, **options: Any) -> Question:
        from stanflow.estimands.questions import Question

        posterior = self.tree["posterior"].to_dataset()
        return Question.of(self._certified(Result.EXPECTED), posterior, options)
