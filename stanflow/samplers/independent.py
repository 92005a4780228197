"""Rejection and importance sampling: independent proposals, which are accepted or weighted."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from stanflow.arrays import Array
from stanflow.errors import StanflowError
from stanflow.findings import pareto_k_limit
from stanflow.samplers.settings import check_value
from stanflow.samplers.steps import LogDensity

ROUNDING = 1e-9
"""How far the log target may pass the log envelope before the envelope counts as too low."""
_FEWEST_FOR_A_TAIL = 50


@dataclass(frozen=True, repr=False)
class RejectionSample:
    """Every proposal and whether it was accepted. `highest` is the largest log(target/proposal)."""

    proposed: Array
    accepted: Array
    log_envelope: float
    highest: float

    @property
    def draws(self) -> Array:
        return np.asarray(self.proposed[self.accepted])

    @property
    def acceptance_rate(self) -> float:
        return float(self.accepted.mean())

    @property
    def envelope_too_low(self) -> bool:
        return self.highest > self.log_envelope + ROUNDING

    def __repr__(self) -> str:
        return f"<{self.accepted.sum():,} draws accepted of {len(self.accepted):,}>"


@dataclass(frozen=True, repr=False)
class ImportanceSample:
    """Proposals with Pareto-smoothed weights that sum to one."""

    proposed: Array
    weights: Array
    pareto_k: float

    @property
    def effective_size(self) -> float:
        return float(1 / np.sum(self.weights**2))

    @property
    def reliable(self) -> bool:
        return self.pareto_k <= pareto_k_limit(len(self.weights))

    def mean(self, function: Callable[[Array], Array] | None = None) -> Any:
        """The target's mean of `function`, which takes all the proposals at once."""
        used = self.weights > 0
        values = self.proposed[used] if function is None else function(self.proposed[used])
        return np.average(values, axis=0, weights=self.weights[used])

    def resample(self, draws: int, seed: int | Generator = 1) -> Array:
        """Equally weighted draws, with repeats."""
        return np.asarray(self.proposed[resample(np.random.default_rng(seed), self.weights, draws)])

    def __repr__(self) -> str:
        return (
            f"<{len(self.weights):,} weighted draws: effective size {self.effective_size:,.0f}, "
            f"Pareto k {self.pareto_k:.2f}>"
        )


def accept(rng: Generator, log_ratios: Array, log_envelope: float) -> Array:
    """Accept each proposal with probability target / (M x proposal) (von Neumann 1951)."""
    return np.asarray(-rng.standard_exponential(len(log_ratios)) < log_ratios - log_envelope)


def weigh(proposed: Array, log_ratios: Array) -> ImportanceSample:
    """Smooth the ratios target / proposal (Vehtari et al. 2024). Equal weights have k = 0."""
    from arviz_stats.base import array_stats

    inside = np.isfinite(log_ratios)
    if not inside.any():
        raise StanflowError("the target's density is zero at every proposal: move the proposal")
    logs, k = log_ratios[inside] - log_ratios[inside].max(), math.inf
    if len(logs) >= _FEWEST_FOR_A_TAIL:
        tail = np.sort(logs)[-math.ceil(min(len(logs) / 5, 3 * math.sqrt(len(logs)))) :]
        if tail[len(tail) // 2] > -1e-3:
            k = 0.0
        else:
            with np.errstate(all="ignore"):
                smoothed, fitted = array_stats.psislw(-logs)
            if np.isfinite(fitted) and np.isfinite(smoothed).all():
                logs, k = smoothed, float(fitted)
    weights = np.zeros(len(log_ratios))
    weights[inside] = np.exp(logs)
    return ImportanceSample(proposed, weights / weights.sum(), k)


def resample(rng: Generator, weights: Array, draws: int) -> Array:
    """Indices in proportion to `weights`, in random order (stratified resampling)."""
    total = np.cumsum(weights)
    levels = (np.arange(draws) + rng.random(draws)) / draws * total[-1]
    return np.asarray(rng.permutation(np.searchsorted(total, levels, side="right")))


def rejection(
    log_density: LogDensity,
    proposal: Any,
    *,
    log_envelope: float,
    proposals: int = 10_000,
    seed: int = 1,
) -> RejectionSample:
    """Sample by rejection, under an envelope of M times the proposal's density.

    Parameters
    ----------
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    proposal : scipy.stats distribution
        A frozen distribution with `rvs`, and `logpdf` or `logpmf`.
    log_envelope : float
        The log of M. A warning is raised if the target is seen to rise above the envelope.
    proposals : int
        How many points to propose; at least 100.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    RejectionSample
        Every proposal, and the accepted ones as `draws`.

    Examples
    --------
    >>> from scipy import stats
    >>> target = stats.beta(2, 2).logpdf
    >>> sample = rejection(target, stats.uniform(), log_envelope=0.5, proposals=500)
    >>> round(float(sample.draws.mean()), 1)
    0.5
    """
    rng, proposed, log_ratios = _propose(log_density, proposal, proposals, seed)
    accepted = accept(rng, log_ratios, check_value("log_envelope", log_envelope))
    sample = RejectionSample(proposed, accepted, log_envelope, float(log_ratios.max()))
    if sample.envelope_too_low:
        warnings.warn(
            "the envelope is too low, so the draws are not from the target: "
            f"log_envelope must be at least {sample.highest:.6g}",
            stacklevel=2,
        )
    return sample


def importance(
    log_density: LogDensity, proposal: Any, *, proposals: int = 10_000, seed: int = 1
) -> ImportanceSample:
    """Sample by Pareto-smoothed importance sampling.

    A warning is raised if Pareto k shows that the weights are unreliable.

    Parameters
    ----------
    log_density : callable
        Maps a position to its log density, up to a constant; `-inf` outside the support.
    proposal : scipy.stats distribution
        A frozen distribution with `rvs`, and `logpdf` or `logpmf`.
    proposals : int
        How many points to propose; at least 100.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    ImportanceSample
        The proposals and their weights, with `mean` and `resample` to use them.

    Examples
    --------
    >>> from scipy import stats
    >>> sample = importance(lambda x: -((x - 1) ** 2) / 2, stats.norm(0, 3))
    >>> round(float(sample.mean()), 1)
    1.0
    """
    weighted = weigh(*_propose(log_density, proposal, proposals, seed)[1:])
    if not weighted.reliable:
        warnings.warn(
            f"a few weights dominate (Pareto k = {weighted.pareto_k:.2f}), so estimates cannot "
            "be trusted: use a wider proposal",
            stacklevel=2,
        )
    return weighted


def _propose(
    log_density: LogDensity, proposal: Any, proposals: int, seed: int
) -> tuple[Generator, Array, Array]:
    log_proposal = getattr(proposal, "logpdf", None) or getattr(proposal, "logpmf", None)
    if log_proposal is None or not hasattr(proposal, "rvs"):
        raise StanflowError("proposal must be a SciPy distribution, such as stats.norm(0, 1)")
    rng = np.random.default_rng(check_value("seed", seed))
    proposed = proposal.rvs(size=check_value("proposals", proposals), random_state=rng)
    target = np.array([log_density(point) for point in proposed], dtype=float)
    if target.ndim != 1:
        raise StanflowError("the log density must return one number for one point")
    return rng, proposed, np.where(np.isnan(target), -np.inf, target) - log_proposal(proposed)
