"""Verifies the derived terms against the program's own log density.

The identity is log prior + log-likelihood + log Jacobian of the declared constraints = `lp__` + a
constant. It cannot show whether a term belongs to the prior or the likelihood, whether constants
are right, or how the likelihood splits into observations. Each result has a further test in
`identities` for that.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from stanflow.arrays import Array, count, take
from stanflow.derive.result import Refusal
from stanflow.engines import Evaluator
from stanflow.errors import EngineError, NotDerivableError
from stanflow.findings import (
    VERIFICATION_TOLERANCE,
    VERIFICATION_TOLERANCE_WITH_SOLVERS,
    Finding,
    Verdict,
)
from stanflow.language.tree import Call, Span
from stanflow.language.walk import find
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.user_quantities import check_log_lik, check_y_rep, failed_quantities
from stanflow.runs import NutsRun, run_of

_ALL_DIGITS = 17  # of a double
FIT_POINTS = 40
DISPERSED_POINTS = 10


def original(problem: Problem) -> Evaluator:
    """The user's own program, built once."""
    return problem.cache.get("original", problem.evaluator)


def mismatch(problem: Problem, original: Evaluator, draws: Mapping[str, Array]) -> str | None:
    """What is wrong with the derived terms at these draws and around them, if anything."""
    points = original.unconstrain(draws) if draws else np.zeros((1, 0))
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return "the draws do not meet their constraints; write them with sig_figs=17"
    rng = np.random.default_rng(0)
    around = points[rng.integers(len(points), size=0 if _has_solver(problem) else DISPERSED_POINTS)]
    spread = 3 * points.std(axis=0) + 0.05
    points = np.concatenate([points, around + spread * rng.normal(size=around.shape)])
    values = original.constrain(points)
    if values:
        # The derived programs take constrained values, so use the points that those map to.
        points = original.unconstrain(values)
    expected = original.log_densities(points)
    finite = np.isfinite(expected) & np.isfinite(points).all(axis=1)
    if not finite.any():
        return "the program's log density is not finite at the draws"
    points, expected = points[finite], expected[finite]
    values = take(values, finite) or {"": points}
    totals = terms.totals(problem, values)
    parts = np.column_stack([totals.prior, totals.likelihood, terms.log_jacobian(problem, points)])
    tolerance = relative_tolerance(problem) * (1 + np.abs(parts).sum(axis=1) + np.abs(expected))
    if not is_constant(parts.sum(axis=1) - expected, tolerance):
        return "they do not add up to the program's log density"
    conditionals = any(outcome.joint for outcome in problem.outcomes)
    if not (conditionals or isinstance(problem.derivation.pointwise, Refusal)):
        each = terms.pointwise(problem, values).values()
        summed = np.sum([v.reshape(len(v), -1).sum(axis=1) for v in each], axis=0)
        if not np.all(np.abs(summed - totals.likelihood) <= tolerance):
            return "the observations' terms do not add up to the likelihood"
    return None


def _has_solver(problem: Problem) -> bool:
    """Whether it calls a solver, whose steps differ when it tracks gradients as for `lp__`."""
    solvers = ("ode_", "dae", "integrate_", "solve_", "algebra_solver")
    program = replace(problem.program, generated_quantities=())
    return any(call.name.startswith(solvers) for call in find(Call, program))


def relative_tolerance(problem: Problem) -> float:
    return VERIFICATION_TOLERANCE_WITH_SOLVERS if _has_solver(problem) else VERIFICATION_TOLERANCE


def keeps_lp(problem: Problem) -> bool:
    """Whether `lp__` can be recomputed from the draws. A unit vector's draws lack its radius."""
    kinds = {declaration.type.name for declaration in problem.program.parameters}
    return bool(kinds) and "unit_vector" not in kinds


def follows_lp(
    problem: Problem, original: Evaluator, draws: Mapping[str, Array], lp: Array, digits: int
) -> bool:
    """Whether a sampler's `lp__` is this log density, to the digits that its draws have."""
    points = original.unconstrain(draws)
    usable = np.isfinite(points).all(axis=1)
    if not usable.any():
        return True
    points, lp = points[usable], lp[usable]
    expected = original.log_densities(points)
    gradients = original.log_densities_and_gradients(points)[1]
    size = 1 + np.abs(lp)
    sensitivity = (np.abs(gradients) * (1 + np.abs(points))).sum(axis=1)
    rounding = 10.0 ** (2 - digits) * (size + sensitivity)
    return is_constant(expected - lp, relative_tolerance(problem) * size + rounding)


def is_constant(gap: Array, tolerance: Array) -> bool:
    """Whether all the gaps are equal, each within its own tolerance."""
    if not np.isfinite(gap).all():
        return False
    best = np.argmin(tolerance)
    return bool(np.all(np.abs(gap - gap[best]) <= tolerance + tolerance[best]))


def verified_rows(draws: Mapping[str, Array]) -> Array:
    """The indices of the draws at which a fit is verified."""
    return terms.spaced(count(draws), FIT_POINTS)


def verified(problem: Problem, tree: xr.DataTree) -> Problem:
    """The problem itself if its derivations reproduce this fit's density, or with them withheld."""
    problem = problem.under_seed(int(tree.attrs["seed"]))
    if isinstance(problem.derivation.totals, Refusal):
        return problem
    draws = parameters_of(problem, tree["posterior"])
    rows = verified_rows(draws)
    stats = tree["sample_stats"] if "sample_stats" in tree.children else xr.DataTree()
    lp = np.ravel(stats["lp"])[rows] if "lp" in stats and keeps_lp(problem) else None
    try:
        program, draws = original(problem), take(draws, rows)
        why = mismatch(problem, program, draws)
        run = run_of(tree)
        digits = (run.sig_figs if isinstance(run, NutsRun) else None) or _ALL_DIGITS
        if lp is not None and not follows_lp(problem, program, draws, lp, digits):
            why = "they do not add up to the sampler's lp__"
    except (EngineError, NotDerivableError) as error:
        why = f"they cannot be evaluated ({str(error).strip().splitlines()[0]})"
    if why is None:
        return problem
    span = problem.program.model[0].span if problem.program.model else Span()
    reason = f"the derived terms failed verification and are withheld: {why}"
    remedy = "define `log_lik` and `y_rep` in generated quantities"
    return replace(problem, withheld=Refusal(span, reason, remedy))


def findings(
    problem: Problem, tree: xr.DataTree, certified: Iterable[Finding] = ()
) -> list[Finding]:
    """The findings on a problem that `verified` returned, including the `certified` ones."""
    totals = problem.derivation.totals
    if isinstance(totals, Refusal):
        verdict = Verdict.WARNING if problem.withheld else Verdict.NOT_CHECKED
        results = [finding("derivation", verdict, totals)]
    else:
        message = "The derived log prior and log-likelihood add up to the program's log density"
        draws = parameters_of(problem, tree["posterior"])
        if (tried := len(verified_rows(draws))) < count(draws):
            message += f" at the {tried} of {count(draws):,} draws that were tried"
        results = [Finding("derivation", Verdict.PASS, f"{message}.")]
    results += certified
    results += (finding("jacobian", Verdict.WARNING, w) for w in problem.derivation.warnings)
    for check in (failed_quantities, check_log_lik, check_y_rep):
        results += check(problem, tree)
    return results


def finding(check: str, verdict: Verdict, refusal: Refusal) -> Finding:
    """A refusal as a finding."""
    reason, remedy = (text[0].upper() + text[1:] + "." for text in (refusal.reason, refusal.remedy))
    return Finding(check, verdict, reason, remedy, refusal.span.line or None, refusal.span.file)
