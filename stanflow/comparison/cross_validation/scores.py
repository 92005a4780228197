"""The leave-one-out scores of all the observations, their repair, and what is said of them."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, count
from stanflow.comparison.cross_validation import psis
from stanflow.comparison.cross_validation.elpd import Loo, elpd_fields
from stanflow.comparison.cross_validation.observations import (
    Observations,
    OwnObservations,
    observations,
)
from stanflow.comparison.cross_validation.repair.densities import Densities
from stanflow.comparison.cross_validation.repair.integrated import Integrated, integrate_own_effects
from stanflow.comparison.cross_validation.repair.moment_matching import match_moments
from stanflow.dialect import either
from stanflow.errors import EngineError, NotDerivableError
from stanflow.findings import FEWEST_PSIS_DRAWS, Finding, Verdict, pareto_k_limit
from stanflow.problem import Problem
from stanflow.quantities.draws import parameters_of
from stanflow.wording import plural

MOST_SINGLY = 30  # observations that are moment matched, or refitted, one at a time
NAMED = 3
_MOST_INFLUENTIAL = 0.1  # the share of the observations
_SUSPECT_K = 0.5  # that of an effect whose variance the observation halves
_SUSPECT_P = 0.2  # an effect that the observation decides has more, even if its draws end at 2 sds
_DRAWS_WITHOUT_PARAMETERS = 1000


@dataclass(frozen=True)
class Posterior:
    """The observations of a fit, with its draws of the parameters, one chain after another."""

    observed: Observations
    draws: Draws
    chains: int

    @classmethod
    def of(cls, problem: Problem, tree: xr.DataTree) -> "Posterior":
        observed, posterior = observations(problem, tree), tree.children["posterior"]
        draws = parameters_of(problem, posterior)
        if draws and count(draws) < FEWEST_PSIS_DRAWS:
            raise NotDerivableError(
                f"LOO needs at least {FEWEST_PSIS_DRAWS} draws, and this fit has {count(draws)}: "
                "draw more."
            )
        return cls(observed, draws, posterior.sizes.get("chain", 1))

    @property
    def size(self) -> int:
        """The number of draws."""
        return count(self.draws) if self.draws else _DRAWS_WITHOUT_PARAMETERS

    @cached_property
    def r_eff(self) -> float:
        return psis.relative_efficiency(self.draws, self.chains)

    @cached_property
    def densities(self) -> Densities | None:
        """What a repair evaluates. The user's own `log_lik` is known only at the fit's draws."""
        return None if isinstance(self.observed, OwnObservations) else Densities(self.observed)


@dataclass
class Scores:
    """PSIS-LOO `estimates`, which the repairs overwrite. An engine that fails repairs nothing.

    `integrated` and `matched` say which observations each repair has changed. `influence` is each
    Pareto k as it was before moment matching or a refit.
    """

    posterior: Posterior
    estimates: psis.LeftOut
    integrated: list[Integrated] = field(default_factory=list)
    matched: list[int] = field(default_factory=list)
    influence: Array = field(init=False)

    def __post_init__(self) -> None:
        self.influence = self.estimates.pareto_k.copy()

    @property
    def high_k(self) -> Array:
        """The observations with a high Pareto k, worst first. Even weights do no harm."""
        k, uneven = self.estimates.pareto_k, self.estimates.unevenness >= psis.EVEN
        rows = np.flatnonzero((k > pareto_k_limit(self.posterior.size)) & uneven)
        return rows[np.argsort(-k[rows], kind="stable")]

    @property
    def is_widespread(self) -> bool:
        """Whether so many have a high k that the others' low ones cannot be believed either."""
        return bool(self.high_k.size > max(NAMED, _MOST_INFLUENTIAL * self.posterior.observed.size))

    def integrate_own_effects(self) -> None:
        """Score the observations that have an effect of their own by integrating it out.

        Their Pareto k often comes out too low, so the search starts at milder signs. A suspect
        whose integral is not found counts as having an infinite k.
        """
        posterior, estimates = self.posterior, self.estimates
        signs = (estimates.pareto_k > _SUSPECT_K) | (estimates.lppd - estimates.elpd > _SUSPECT_P)
        suspects = np.union1d(
            np.flatnonzero(signs & (estimates.unevenness >= psis.EVEN)), self.high_k
        )
        if not (suspects.size and posterior.densities):
            return
        with suppress(EngineError, NotDerivableError):
            for each in integrate_own_effects(
                posterior.densities, posterior.draws, posterior.r_eff, suspects
            ):
                lppd = estimates.lppd[each.rows]  # p_loo still counts the effects
                estimates.update(each.rows, replace(each.estimates, lppd=lppd))
                estimates.pareto_k[np.intersect1d(each.failed, suspects)] = np.inf
                self.influence = estimates.pareto_k.copy()
                self.integrated.append(each)

    def match_moments(self) -> None:
        """Repair the worst observation first. One failure spoils the total, so it ends the work.

        An observation with an effect of its own is never matched, since its k would then be no
        guide to the error of its score.
        """
        posterior, high_k = self.posterior, self.high_k
        if not (0 < high_k.size <= MOST_SINGLY and (densities := posterior.densities)):
            return
        with_effects = [row for each in self.integrated for row in (*each.rows, *each.failed)]
        if self.is_widespread or np.isin(high_k, with_effects).any():
            return
        with suppress(EngineError):
            points = densities.posterior.unconstrain(posterior.draws)
            points = points.reshape(posterior.chains, -1, points.shape[1])
            for row in high_k.tolist() if np.isfinite(points).all() else ():
                elpd, k = match_moments(densities, points, row, posterior.r_eff)
                if not (k <= pareto_k_limit(posterior.size) and np.isfinite(elpd)):
                    break
                self.estimates.elpd[row], self.estimates.pareto_k[row] = elpd, k
                self.matched.append(row)

    def result(self, findings: list[Finding]) -> Loo:
        observed, estimates = self.posterior.observed, self.estimates
        jacobian = observed.log_jacobian
        return Loo(
            **elpd_fields(observed, estimates.elpd, estimates.lppd, self.posterior.size, findings),
            pareto_k=observed.labelled(estimates.pareto_k, "pareto_k"),
            influence_pareto_k=observed.labelled(self.influence, "influence_pareto_k"),
            p_loo_i=observed.labelled(estimates.lppd - estimates.elpd, "p_loo_i"),
            log_jacobian=observed.labelled(jacobian, "log_jacobian") if jacobian.any() else None,
            reliable=not self.high_k.size,
        )

    def repairs(self) -> list[Finding]:
        """A note on each repair that was made."""
        notes = []
        if rows := sum(len(each.rows) for each in self.integrated):
            others = sum(
                float(np.sum(each.estimates.lppd - each.estimates.elpd)) for each in self.integrated
            )
            message = (
                f"For {plural(rows, 'observation')}, an effect that belongs to that observation "
                "alone was integrated out, since importance sampling cannot leave it out. "
                f"Without those effects, their part of p_loo is {others:.1f}."
            )
            numbers = {"integrated": rows, "p_others": others}
            notes.append(Finding("loo", Verdict.NOTE, message, numbers=numbers))
        if self.matched:
            matched = plural(len(self.matched), "observation")
            opening = f"Moment matching repaired the high Pareto k of {matched}:"
            message = self.listing(opening, np.array(self.matched))[1]
            notes.append(
                Finding("loo", Verdict.NOTE, message, numbers={"matched": len(self.matched)})
            )
        return notes

    def unreliable(self, verdict: Verdict) -> Finding:
        """Name the observations whose Pareto k is still high, and say which refits would serve."""
        rows, largest = self.high_k, float(self.estimates.pareto_k[self.high_k[0]])
        opening = (
            f"LOO is unreliable for {rows.size:,} of {self.posterior.observed.size:,} "
            f"observations, whose Pareto k is above {pareto_k_limit(self.posterior.size):.2g}:"
        )
        brief, message = self.listing(opening, rows)
        remedy = "Refit without each: " + either(
            python="pass `refit=True` to `fit.loo` or `compare`.",
            shell="`stanflow compare --refit`.",
        )
        if rows.size > 10:
            remedy = "Use k-fold instead: " + either(
                python="`fit.kfold()`, or `k=10` in `compare`.",
                shell="`stanflow compare --kfold 10`.",
            )
        numbers = {"high_k": int(rows.size), "largest_k": min(largest, 1e9)}
        return Finding("loo", verdict, message, remedy, numbers=numbers, brief=brief)

    def listing(self, opening: str, rows: Array) -> tuple[str, str]:
        """A brief that names only the first of `rows`, and a message that names the first few."""
        name = self.posterior.observed.name
        named = [f"{name(i)}, k = {self.influence[i]:.2f}" for i in rows[:NAMED]]
        named += [f"and {len(rows) - NAMED:,} more"] if len(rows) > NAMED else []
        return f"{opening} {named[0]}", f"{opening} {'; '.join(named)}."
