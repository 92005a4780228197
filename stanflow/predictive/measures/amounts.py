"""The measures of counts, fractions, binomial successes and binary outcomes."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import logit

from stanflow.arrays import Array
from stanflow.predictive.measures.base import Average, Measures
from stanflow.predictive.statistics import BASIC_STATISTICS, Statistic
from stanflow.quantities.kinds import OutcomeLaw
from stanflow.wording import share


class Counts(Measures):
    """Integers, whose spread under the priors is judged on the log scale."""

    posterior_tested: tuple[str, ...] = ("mean", "sd", "zeros", "min", "max")
    whole = True
    advice: ClassVar = Measures.advice | {
        "bounded": "If the data were selected so, truncate the distribution",
        "more spread": "Try a wider prior on the dispersion, or more predictors",
        "less spread": "Try a distribution with less spread, such as `binomial`",
        "spread by": "Let the dispersion depend on {}",
        "serial": "Add a latent trend, or the previous count as a predictor,",
    }

    def link(self, y: Array) -> Array:
        return np.log(np.maximum(y, 0) + 0.5) if self.data.min() >= 0 else y

    def width(self, low: float, high: float) -> float:
        return max(high - low, np.log(3))  # at least the step from a count of 0 to one of 1


class Fractions(Measures):
    """Values between 0 and 1."""

    link_name = "logit"
    advice: ClassVar = Measures.advice | {
        "more spread": "Try a prior that allows a lower precision, or more predictors",
        "less spread": "Try a prior that allows a higher precision",
        "extreme": "Check the rows nearest to 0 and 1; if they are right, let the precision vary",
        "skew": "Try a normal distribution for the logit of the outcome, or a mixture",
        "spread by": "Let the precision depend on {}",
        "serial": "Add a latent trend, or the previous value as a predictor,",
    }

    def link(self, y: Array) -> Array:
        return np.asarray(logit(np.clip(y, np.finfo(float).epsneg, 1 - np.finfo(float).epsneg)))


class Successes(Counts):
    """Binomial counts. If the trials differ between rows, each row is measured as a proportion."""

    has_probabilities = True
    resemblance = "rate, spread and extremes"
    prior_plotted: tuple[str, ...] = ("mean",)
    advice: ClassVar = Counts.advice | {
        "less spread": "Check the numbers of trials, and look for rows that repeat others",
        "extreme": "Check the extreme rows; if they are right, try `beta_binomial` or a mixture",
    }

    def __init__(self, law: OutcomeLaw, data: Array, trials: Array | float = 1.0) -> None:
        super().__init__(law, data, trials)
        self.whole = not np.ptp(trials)
        self.unit = "value" if self.whole else "proportion"

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        total = max(np.broadcast_to(self.trials, self.data.shape).sum(), 1)
        statistics = dict(BASIC_STATISTICS)
        if not self.whole:
            statistics["sd"] = self._of_proportions("sd", "sd of the proportions")
            statistics["min"] = self._of_proportions("min", "lowest proportion")
            statistics["max"] = self._of_proportions("max", "highest proportion")
        if len(self.data) > 1:
            statistics["mean"] = Statistic("rate", lambda y: y.sum(axis=1) / total, share)
        return statistics

    def _of_proportions(self, name: str, noun: str) -> Statistic:
        return Statistic(noun, lambda y: BASIC_STATISTICS[name].of(self.plain(y)))

    @property
    def named_statistics(self) -> dict[str, Statistic]:
        total = np.broadcast_to(self.trials, self.data.shape).sum()
        return BASIC_STATISTICS | {"rate": Statistic("rate", lambda y: y.sum(axis=1) / total)}

    def plain(self, y: Array) -> Array:
        return y if self.whole else y / np.maximum(self.trials, 1)

    def link(self, y: Array) -> Array:
        return y

    def by_part(self, y: Array, average: Average) -> tuple[Array, Array | None]:
        successes, sds = super().by_part(y, average)
        trials = average(np.broadcast_to(self.trials, self.data.shape)[None])
        return successes / np.where(trials > 0, trials, 1), sds

    def steps(self, before: Array, after: Array) -> list[Array]:
        ways = (self.data, self.plain(self.data), self.trials - self.data)
        return [values[after] - values[before] for values in ways]

    def prediction(self, expected: Array) -> Array:
        return np.asarray(expected / np.maximum(self.trials, 1))


class Binary(Successes):
    """Outcomes of 0 or 1, which have only a rate to check."""

    posterior_tested = prior_tested = ("mean",)
    has_distances = has_spread = False
    resemblance = "its rate"
    advice: ClassVar = Measures.advice | {
        "serial": "Add a latent trend, or the previous outcome as a predictor,"
    }

    def binned_by_prediction(self, predictors: int) -> bool:
        return True
