"""The true law of each row, in SciPy. Rows lie along the last axis."""

import numpy as np
from scipy import stats

COUNTS = np.arange(-100, 1500)[:, None]
SCORES = np.linspace(-7, 7, 281)[:, None]


class Law:
    """A law has `log_density` and `cdf`, and `quantile` unless it says how to draw and average."""

    discrete = False

    def draw(self, rng, size):
        return self.quantile(rng.uniform(size=size))

    def mean(self):
        if self.discrete:
            return np.sum(COUNTS * np.exp(self.log_density(COUNTS)), axis=0)
        weights = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()
        return np.sum(weights * self.quantile(stats.norm.cdf(SCORES)), axis=0)

    def below(self, y):
        """The probability of a value strictly under `y`."""
        return self.cdf(y - 1 if self.discrete else y)


class Plain(Law):
    def __init__(self, frozen):
        self.discrete = hasattr(frozen, "pmf")
        self.log_density = frozen.logpmf if self.discrete else frozen.logpdf
        self.cdf, self.quantile, self.mean = frozen.cdf, frozen.ppf, frozen.mean


class Truncated(Law):
    """Both ends belong to the range."""

    def __init__(self, base, lower=-np.inf, upper=np.inf):
        self.base, self.lower, self.upper, self.discrete = base, lower, upper, base.discrete
        self.start = base.below(lower)
        self.mass = base.cdf(upper) - self.start

    def log_density(self, y):
        inside = (y >= self.lower) & (y <= self.upper)
        return np.where(inside, self.base.log_density(y) - np.log(self.mass), -np.inf)

    def cdf(self, y):
        return np.clip((self.base.cdf(y) - self.start) / self.mass, 0, 1)

    def quantile(self, u):
        return self.base.quantile(np.minimum(self.start + u * self.mass, 1 - 1e-15))


class Transformed(Law):
    """The law of y where `forward(y)`, which increases with this `slope`, follows `base`."""

    def __init__(self, base, forward, inverse, slope):
        self.log_density = lambda y: base.log_density(forward(y)) + np.log(slope(y))
        self.cdf = lambda y: base.cdf(forward(y))
        self.quantile = lambda u: inverse(base.quantile(u))


class Rounded(Law):
    discrete = True

    def __init__(self, base):
        self.cdf = lambda y: base.cdf(np.floor(y) + 0.5)
        self.quantile = lambda u: np.round(base.quantile(u))

    def log_density(self, y):
        return np.where(y % 1 == 0, np.log(self.cdf(y) - self.below(y)), -np.inf)


class PointMass(Law):
    discrete = True

    def __init__(self, value):
        self.log_density = lambda y: np.where(y == value, 0, -np.inf)
        self.cdf, self.below = (lambda y: y >= value), (lambda y: y > value)
        self.quantile, self.mean = (lambda u: np.full(u.shape, value)), (lambda: value)


class Mixture(Law):
    """`first` with probability `weight`. Where only `first` is discrete, its masses stand alone."""

    def __init__(self, weight, first, second):
        self.weight, self.first, self.second = weight, first, second
        self.discrete = first.discrete and second.discrete

    def log_density(self, y):
        first = np.log(self.weight) + self.first.log_density(y)
        second = np.log1p(-self.weight) + self.second.log_density(y)
        if self.first.discrete and not self.second.discrete:
            return np.where(np.isfinite(first), first, second)
        return np.logaddexp(first, second)

    def cdf(self, y):
        return self.weight * self.first.cdf(y) + (1 - self.weight) * self.second.cdf(y)

    def below(self, y):
        return self.weight * self.first.below(y) + (1 - self.weight) * self.second.below(y)

    def mean(self):
        return self.weight * self.first.mean() + (1 - self.weight) * self.second.mean()

    def draw(self, rng, size):
        first = rng.uniform(size=size) < self.weight
        return np.where(first, self.first.draw(rng, size), self.second.draw(rng, size))


def censored_below(base, limit):
    rest = Truncated(base, lower=limit + base.discrete)
    return Mixture(base.cdf(limit), PointMass(limit), rest)


def censored_above(base, limit):
    rest = Truncated(base, upper=limit - base.discrete)
    return Mixture(1 - base.below(limit), PointMass(limit), rest)
