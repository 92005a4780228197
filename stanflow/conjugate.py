"""Posteriors in closed form, as SciPy distributions.

Each function returns an `Update`: prior, posterior, evidence, a figure, and `update` for more data.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from stanflow.arrays import Array
from stanflow.errors import DataError, NotDerivableError, StanflowError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "Update",
    "beta_binomial",
    "gamma_poisson",
    "hypotheses",
    "normal_known_variance",
    "normal_unknown_variance",
]


@dataclass(frozen=True, repr=False, eq=False)
class Update:
    """One step from `prior` to `posterior`. An improper prior is None.

    `predictive` is the distribution of one more observation: one trial, or one unit of exposure.
    Only `normal_unknown_variance` has `variance` and `joint`; only `hypotheses` has
    `probabilities`.
    """

    prior: Any
    posterior: Any
    log_likelihood: Callable[[Any], Any]
    _log_evidence: float
    _again: Callable[..., Update]
    predictive: Any = None
    variance: Any = None
    joint: Any = None
    probabilities: Mapping[Any, float] = field(default_factory=dict)

    @property
    def log_evidence(self) -> float:
        """The log probability, or density, of all the data so far under the first prior."""
        if math.isnan(self._log_evidence):
            raise NotDerivableError("an improper prior has no evidence: give a proper one")
        return self._log_evidence

    @property
    def evidence(self) -> float:
        """`log_evidence` out of logs; an error where no float can hold it."""
        if not math.log(sys.float_info.min) < self.log_evidence < math.log(sys.float_info.max):
            raise StanflowError(
                f"the evidence is exp({self.log_evidence:.6g}), which a float cannot hold: "
                "use `log_evidence`"
            )
        return math.exp(self.log_evidence)

    def update(self, *data: Any, **named: Any) -> Update:
        """The next step: this posterior is its prior. Give the data as to the first call."""
        step = self._again(*data, **named)
        return replace(step, _log_evidence=self._log_evidence + step._log_evidence)

    def plot(self, name: str = "parameter") -> Figure:
        """The prior, the scaled likelihood and the posterior."""
        from stanflow.report.figures import conjugate

        if self.probabilities:
            labels = [str(label) for label in self.probabilities]
            return conjugate.hypotheses(
                labels, self.prior.pk, self.posterior.pk, self.log_likelihood
            )
        return conjugate.densities(name, self.prior, self.log_likelihood, self.posterior)

    def __repr__(self) -> str:
        if self.probabilities:
            shown = ", ".join(f"{label}: {p:.4g}" for label, p in self.probabilities.items())
            return f"<Posterior probabilities {shown}>"
        d = self.posterior
        settings = ", ".join(
            [*(f"{a:g}" for a in d.args), *(f"{k}={v:g}" for k, v in d.kwds.items())]
        )
        return f"<Posterior {d.dist.name}({settings}): mean {d.mean():.4g}, sd {d.std():.4g}>"


def beta_binomial(
    successes: ArrayLike, trials: ArrayLike, *, alpha: float = 1.0, beta: float = 1.0
) -> Update:
    """Update p ~ Beta(alpha, beta) with successes ~ Binomial(trials, p).

    Parameters
    ----------
    successes, trials
        One count of each, or a list.
    alpha, beta
        The prior's parameters. The default is uniform.

    Returns
    -------
    Update
        The prior, the posterior and the evidence.

    Examples
    --------
    >>> sf.conjugate.beta_binomial(9, 10, alpha=2, beta=2)
    <Posterior beta(11, 3): mean 0.7857, sd 0.1059>
    """
    _positive(alpha=alpha, beta=beta)
    y = _counts("successes", successes)
    n = _beside(y, "trials", _counts("trials", trials))
    if (y > n).any():
        raise DataError(f"successes cannot exceed trials: {y[y > n][0]:g} of {n[y > n][0]:g}")
    a, b = alpha + y.sum(), beta + (n - y).sum()
    ways = -np.sum(np.log1p(n) + special.betaln(y + 1, n - y + 1))
    return Update(
        stats.beta(alpha, beta),
        stats.beta(a, b),
        lambda p: ways + special.xlogy(y.sum(), p) + special.xlog1py((n - y).sum(), -p),
        float(ways + special.betaln(a, b) - special.betaln(alpha, beta)),
        lambda successes, trials: beta_binomial(successes, trials, alpha=a, beta=b),
        stats.betabinom(1, a, b),
    )


def gamma_poisson(
    counts: ArrayLike, exposure: ArrayLike = 1.0, *, shape: float, rate: float
) -> Update:
    """Update lambda ~ Gamma(shape, rate) with counts ~ Poisson(exposure * lambda).

    Parameters
    ----------
    counts
        One count, or a list.
    exposure
        One exposure for all counts, or one for each.
    shape, rate
        The prior's parameters.

    Returns
    -------
    Update
        The prior, the posterior and the evidence.

    Examples
    --------
    >>> float(sf.conjugate.gamma_poisson([6, 2, 2, 1], shape=10, rate=2).posterior.mean())
    3.5
    """
    _positive(shape=shape, rate=rate)
    y = _counts("counts", counts)
    t = _beside(y, "exposure", _numbers("exposure", exposure))
    if (t <= 0).any():
        raise DataError("exposure must be positive")
    a, b = shape + y.sum(), rate + t.sum()
    constant = np.sum(y * np.log(t) - special.gammaln(y + 1))
    normalisers = math.lgamma(a) - a * math.log(b) - math.lgamma(shape) + shape * math.log(rate)
    return Update(
        stats.gamma(shape, scale=1 / rate),
        stats.gamma(a, scale=1 / b),
        lambda mean: constant + special.xlogy(y.sum(), mean) - t.sum() * mean,
        float(constant + normalisers),
        lambda counts, exposure=1.0: gamma_poisson(counts, exposure, shape=a, rate=b),
        stats.nbinom(a, b / (b + 1)),
    )


def normal_known_variance(
    y: ArrayLike, *, sd: float, prior_mean: float = 0.0, prior_sd: float = math.inf
) -> Update:
    """Update mu ~ Normal(prior_mean, prior_sd) with y ~ Normal(mu, sd).

    Parameters
    ----------
    y
        The observations.
    sd
        Their known standard deviation.
    prior_mean, prior_sd
        The prior's parameters. The default is flat.

    Returns
    -------
    Update
        The prior, the posterior and the evidence.

    Examples
    --------
    >>> sf.conjugate.normal_known_variance([1, 3, 2, 6], sd=2)
    <Posterior norm(3, 1): mean 3, sd 1>
    """
    flat = prior_sd == math.inf
    _positive(sd=sd, prior_sd=1 if flat else prior_sd)
    n, average, squares = _moments(y, prior_mean)
    precision = prior_sd**-2 + n / sd**2
    mean, spread = prior_mean + (average - prior_mean) * n / sd**2 / precision, precision**-0.5
    prior = None if flat else stats.norm(prior_mean, prior_sd)
    posterior = stats.norm(mean, spread)

    def log_likelihood(mu: Any) -> Any:
        residual = squares + n * (average - mu) ** 2
        return -residual / (2 * sd**2) - n / 2 * math.log(2 * math.pi * sd**2)

    log_prior = math.nan if prior is None else prior.logpdf(mean)
    return Update(
        prior,
        posterior,
        log_likelihood,
        float(log_prior + log_likelihood(mean) - posterior.logpdf(mean)),
        lambda y, sd=sd: normal_known_variance(y, sd=sd, prior_mean=mean, prior_sd=spread),
        stats.norm(mean, math.hypot(sd, spread)),
    )


def normal_unknown_variance(
    y: ArrayLike,
    *,
    prior_mean: float | None = None,
    prior_count: float | None = None,
    prior_sd: float | None = None,
    prior_df: float | None = None,
) -> Update:
    """Update both parameters of y ~ Normal(mu, sigma) (Gelman et al. 2013, section 3.3).

    Give all four of the prior's settings, or none for a prior that is flat in (mu, log sigma).

    Parameters
    ----------
    y
        The observations.
    prior_mean, prior_count
        The prior is mu ~ Normal(prior_mean, sigma / sqrt(prior_count)).
    prior_sd, prior_df
        The prior is sigma^2 ~ Scaled-Inv-Chi^2(prior_df, prior_sd^2).

    Returns
    -------
    Update
        `prior` and `posterior` are the marginals of mu, and the likelihood is maximised over
        sigma. `variance` and `joint` are the other posteriors.

    Examples
    --------
    >>> float(sf.conjugate.normal_unknown_variance([1, 3, 2, 6]).posterior.mean())
    3.0
    """
    flat = all(value is None for value in (prior_mean, prior_count, prior_sd, prior_df))
    if flat:
        prior_mean, prior_count, prior_sd, prior_df = 0.0, 0.0, 0.0, -1.0
    elif prior_mean is None or prior_count is None or prior_sd is None or prior_df is None:
        raise StanflowError("give all of prior_mean, prior_count, prior_sd and prior_df, or none")
    else:
        _positive(prior_count=prior_count, prior_sd=prior_sd, prior_df=prior_df)
    n, average, squares = _moments(y, prior_mean)
    count, df = prior_count + n, prior_df + n
    mean = prior_mean + n * (average - prior_mean) / count
    before = prior_df * prior_sd**2
    total = before + squares + prior_count * n / count * (average - prior_mean) ** 2
    if total <= 0:
        raise DataError("under the flat prior, y needs at least two different values")
    sd, log_evidence = math.sqrt(total / df), math.nan
    if not flat:
        log_evidence = math.lgamma(df / 2) - math.lgamma(prior_df / 2) - n / 2 * math.log(math.pi)
        log_evidence += (math.log(prior_count / count) + prior_df * math.log(before)) / 2
        log_evidence -= df / 2 * math.log(total)
    return Update(
        None if flat else stats.t(prior_df, prior_mean, prior_sd / math.sqrt(prior_count)),
        stats.t(df, mean, sd / math.sqrt(count)),
        lambda mu: -n / 2 * (1 + np.log(2 * math.pi * (squares / n + (average - mu) ** 2))),
        log_evidence,
        lambda y: normal_unknown_variance(
            y, prior_mean=mean, prior_count=count, prior_sd=sd, prior_df=df
        ),
        stats.t(df, mean, sd * math.sqrt(1 + 1 / count)),
        variance=stats.invgamma(df / 2, scale=total / 2),
        joint=stats.normal_inverse_gamma(mean, count, df / 2, total / 2),
    )


def hypotheses(
    likelihood: Mapping[Any, float] | Callable[[Any], float], *, prior: Mapping[Any, float]
) -> Update:
    """Apply Bayes' rule to a finite set of hypotheses.

    Parameters
    ----------
    likelihood
        The probability of the data under each hypothesis, as a mapping or a function.
    prior
        The probability of each hypothesis, or a weight in proportion to it.

    Returns
    -------
    Update
        `probabilities` is the posterior by hypothesis, and `posterior` is a SciPy
        distribution over their positions, from 0.

    Examples
    --------
    >>> sf.conjugate.hypotheses({"carrier": 0.25, "not": 1}, prior={"carrier": 1, "not": 1})
    <Posterior probabilities carrier: 0.2, not: 0.8>
    """
    if not isinstance(prior, Mapping) or not prior:
        raise StanflowError("prior must map each hypothesis to its probability")
    labels: list[Hashable] = list(prior)
    if callable(likelihood):
        likelihood = {label: likelihood(label) for label in labels}
    if not isinstance(likelihood, Mapping) or set(likelihood) != set(labels):
        raise StanflowError(f"likelihood needs one number for each hypothesis: {labels}")
    weights = _numbers("prior", list(prior.values()))
    chances = _numbers("likelihood", [likelihood[label] for label in labels])
    if (weights < 0).any() or (chances < 0).any():
        raise DataError("probabilities cannot be negative")
    if not (evidence := weights @ chances):
        raise DataError("the data are impossible under every hypothesis that the prior allows")
    after = dict(zip(labels, (weights * chances / evidence).tolist(), strict=True))
    with np.errstate(divide="ignore"):
        logs = np.log(chances)
    return Update(
        stats.rv_discrete(values=(range(len(labels)), weights / weights.sum())),
        stats.rv_discrete(values=(range(len(labels)), list(after.values()))),
        lambda position: logs[position],
        math.log(evidence / weights.sum()),
        lambda likelihood: hypotheses(likelihood, prior=after),
        probabilities=after,
    )


def _numbers(name: str, values: ArrayLike) -> Array:
    if np.ma.is_masked(values):
        raise DataError(f"{name} has masked values: leave them out, as `.compressed()` does")
    array = np.atleast_1d(np.asarray(values))
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not np.isfinite(array).all():
        raise DataError(f"{name} must be one finite number or a list of them, with none missing")
    return array.astype(float)


def _counts(name: str, values: ArrayLike) -> Array:
    array = _numbers(name, values)
    if (wrong := (array < 0) | (array % 1 != 0)).any():
        raise DataError(f"{name} must be whole numbers, 0 or more, not {array[wrong][0]:g}")
    return array


def _beside(y: Array, name: str, values: Array) -> Array:
    if len(values) not in (1, len(y)):
        raise DataError(f"{name} must be one number, or one for each of the {len(y)} observations")
    return np.broadcast_to(values, y.shape)


def _moments(y: ArrayLike, prior_mean: float) -> tuple[int, float, float]:
    """How many values there are, their mean, and their sum of squares about it."""
    _numbers("prior_mean", prior_mean)
    if not len(values := _numbers("y", y)):
        raise DataError("y has no values")
    return len(values), float(values.mean()), float(len(values) * values.var())


def _positive(**settings: Any) -> None:
    for name, value in settings.items():
        if not (isinstance(value, int | float | np.number) and 0 < float(value) < math.inf):
            raise StanflowError(f"{name} must be a positive number, not {value!r}")
