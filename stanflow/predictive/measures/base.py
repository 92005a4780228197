"""What the checks need to know about a kind of outcome, written for a continuous one.

Methods take `y` as `(data sets, observations)`; a composition has its parts on a third axis.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from stanflow.arrays import Array
from stanflow.predictive import histogram
from stanflow.predictive.statistics import BASIC_STATISTICS, Statistic
from stanflow.quantities.kinds import OutcomeLaw
from stanflow.wording import number

type Average = Callable[[Array], Array]

_POSITIVE = {"lognormal", "gamma", "inv_gamma", "exponential", "weibull", "pareto", "frechet"}
_SYMMETRIC = {"normal", "normal_id_glm", "student_t", "cauchy", "logistic", "double_exponential"}
_OVERDISPERSED = {
    "poisson_log": "neg_binomial_2_log",
    "poisson": "neg_binomial_2",
    "binomial": "beta_binomial",
    "binomial_logit": "beta_binomial",
    "multinomial": "dirichlet_multinomial",
    "multinomial_logit": "dirichlet_multinomial",
}


class Measures:
    """The statistics, bins and advice for a continuous outcome. Other kinds override parts.

    `data` are the modelled values. If those count successes, `trials` are their numbers of trials.
    """

    posterior_tested: tuple[str, ...] = ("mean", "sd", "skew", "min", "max")
    """The statistics that the posterior check tests."""
    prior_tested: tuple[str, ...] = ("mean", "sd")
    """The statistics that the prior check tests."""
    prior_plotted: tuple[str, ...] = ("mean", "max")
    """The statistics that the prior check plots."""
    has_distances = True
    """Whether values have distances, and so intervals, extremes and errors."""
    has_order = True
    """Whether a value can be ranked within its predictive distribution."""
    has_spread = True
    """Whether the values have an sd worth checking apart from their mean."""
    has_probabilities = False
    """Whether the expected value, over `trials`, is a probability."""
    whole = False
    """Whether the plotted values are integers."""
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
        "skew": "Try a distribution with another skew",
        "shape": "Look for a missing group, or try another distribution",
        "spread by": "Let the scale depend on {}",
        "serial": "Give the errors an autoregression, or add a latent trend,",
    }

    def __init__(self, law: OutcomeLaw, data: Array, trials: Array | float = 1.0) -> None:
        self.law, self.data, self.trials = law, data, trials

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Results pass between processes, and the statistics' closures cannot."""
        return type(self), (self.law, self.data, self.trials)

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        return BASIC_STATISTICS

    @property
    def named_statistics(self) -> dict[str, Statistic]:
        """The statistics that `fit.check` knows by name."""
        return self.statistics

    def worded(self, name: str) -> Statistic:
        """A statistic as findings put it: the mean of one observation is its value."""
        statistic = self.statistics[name]
        single = self.data.size == 1 and name == "mean"
        return replace(statistic, noun="value", show=self.name) if single else statistic

    def advise(self, fault: str, side: int = 0) -> str:
        """The next step for a `fault`, which is a key of `advice`. A skew has a `side`."""
        normal = any(family.startswith("normal") for family in self.law.outcome.families)
        if fault == "extreme" and normal:
            return f"{self.advice[fault]}, such as `student_t`,"
        if fault == "skew" and self.advice is Measures.advice and self.is_symmetric:
            if side > 0 and self.data.min() > 0:
                return "Model the logarithm, or try a distribution that is skewed to the right"
            return f"Try a distribution that is skewed to the {'right' if side > 0 else 'left'}"
        return self.advice[fault]

    @property
    def is_symmetric(self) -> bool:
        families = self.law.outcome.families
        return bool(families) and set(families) <= _SYMMETRIC

    @property
    def wider_family(self) -> str | None:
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
        """The width of the data's central interval, from its ends on the link scale."""
        return high - low

    def edges(self, replicates: Array) -> Array:
        return histogram.edges(self.plain(self.data), self.plain(replicates), whole=self.whole)

    def frequencies(self, y: Array, edges: Array) -> Array:
        """How many values of each data set lie in each bin."""
        return np.diff([row.searchsorted(edges) for row in np.sort(self.plain(y))])

    def bin_labels(self, edges: Array) -> list[str]:
        inset = 0.5 if self.whole else 0.0
        return [histogram.span(low + inset, high - inset) for low, high in pairwise(edges)]

    @property
    def aspects(self) -> list[Statistic]:
        """The statistic that each of the `features` gives when it is averaged over some rows."""
        return [self.statistics["mean"]]

    def features(self, y: Array) -> Iterator[Array]:
        """The arrays whose means describe the outcome, such as an indicator for each label."""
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
        """Standardised residuals of each feature, from its predictive means and sds."""
        for feature, mean, sd in zip(self.features(y), means, sds, strict=True):
            yield (feature - mean) / sd

    def steps(self, before: Array, after: Array) -> list[Array]:
        """How the data move between pairs of rows, in each way that they may have been sorted."""
        return [self.data[after] - self.data[before]]

    def binned_by_prediction(self, predictors: int) -> bool:
        """Whether binning rows by their prediction shows more than binning by each predictor."""
        return predictors > 1 and self.has_order

    def prediction(self, expected: Array) -> Array:
        """One number a row to bin the rows by, from their expected values."""
        return expected
