"""How each kind of outcome is measured: its statistics, residuals, words and advice.

Methods take `y` as `(data sets, observations)`; a composition has its parts on a third axis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar

import numpy as np
from scipy.special import logit

from stanflow.checks import histogram
from stanflow.checks.replicates import STATISTICS, Comparison
from stanflow.checks.words import number, share
from stanflow.inference.draws import Array
from stanflow.inference.kinds import Circle, Kind, Law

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
_SECTORS = 16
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
_PLAIN = {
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
        return _PLAIN

    @property
    def offered(self) -> dict[str, Statistic]:
        """The statistics that `fit.check` knows by name."""
        return _PLAIN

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
        found = dict(_PLAIN)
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
        return _PLAIN | {"rate": Statistic("rate", lambda y: y.sum(axis=1) / total)}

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


def _spoken(label: str) -> str:
    """A label that is a number must not be read as an amount."""
    return f"category {label}" if label.isdigit() else label


class Nominal(Measures):
    """Every label is treated alike, so their order and their codes do not matter."""

    checked: tuple[str, ...] = ()
    pictured = ()
    on_a_line = has_order = has_spread = False
    has_chances = whole = True
    resemblance = "how often each label occurs"
    advice: ClassVar = Binary.advice | {
        "shape": "Give each label an intercept of its own, or widen the priors on those,"
    }

    def __init__(self, law: Law, data: Array, trials: Array | float = 1.0) -> None:
        super().__init__(law, data, trials)
        self.foreseen = tuple(self._shares)

    @cached_property
    def _shares(self) -> dict[str, Statistic]:
        def mean(k: int) -> Callable[[Array], Array]:
            return lambda y: self._portion(y, k).mean(axis=1)

        return {
            f"share of {label}": Statistic(f"share of {_spoken(label)}", mean(k), share)
            for k, label in enumerate(self.law.labels)
        }

    def _portion(self, y: Array, k: int) -> Array:
        return np.asarray(y == k + 1, float)

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        return self._shares

    @property
    def offered(self) -> dict[str, Statistic]:
        return self._shares

    def name(self, value: float) -> str:
        return self.law.labels[int(value) - 1]

    def edges(self, replicates: Array) -> Array:
        return np.arange(len(self.law.labels) + 1) + 0.5

    def bin_labels(self, edges: Array) -> list[str]:
        return list(self.law.labels)

    @property
    def aspects(self) -> list[Statistic]:
        return list(self._shares.values())

    def features(self, y: Array) -> Iterator[Array]:
        return (self._portion(y, k) for k in range(len(self.law.labels)))

    def steps(self, before: Array, after: Array) -> list[Array]:
        """Every change is a step up if some order of the labels makes it one."""
        first, second = self.data[before], self.data[after]
        sorter = TopologicalSorter[float]()
        for earlier, later in np.unique(np.c_[first, second][first != second], axis=0):
            sorter.add(later, earlier)
        try:
            sorter.prepare()
        except CycleError:
            return []
        return [np.asarray(first != second, float)]


class Ordinal(Nominal):
    has_order = True
    advice: ClassVar = Binary.advice | {"shape": "Widen the priors on the cutpoints"}

    @property
    def offered(self) -> dict[str, Statistic]:
        """Statistics of the ranks can tell data from replicates, though ranks are no amounts."""
        return _PLAIN | self._shares

    @property
    def aspects(self) -> list[Statistic]:
        mean = self._shares[f"share of {self.law.labels[0]}"]
        return [
            replace(mean, noun=f"share above {_spoken(label)}") for label in self.law.labels[:-1]
        ]

    def features(self, y: Array) -> Iterator[Array]:
        return (np.asarray(y > k, float) for k in range(1, len(self.law.labels)))

    def steps(self, before: Array, after: Array) -> list[Array]:
        """A table may be sorted by rank, or by the spelling of the labels."""
        return Measures.steps(self, before, after) + super().steps(before, after)

    def prediction(self, expected: Array) -> Array:
        """The chance of the upper half of the scale."""
        return np.asarray(expected[:, len(self.law.labels) // 2 :].sum(axis=1))


class Composition(Nominal):
    """Rows of counts, or of fractions, that are shares of a whole."""

    checked = ("sd",)
    has_chances = False
    resemblance = "the share of each part, and their spread"
    advice: ClassVar = Fractions.advice | {"shape": Nominal.advice["shape"]}

    def _portion(self, y: Array, k: int) -> Array:
        return np.asarray(y[..., k] / np.maximum(y.sum(axis=-1), np.finfo(float).tiny))

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        def sd(y: Array) -> Array:
            return np.asarray(np.sqrt(np.mean([f.var(axis=1) for f in self.features(y)], axis=0)))

        return self._shares | {"sd": Statistic("sd of the shares", sd)}

    @property
    def offered(self) -> dict[str, Statistic]:
        def flat(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda y: function(y.reshape(len(y), -1))

        return {name: replace(s, of=flat(s.of)) for name, s in _PLAIN.items()} | self._shares

    def frequencies(self, y: Array, edges: Array) -> Array:
        return np.asarray(y.sum(axis=1))

    def steps(self, before: Array, after: Array) -> list[Array]:
        ways = (*self.data.T, *(feature[0] for feature in self.features(self.data[None])))
        return [values[after] - values[before] for values in ways]


class Angles(Measures):
    """Nothing here depends on where the circle is cut, so rotating the angles does not matter."""

    checked = ("mean", "sd", "skew", "farthest")
    pictured = ("mean", "sd")
    on_a_line = False
    resemblance = "direction, spread and shape"
    advice: ClassVar = Measures.advice | {
        "mean": "Look for a prior on the direction that is too tight, or bounds that cut it off,",
        "more spread": "Try a prior that allows a lower concentration, or more predictors",
        "less spread": "Try a prior that allows a higher concentration",
        "extreme": "Check the farthest rows; if they are right, mix in a uniform direction",
        "skew": "Try a mixture of two directions",
        "shape": "Look for a missing group, or try a mixture of directions",
        "spread by": "Let the concentration depend on {}",
        "serial": "Let the direction depend on the previous one",
    }

    @property
    def circle(self) -> Circle:
        assert self.law.scaled_circle is not None
        return self.law.scaled_circle

    def _offsets(self, y: Array) -> Array:
        return self.circle.turn(y - self.statistics["mean"].of(y)[:, None])

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        circle = self.circle
        return {
            "mean": Statistic(
                "mean direction",
                lambda y: circle.direction(circle.resultant(y, 1)),
                self.name,
                circle,
            ),
            "sd": Statistic("circular sd", lambda y: circle.sd(circle.resultant(y, 1))),
            "skew": Statistic(
                "circular skew", lambda y: circle.resultant(2 * self._offsets(y), 1).imag
            ),
            "farthest": Statistic("widest turn", lambda y: np.abs(self._offsets(y)).max(axis=1)),
        }

    @property
    def offered(self) -> dict[str, Statistic]:
        return self.statistics

    def name(self, value: float) -> str:
        return number(float(self.circle.wrap(np.asarray(value))))

    def plain(self, y: Array) -> Array:
        """Cut opposite to the data's mean direction."""
        return self.circle.near(y, self.circle.direction(self.circle.resultant(self.data)))

    def link(self, y: Array) -> Array:
        return y

    def edges(self, replicates: Array) -> Array:
        centre = self.circle.direction(self.circle.resultant(self.data))
        reach = max(np.abs(self.plain(y) - centre).max() for y in (self.data, replicates))
        return np.asarray(centre + 1.000001 * reach * np.linspace(-1, 1, _SECTORS + 1))

    def bin_labels(self, edges: Array) -> list[str]:
        return [f"{self.name(edges[k])} to {self.name(edges[k + 1])}" for k in range(_SECTORS)]

    def features(self, y: Array) -> Iterator[Array]:
        vectors = self.circle.vectors(y)
        yield from (vectors.real, vectors.imag)

    def by_part(self, y: Array, average: Average) -> tuple[Array, Array | None]:
        resultants = average(self.circle.vectors(y))[:, None]
        return self.circle.direction(resultants), self.circle.sd(resultants)

    def residuals(self, y: Array, means: Array, sds: Array) -> Iterator[Array]:
        """The sine of the angle from the predicted direction."""
        across = (self.circle.vectors(y) * np.exp(-1j * np.arctan2(means[1], means[0]))).imag
        yield across / np.hypot(*sds)

    def steps(self, before: Array, after: Array) -> list[Array]:
        (written,) = super().steps(before, after)
        return [written, self.circle.turn(written)]

    def binned_by_prediction(self, predictors: int) -> bool:
        return False


_MEASURES: dict[Kind, type[Measures]] = {
    Kind.CONTINUOUS: Measures,
    Kind.COUNT: Counts,
    Kind.FRACTION: Fractions,
    Kind.SUCCESSES: Successes,
    Kind.BINARY: Binary,
    Kind.NOMINAL: Nominal,
    Kind.ORDINAL: Ordinal,
    Kind.COMPOSITION: Composition,
    Kind.CIRCULAR: Angles,
}


def has_order(law: Law) -> bool:
    return _MEASURES[law.kind].has_order


def measures_of(law: Law, values: Array, kept: Array) -> Measures:
    """The measures of the values at the flat places `kept`, which are on the law's own scale."""
    data = np.asarray(values, float).ravel()[kept]
    data = data.reshape(-1, len(law.labels)) if law.kind == Kind.COMPOSITION else data
    return _MEASURES[law.kind](law, data, 1.0 if law.trials is None else law.trials.ravel()[kept])
