"""Marginal likelihoods, Bayes factors and posterior model probabilities."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from stanflow.comparison.comparable import JACOBIAN_REMEDY, require_comparable
from stanflow.comparison.evidence.integrals import (
    draws_that_fit,
    posterior_integral,
    prior_integral,
)
from stanflow.derive.result import Refusal
from stanflow.dialect import either
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.findings import BAYES_FACTOR_WORDS, Finding, Verdict
from stanflow.inference import registry
from stanflow.options import EVIDENCE_DRAWS, EVIDENCE_MCSE
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.samplers.settings import check_value

type Fitted = tuple[Problem, xr.DataTree]

# Beyond this the proposal barely overlaps the posterior, and the error itself is underestimated.
LARGEST_MCSE = 0.2


@dataclass(frozen=True, repr=False)
class Evidence:
    """A model's log marginal likelihood.

    Attributes
    ----------
    log_value : float
        The log marginal likelihood.
    mcse : float
        The Monte Carlo standard error of `log_value`, which is 0 if that is exact.
    draws : int
        The number of posterior draws behind the estimate.
    log_prior_mass : float
        The log of the prior's normalising constant, which was divided out.
    findings : tuple of Finding
        Notes on how the estimate was made, and on what it means.
    """

    log_value: float
    mcse: float
    draws: int
    log_prior_mass: float
    findings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        heading = f"Log evidence {_with_error(self.log_value, self.mcse)}."
        return "\n".join([heading, *map(str, self.findings)])


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """The evidence for the first of two models over the second.

    Attributes
    ----------
    names : tuple of str
        The names of the two models.
    evidences : tuple of Evidence
        Their marginal likelihoods, as densities of the same values.
    value, log_value : float
        The Bayes factor, and its logarithm.
    mcse : float
        The Monte Carlo standard error of `log_value`.
    strength : str
        "negligible", "positive", "strong" or "very strong", for whichever model is ahead.
    words : str
        The result in a sentence, which allows for the Monte Carlo error.
    """

    names: tuple[str, str]
    evidences: tuple[Evidence, Evidence]

    @property
    def log_value(self) -> float:
        return self.evidences[0].log_value - self.evidences[1].log_value

    @property
    def value(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_value))

    @property
    def mcse(self) -> float:
        return math.hypot(*(each.mcse for each in self.evidences))

    @property
    def strength(self) -> str:
        """The word for the evidence in favour of whichever model is ahead."""
        return _strength(abs(self.log_value))

    @property
    def words(self) -> str:
        size, margin = abs(self.log_value), 2 * self.mcse
        ahead, behind = self.names if self.log_value >= 0 else self.names[::-1]
        if size <= margin:
            return f"The data favour neither {ahead} nor {behind}: the evidence is negligible."
        strength = " to ".join(dict.fromkeys(map(_strength, (size - margin, size + margin))))
        return f"The data favour {ahead} over {behind} by {_exp(size)} to 1: {strength} evidence."

    def __repr__(self) -> str:
        logarithm = _with_error(self.log_value, self.mcse)
        lines = [f"Bayes factor {_exp(self.log_value)}; its log is {logarithm}.", self.words]
        for name, each in zip(self.names, self.evidences, strict=True):
            lines += [f"{name}, {finding}" for finding in each.findings]
        return "\n".join(lines)


def evidence(
    problem: Problem,
    tree: xr.DataTree,
    *,
    mcse: float = EVIDENCE_MCSE,
    max_draws: int = EVIDENCE_DRAWS,
    seed: int = DEFAULT_SEED,
) -> Evidence:
    """Z(prior x likelihood) / Z(prior), drawing up to `max_draws` to bring its error to `mcse`."""
    mcse = min(check_value("mcse", mcse), LARGEST_MCSE)
    max_draws = int(check_value("max_draws", max_draws))
    seed = registry.checked("nuts", seed=seed).get("seed", DEFAULT_SEED)
    findings = _screen(problem)
    jacobian = _outcome_jacobian(problem)
    prior = prior_integral(problem, mcse=mcse / 2, max_draws=max_draws, seed=seed)
    remaining = math.sqrt(mcse**2 - min(prior.mcse, mcse / 2) ** 2)
    joint, notes = posterior_integral(problem, tree, mcse=remaining, max_draws=max_draws, seed=seed)
    log_value = joint.log_value - prior.log_value + jacobian
    error = math.hypot(joint.mcse, prior.mcse)
    remedy = either(python="Raise `max_draws`", shell="Fit with more `--draws`")
    if (most := draws_that_fit(problem.evaluator().size)) <= max_draws and error > mcse:
        remedy = f"Fit with more than the {most:,} draws that are made of so large a model"
    if not error <= LARGEST_MCSE:
        raise NotDerivableError(
            f"the evidence cannot be estimated: after {joint.draws:,} draws its Monte Carlo error "
            f"is {error:.2g}, too large to be believed. {remedy}, make the posterior more "
            "nearly normal (non-centre group effects), or compare by cross-validation instead."
        )
    if math.isnan(log_value):
        raise NotDerivableError(
            "the evidence cannot be computed: the density cannot be evaluated on these data."
        )
    if error > mcse:
        message = f"The Monte Carlo error is {error:.2g}, above the {mcse:.2g} aimed for."
        notes.append(Finding("evidence", Verdict.NOTE, message, f"{remedy} to lower it."))
    return Evidence(log_value, error, joint.draws, prior.log_value, (*notes, *findings))


def bayes_factor(a: Fitted, b: Fitted, **options: Any) -> BayesFactor:
    """The evidence for `a` over `b`; `options` are those of `evidence`."""
    names = a[0].name, b[0].name
    if names[0] == names[1] or "<code>" in names:
        names = "the first model", "the second model"
    first, second = _evidences(dict(zip(names, (a, b), strict=True)), options)
    return BayesFactor(names, (first, second))


def model_probabilities(
    fits: Mapping[str, Fitted], *, prior: Mapping[str, float] | None = None, **options: Any
) -> pd.DataFrame:
    """Each model's posterior probability, if one of them is true. `prior` weighs them by name."""
    if len(fits) < 2:
        raise StanflowError("model probabilities need at least two fits")
    weights = dict.fromkeys(fits, 1.0) if prior is None else prior
    if not (
        isinstance(weights, Mapping)
        and set(weights) == set(fits)
        and all(isinstance(w, Real) and 0 < float(w) < math.inf for w in weights.values())
    ):
        raise StanflowError(
            f"prior must give a positive weight to each of {', '.join(fits)}, by name; "
            f"got {prior!r}"
        )
    before = np.array([weights[name] for name in fits], dtype=float)
    evidences = _evidences(fits, options)
    logs, errors = np.array([(each.log_value, each.mcse) for each in evidences]).T
    after = softmax(logs + np.log(before))
    slopes = np.diag(after) - np.outer(after, after)
    columns = {
        "probability": after,
        "probability_mcse": np.sqrt(slopes**2 @ errors**2),
        "prior": before / before.sum(),
        "log_evidence": logs,
        "log_evidence_mcse": errors,
        "notes": [" ".join(f.message for f in each.findings) for each in evidences],
    }
    return pd.DataFrame(columns, index=pd.Index(list(fits), name="model"))


