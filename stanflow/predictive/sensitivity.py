"""How far the estimates move when the priors, or the likelihood, are raised to a power near 1.

Kallioinen, Paananen, Bürkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood
sensitivity with power-scaling". The weights and the distance are ArviZ's.
"""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from stanflow.arrays import Array, count
from stanflow.derive.result import Prior
from stanflow.diagnostics.summary import Derived, derived_draws, variables_of
from stanflow.diagnostics.trust import distrust
from stanflow.dialect import either
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.findings import (
    ESS_TOTAL,
    FEWEST_PSIS_DRAWS,
    SENSITIVITY_LIMIT,
    Finding,
    Verdict,
    pareto_k_limit,
    raise_warnings,
)
from stanflow.options import MEASURED
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import element_names, parameters_of
from stanflow.wording import at, listed

ALPHAS = (0.99, 1.01)
POWERS = (0.5, 0.67, 0.8, 1.0, 1.25, 1.5, 2.0)
_SCALED = 6
_ENDS = (0.025, 0.975)
_CHUNK = 500


@dataclass(frozen=True, repr=False)
class Sensitivity:
    """How far the estimates move when the priors, or the likelihood, are power-scaled.

    Attributes
    ----------
    findings : tuple of Finding
        A finding for each prior that moves an estimate, or one to say that none does.
    table : DataFrame
        A row for each element measured, the most sensitive to the priors first. The columns
        `prior` and `likelihood` are the sensitivities. Where the first is above the limit,
        `diagnosis` interprets the two, and `statement` and `line` give the prior that moves the
        element most.
    scaled : DataFrame
        The first six elements of `table`, with the priors raised to powers from 0.5 to 2. The
        columns are `element`, `power`, `mean`, and `lower` and `upper`, which bound the central 95%
        interval. A power whose importance weights are unreliable is left out.
    """

    findings: tuple[Finding, ...]
    table: pd.DataFrame
    scaled: pd.DataFrame

    def __repr__(self) -> str:
        table = self.table.to_string(max_rows=20, float_format="{:.3f}".format, na_rep="")
        return "\n".join([*map(str, self.findings), "", table])


def sensitivity(
    problem: Problem,
    tree: xr.DataTree,
    *,
    prior_conflict: bool = False,
    most: int | None = MEASURED,
    derived: Derived | None = None,
) -> Sensitivity:
    """Power-scale the top-level priors together, and the likelihood.

    Of a large model only the `most` elements are measured whose mean or sd the priors move
    furthest. Sensitivity is a note, and a warning only given a `prior_conflict` with the data.
    Any `derived` quantities are measured in place of the program's own.
    """
    if most is not None and (not isinstance(most, Integral) or most < 1):
        raise StanflowError(f"most must be a positive whole number or None, not {most!r}")
    problem.require(problem.derivation.totals)
    draws = parameters_of(problem, tree.children["posterior"])
    if count(draws) < FEWEST_PSIS_DRAWS:
        raise NotDerivableError(
            f"power-scaling needs parameters, and at least {FEWEST_PSIS_DRAWS} draws of them"
        )
    totals = terms.totals(problem, draws)
    top = [i for i, prior in enumerate(problem.derivation.priors) if prior.top_level]
    priors, log_priors = [problem.derivation.priors[i] for i in top], totals.prior[:, top]
    log_prior = log_priors.sum(axis=1)
    if broken := np.sum(~np.isfinite(log_prior + totals.likelihood)):
        raise NotDerivableError(
            f"cannot power-scale: the model's density is not finite at {broken:,} of its draws"
        )

    elements = _Elements(problem, tree, derived or {})
    shifts = elements.shifts(np.column_stack([log_prior, log_priors]))
    varying = np.flatnonzero(np.isfinite(shifts[:, 0]))
    if not varying.size:
        raise NotDerivableError("cannot power-scale: the draws do not vary")
    chosen = varying[np.argsort(-shifts[varying, 0], kind="stable")][:most]
    values = elements.draws(chosen)
    table = pd.DataFrame(
        {
            "prior": _distances(values, log_prior),
            "likelihood": _distances(values, totals.likelihood),
        },
        [elements.names[i] for i in chosen],
    )
    sensitive = table["prior"].to_numpy() > SENSITIVITY_LIMIT
    blamed = [
        priors[shifts[i, 1:].argmax()] if flag else None
        for i, flag in zip(chosen, sensitive, strict=True)
    ]
    table["diagnosis"] = np.select(
        [sensitive & (table["likelihood"] > SENSITIVITY_LIMIT), sensitive],
        ["prior and data both matter", "prior outweighs data"],
        "",
    )
    table["statement"] = [prior.text if prior else "" for prior in blamed]
    table["line"] = pd.array([prior.span.line if prior else None for prior in blamed], "Int64")
    order = np.argsort(-table["prior"].to_numpy(), kind="stable")
    table = table.iloc[order]
    scaled = _scaled(list(table.index[:_SCALED]), values[order[:_SCALED]], log_prior)
    if np.ptp(log_prior) == 0:
        message = "The top-level priors are flat, so power-scaling cannot change them."
        flat = Finding("sensitivity", Verdict.NOTE, message, numbers={"largest": 0.0})
        return Sensitivity((flat,), table, scaled)
    first, *others = _judge(table, [blamed[i] for i in order], prior_conflict)
    first = _with_scope(first, len(chosen), len(varying), elements.has_generated)
    return Sensitivity((first, *others), table, scaled)


