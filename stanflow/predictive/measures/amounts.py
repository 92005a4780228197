"""Counts, fractions, successes and binary outcomes."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import logit

from stanflow.arrays import Array
from stanflow.predictive.measures.base import PLAIN, Average, Measures, Statistic
from stanflow.predictive.replicates.streaming import STATISTICS
from stanflow.quantities.kinds import Law
from stanflow.wording import share


class Counts(Measures):
    checked: tuple[str, ...] = ("mean", "sd", "zeros", "min", "max")
    whole = True
    advice: ClassVar = Measures.advice | {
        "bounded": "If the data were selected so, {}",
        "more spread": "Try a wider prior on the dispersion, or more predictors",
        "less spread": "Try a distribution with less spread, such as `binomial`",
        "spread by": "Let the dispersion depend on {}",
        "serial": "Add a latent trend, or the previous count as a predictor,",
    }

    def link(self, y: Array) -> Array:
        return np.log(np.maximum(y, 0) + 0.5) if self.data.min() >= 0 else y

    def width(self, low: float, high: float) -> float:
        return max(high - low, np.log(3))  # from 0 to 1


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
    """Where the trials differ between rows, each row is measured by its proportion."""

    has_chances = True
    resemblance = "rate, spread and extremes"
    pictured: tuple[str, ...] = ("mean",)
    advice: ClassVar = Counts.advice | {
        "less spread": "Check the numbers of trials, and look for rows that repeat others",
        "extreme": "Check the extreme rows; if they are right, try `beta_binomial` or a mixture",
    }

    def __init__(self, law: Law, data: Array, trials: Array | float = 1.0) -> None:
        super().__init__(law, data, trials)
        self.whole = not np.ptp(trials)
        self.unit = "value" if self.whole else "proportion"

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        total = max(np.broadcast_to(self.trials, self.data.shape).sum(), 1)
        found = dict(PLAIN)
        for name, noun in {"sd": "sd", "min": "lowest", "max": "highest"}.items():
            if not self.whole:
                noun = "sd of the proportions" if name == "sd" else f"{noun} proportion"
                found[name] = Statistic(noun, self._of_proportions(name))
        if len(self.data) > 1:
            found["mean"] = Statistic("rate", lambda y: y.sum(axis=1) / total, share)
        return found

    def _of_proportions(self, name: str) -> Callable[[Array], Array]:
        return lambda y: STATISTICS[name](self.plain(y))

    @property
    def offered(self) -> dict[str, Statistic]:
        total = np.broadcast_to(self.trials, self.data.shape).sum()
        return PLAIN | {"rate": Statistic("rate", lambda y: y.sum(axis=1) / total)}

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
    checked = foreseen = ("mean",)
    on_a_line = has_spread = False
    resemblance = "its rate"
    advice: ClassVar = Measures.advice | {
        "serial": "Add a latent trend, or the previous outcome as a predictor,"
    }

    def binned_by_prediction(self, predictors: int) -> bool:
        return True