def _evidences(fits: Mapping[str, Fitted], options: Mapping[str, Any]) -> list[Evidence]:
    for problem, _ in fits.values():
        _screen(problem)
    adjustments = require_comparable({name: problem for name, (problem, _) in fits.items()})
    evidences = []
    for name, (problem, tree) in fits.items():
        try:
            alone = evidence(problem, tree, **options)
        except NotDerivableError as error:
            raise NotDerivableError(f"{name}: {error}") from None
        adjustment = adjustments[name]
        log_value = alone.log_value - _outcome_jacobian(problem) + adjustment.total
        notes = [Finding("evidence", Verdict.NOTE, adjustment.note)] if adjustment.note else []
        evidences.append(replace(alone, log_value=log_value, findings=(*alone.findings, *notes)))
    if all(each.log_value == -math.inf for each in evidences):
        raise NotDerivableError("the data are impossible under every one of these models")
    return evidences


def _screen(problem: Problem) -> list[Finding]:
    """Refuse what has no evidence, and note what makes it mean less than it seems to."""
    problem.require(problem.derivation.totals)
    if refusal := problem.derivation.unnormalised:
        raise problem.error(replace(refusal, reason=f"no evidence: {refusal.reason}."))
    custom = {f.name[:-5] for f in problem.program.functions if f.name.endswith(("_lpdf", "_lpmf"))}
    notes = []
    for outcome in problem.outcomes:
        name = outcome.name
        if outcome.weighted:
            reason = f"no evidence: the likelihood of '{name}' is weighted, so it is not a density."
            remedy = "drop the weights; if they count rows, repeat the rows"
            raise problem.error(Refusal(outcome.span, reason, remedy))
        if "bound" in outcome.feeds:
            reason = f"no evidence: '{name}' sets a parameter's bounds, so the prior is not known."
            remedy = "declare the parameter with bounds that hold before the data are seen"
            raise problem.error(Refusal(outcome.span, reason, remedy))
        if custom & set(outcome.families) and outcome.unit_rank:
            reason = f"no evidence: cannot check that the density of '{name}' keeps its constants."
            remedy = "write it for one value at a time, or build it of Stan's own densities"
            raise problem.error(Refusal(outcome.span, reason, remedy))
        if outcome.is_computed:
            message = f"The evidence is that of `{name}`, not of the data that it is computed from."
            advice = "Put a transform of one value at a time left of `~`, and it gets its Jacobian."
            notes.append(Finding("evidence", Verdict.NOTE, message, advice))
        if outcome.feeds & {"prior", "scale"}:
            message = f"A prior is scaled by `{name}`, so the evidence uses the data twice."
            notes.append(Finding("evidence", Verdict.NOTE, message, "Use priors fixed beforehand."))
    return notes


def _outcome_jacobian(problem: Problem) -> float:
    """What turns a density of transformed outcomes, such as log(y), into one of the outcomes."""
    refused = isinstance(problem.derivation.layout, Refusal)
    if not problem.outcomes or (refused and not any(o.transform for o in problem.outcomes)):
        return 0.0
    layouts = terms.layout(problem)
    for outcome in problem.outcomes:
        if not np.isfinite(layouts[outcome.name].log_jacobian).all():
            reason = f"no evidence: the Jacobian of {outcome.left_side} cannot be derived."
            raise problem.error(Refusal(outcome.span, reason, JACOBIAN_REMEDY))
    return sum(float(np.sum(each.log_jacobian)) for each in layouts.values())


def _strength(log_odds: float) -> str:
    words = (word for limit, word in BAYES_FACTOR_WORDS if log_odds < math.log(limit))
    return next(words, "very strong")


def _exp(log_value: float) -> str:
    """exp(`log_value`) to three figures, even beyond the range of a float."""
    return f"{Decimal(log_value).exp(Context(Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])):.3g}"


def _with_error(log_value: float, mcse: float) -> str:
    if mcse == 0:
        return f"{log_value:.4f} (exact)"
    digits = min(1 - math.floor(math.log10(mcse)), 4)
    return f"{log_value:.{digits}f} (Monte Carlo error {max(mcse, 1e-4):.{digits}f})"