def diagnosed_sensitivity(
    problem: Problem, tree: xr.DataTree, *, most: int | None, derived: Derived
) -> Sensitivity:
    """`sensitivity` outside a report, where nothing else says that the draws are not trusted."""
    result, doubts = sensitivity(problem, tree, most=most, derived=derived), distrust(problem, tree)
    raise_warnings(doubts)
    return replace(result, findings=(*doubts, *result.findings))


class _Elements:
    """The elements of the parameters and transformed parameters, or of `derived`, in sequence."""

    def __init__(self, problem: Problem, tree: xr.DataTree, derived: Derived) -> None:
        generated = {getattr(s, "name", "") for s in problem.program.generated_quantities}
        variables = {
            name: variable
            for name, variable in variables_of(tree).items()
            if name.partition(".")[0] not in generated and variable.size
        }
        self.has_generated = len(variables) < sum(v.size > 0 for v in variables_of(tree).values())
        if derived:
            variables = {k: v.astype(float) for k, v in derived_draws(tree, derived).items()}
            self.has_generated = False
            if broken := [name for name, each in variables.items() if not np.isfinite(each).all()]:
                raise StanflowError(f"cannot power-scale {broken[0]}: it is not always finite.")
        self.names = [e for item in variables.items() for e in element_names(*item)]
        self.flat = [v.values.reshape(v.shape[0] * v.shape[1], -1) for v in variables.values()]

    def draws(self, chosen: Array) -> Array:
        columns = [column for values in self.flat for column in values.T]
        return np.array([columns[i] for i in chosen])

    def shifts(self, log_terms: Array) -> Array:
        """(element, term): the rate at which a term's power moves the mean and sd, in sds.

        The derivative of an expectation with respect to the power is its covariance with the
        term, so two matrix products rank any number of elements. Constants give NaN.
        """
        centred = (log_terms - log_terms.mean(axis=0)) / len(log_terms)
        shifts = []
        for values in self.flat:
            for start in range(0, values.shape[1], _CHUNK):
                chunk = values[:, start : start + _CHUNK]
                with np.errstate(invalid="ignore"):
                    mean = chunk.mean(axis=0)
                    z = chunk - mean
                    sd = np.sqrt(np.einsum("ij,ij->j", z, z) / len(z))
                    z /= np.where(sd > 1e-12 * np.abs(mean), sd, np.nan)
                    shifts.append(np.hypot(z.T @ centred, np.square(z).T @ centred / 2))
        return np.concatenate(shifts)


