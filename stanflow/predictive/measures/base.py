"""What every kind of outcome offers the checks, as a continuous one does.

Methods take `y` as `(data sets, observations)`; a composition has its parts on a third axis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive import histogram
from stanflow.predictive.replicates.streaming import STATISTICS, Comparison
from stanflow.quantities.kinds import Circle, Law
from stanflow.wording import number, share

type Average = Callable[[Array], Array]

_POSITIVE = {"lognormal", "gamma", "inv_gamma", "exponential", "weibull", "pareto", "frechet"}
_OVERDISPERSED = {
    "poisson_log": "neg_binomial_2_log",
    "poisson": "neg_binomial_2",
    "binomial": "beta_binomial",
    "binomial_logit": "beta_binomial",
    "multinomial": "dirichlet_multinomial",
    "multinomial_logit": "dirichlet_multinomial",
}
_POINTING = 0.3


@dataclass(frozen=True)
class Statistic:
    """`of` gives one number a data set. `circle` is that of a statistic that is an angle."""

    noun: str
    of: Callable[[Array], Array]
    show: Callable[[float], str] = number
    circle: Circle | None = None

    def words(self, title: str) -> str:
        """The statistic of an outcome: "sd of height", or "share of bus in mode"."""
        return f"{self.noun} {'in' if self.noun.startswith('share') else 'of'} {title}"

    def compare(self, observed: float, replicated: Array) -> Comparison:
        """Angles are cut opposite to where the replicates point, and written near the data's.

        Replicates that point nowhere have no far side for the data to lie on.
        """
        if self.circle:
            resultant = self.circle.resultant(replicated)
            centre = self.circle.direction(resultant) if abs(resultant) > _POINTING else observed
            offset = self.circle.turn(np.asarray(observed - centre))
            replicated = observed - offset + self.circle.turn(replicated - centre)
        return Comparison(observed, replicated)


_NOUNS = {"min": "minimum", "max": "maximum", "zeros": "share of zeros"}
PLAIN = {
    name: Statistic(_NOUNS.get(name, name), function, share if name == "zeros" else number)
    for name, function in STATISTICS.items()
}


class Measures:
    """A continuous outcome; the other kinds say where they differ from it.

    `data` are the modelled values, and `trials` theirs if they are successes.
    """

    checked: tuple[str, ...] = ("mean", "sd", "skew", "min", "max")
    """The statistics that the posterior check tests."""
    foreseen: tuple[str, ...] = ("mean", "sd")
    """Those that the prior check tests."""
    pictured: tuple[str, ...] = ("mean", "max")
    """Those that the prior check draws."""
    on_a_line = True
    """Whether values have distances, and so intervals, extremes and errors."""
    has_order = True
    """Whether a value has a place in its predictive distribution."""
    has_spread = True
    has_chances = False
    """Whether the expected value, over `trials`, is a probability."""
    whole = False
    unit = "value"
    link_name = "log"
    resemblance = "centre, spread and extremes"
    advice: ClassVar[dict[str, str]] = {
        "mean": "Look for a prior that is too tight, or a missing intercept in the model",
        "more spread": "Try heavier tails, a wider prior on the scale, or more predictors",
        "less spread": "Look for a tight prior on the scale, or try a distribution with lighter "
        "tails",
        "extreme": "Check the extreme rows; if they are right, try heavier tails",
        "bounded": "If such values cannot occur, use a bounded or truncated distribution",
        "skew": "Model the logarithm, or try `lognormal`, `gamma` or `skew_normal`",
        "shape": "Look for a missing group, or try another distribution",
        "spread by": "Let the scale depend on {}",
        "serial": "Give the errors an autoregression, or add a latent trend,",
    }

    def __init__(self, law: Law, data: Array, trials: Array | float = 1.0) -> None:
        self.law, self.data, self.trials = law, data, trials

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Results pass between processes, and the statistics' closures cannot."""
        return type(self), (self.law, self.data, self.trials)

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        return PLAIN

    @property
    def offered(self) -> dict[str, Statistic]:
        """The statistics that `fit.check` knows by name."""
        return PLAIN

    def worded(self, name: str) -> Statistic:
        """A statistic as findings put it: the mean of one observation is its value."""
        statistic = self.statistics[name]
        single = self.data.size == 1 and name == "mean"
        return replace(statistic, noun="value", show=self.name) if single else statistic

    def advise(self, fault: str) -> str:
        normal = any(family.startswith("normal") for family in self.law.outcome.families)
        if fault == "extreme" and normal:
            return f"{self.advice[fault]}, such as `student_t`,"
        if fault == "skew" and self.advice is Measures.advice and self.data.min() <= 0:
            return "Try `skew_normal`"
        return self.advice[fault]

    @property
    def wider(self) -> str | None:
        """The family to try for overdispersion, if this one has no scale of its own."""
        return _OVERDISPERSED.get(next(iter(self.law.outcome.families), ""))

    def name(self, value: float) -> str:
        """One value, as the table has it."""
        return number(value)

    def plain(self, y: Array) -> Array:
        """The values as they are plotted, and as their extremes are judged."""
        return y

    def link(self, y: Array) -> Array:
        """The scale on which a prior's width is judged."""
        if self.law.outcome.families and set(self.law.outcome.families) <= _POSITIVE:
            return np.log(np.maximum(y, np.finfo(float).tiny))
        return y

    def width(self, low: float, high: float) -> float:
        """That of the data's central interval, on the link scale."""
        return high - low

    def edges(self, replicates: Array) -> Array:
        return histogram.edges(self.plain(self.data), self.plain(replicates), whole=self.whole)

    def frequencies(self, y: Array, edges: Array) -> Array:
        return histogram.frequencies(self.plain(y), edges)

    def bin_labels(self, edges: Array) -> list[str]:
        return histogram.labels(edges, whole=self.whole)

    @property
    def aspects(self) -> list[Statistic]:
        """What `features` average to, within a part of the data."""
        return [self.statistics["mean"]]

    def features(self, y: Array) -> Iterator[Array]:
        """Numbers whose means describe the outcome."""
        yield y

    def by_part(self, y: Array, average: Average) -> tuple[Array, Array | None]:
        """The aspects and the sd in each part, both `(data sets, aspects, parts)`."""
        means = np.stack([average(feature) for feature in self.features(y)], axis=1)
        return means, self._sds(y, average) if self.has_spread else None

    def _sds(self, y: Array, average: Average) -> Array:
        centred = self.plain(y) - self.plain(self.data).mean()
        variances = average(centred**2) - average(centred) ** 2
        return np.asarray(np.sqrt(np.maximum(variances, 0))[:, None])

    def residuals(self, y: Array, means: Array, sds: Array) -> Iterator[Array]:
        """Standardised, from each feature's predictive means and sds."""
        for feature, mean, sd in zip(self.features(y), means, sds, strict=True):
            yield (feature - mean) / sd

    def steps(self, before: Array, after: Array) -> list[Array]:
        """How the data move between pairs of rows, in each way that they may have been sorted."""
        return [self.data[after] - self.data[before]]

    def binned_by_prediction(self, predictors: int) -> bool:
        """Whether the prediction shows what the predictors, one at a time, do not."""
        return predictors > 1 and self.has_order

    def prediction(self, expected: Array) -> Array:
        """One number a row to bin the rows by, from their expected values."""
        return expected