def _distances(values: Array, log_term: Array) -> Array:
    """The power-scaling sensitivity of each row of draws to one term of the density."""
    if np.ptp(log_term) <= 1e-10:
        return np.zeros(len(values))
    lower, upper = (np.broadcast_to(_weights(log_term, a), values.shape) for a in ALPHAS)
    return np.asarray(
        array_stats.power_scale_sense(values, lower, upper, *ALPHAS, chain_axis=None, draw_axis=-1)
    )


def _weights(log_term: Array, alpha: float) -> Array:
    try:
        log_weights = array_stats.power_scale_lw(log_term, alpha=alpha)
    except ValueError:  # tied draws leave no tail to smooth
        log_weights = (alpha - 1) * (log_term - log_term.mean())
    return np.asarray(np.exp(log_weights))


def _scaled(names: list[str], values: Array, log_prior: Array) -> pd.DataFrame:
    """The mean and the interval of each row of draws, at each reliable power of the prior."""
    weights = {power: _reliable_weights(log_prior, power) for power in POWERS}
    rows = [
        (name, power, w @ draws, *np.quantile(draws, _ENDS, weights=w, method="inverted_cdf"))
        for name, draws in zip(names, values, strict=True)
        for power, w in weights.items()
        if w is not None
    ]
    return pd.DataFrame(rows, columns=["element", "power", "mean", "lower", "upper"])


def _reliable_weights(log_prior: Array, power: float) -> Array | None:
    """Smoothed weights that sum to 1, unless their Pareto k is too high or too few draws count."""
    if power == 1 or np.ptp(log_prior) <= 1e-10:
        return np.full(len(log_prior), 1 / len(log_prior))
    try:
        log_weights, k = array_stats.psislw((1 - power) * log_prior)  # which negates its input
    except ValueError:  # tied draws leave no tail to judge
        return None
    weights = np.asarray(np.exp(log_weights))
    enough = 1 / (weights @ weights) >= ESS_TOTAL  # the ends of an interval need so many
    return weights if enough and k <= pareto_k_limit(len(weights)) else None


def _with_scope(finding: Finding, measured: int, varying: int, generated: bool) -> Finding:
    """Add what was not measured to the first finding, which may be the only one that is read."""
    message, advice = finding.message, finding.advice
    if measured < varying:
        message += (
            f" Of {varying:,} elements, only the {measured:,} were measured whose mean or sd the "
            "priors move most."
        )
        every = either(python="`fit.sensitivity(most=None)` measures all.", shell="")
        advice = f"{advice} {every}".strip()
    if generated:
        message += " Generated quantities were not measured."
    return replace(finding, message=message, advice=advice)


def _judge(table: pd.DataFrame, blamed: list[Prior | None], conflict: bool) -> list[Finding]:
    largest = float(table["prior"].iloc[0])
    if largest <= SENSITIVITY_LIMIT:
        message = (
            f"No estimate is sensitive to the priors: the largest sensitivity is {largest:.3f} "
            f"(`{table.index[0]}`), and the limit {SENSITIVITY_LIMIT}."
        )
        return [Finding("sensitivity", Verdict.PASS, message, numbers={"largest": largest})]
    culprits = {prior.span: prior for prior in blamed if prior}
    return [
        _blame(prior, table[[other is prior for other in blamed]], conflict)
        for prior in culprits.values()
    ]


def _blame(prior: Prior, rows: pd.DataFrame, conflict: bool) -> Finding:
    worst = rows.iloc[0]
    moved = listed([f"`{name}`" for name in rows.index], 1)
    message = (
        f"The prior `{prior.text}` on line {prior.span.line} moves {moved}: "
        f"sensitivity {worst.prior:.2f}, and {worst.likelihood:.2f} to the likelihood."
    )
    if conflict:
        advice = "The priors also make the data improbable: check this one's centre and scale."
    elif worst.likelihood > SENSITIVITY_LIMIT:
        advice = "That is as it should be if the prior holds real knowledge; if not, widen it."
    else:
        advice = "The data say little here, so the estimate rests on this prior: report it."
    verdict = Verdict.WARNING if conflict else Verdict.NOTE
    numbers = {"prior": float(worst.prior), "likelihood": float(worst.likelihood)}
    return Finding("sensitivity", verdict, message, advice, numbers=numbers, **at(prior.span))
