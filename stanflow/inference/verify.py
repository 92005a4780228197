"""Checking what was derived against the program's own log density.

Log prior + log-likelihood + the log Jacobian of the declared constraints must differ from `lp__`
by a constant. That cannot vouch for roles, for constants, or for the split into observations.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from stanflow.derive.flow import calls
from stanflow.derive.result import Refusal
from stanflow.engines import Evaluator
from stanflow.errors import EngineError, NotDerivableError, ProgramError
from stanflow.findings import VERIFICATION_TOLERANCE, Finding, Verdict
from stanflow.inference import simulate, terms
from stanflow.inference.draws import Array, count, info_of, parameters_of, take
from stanflow.inference.own import own_replicates
from stanflow.language.tree import Declaration, Span
from stanflow.problem import Problem

FIT_POINTS = 40
DISPERSED_POINTS = 10


def mismatch(problem: Problem, original: Evaluator, draws: Mapping[str, Array]) -> str | None:
    """What is wrong with the derived terms at these draws and around them, if anything."""
    points = original.unconstrain(draws) if draws else np.zeros((1, 0))
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return "the draws do not meet their constraints; write them with sig_figs=17"
    rng = np.random.default_rng(0)
    around = points[rng.integers(len(points), size=DISPERSED_POINTS)]
    spread = 3 * points.std(axis=0) + 0.05
    points = np.concatenate([points, around + spread * rng.normal(size=around.shape)])
    values = original.constrain(points)
    if values:
        # Values are what the derived programs take, so use the points that those stand for.
        points = original.unconstrain(values)
    expected = original.log_densities(points)
    finite = np.isfinite(expected) & np.isfinite(points).all(axis=1)
    if not finite.any():
        return "the program's log density is not finite at the draws"
    points, expected = points[finite], expected[finite]
    values = take(values, finite) or {"": points}
    totals = terms.totals(problem, values)
    parts = np.column_stack([totals.prior, totals.likelihood, terms.log_jacobian(problem, points)])
    tolerance = VERIFICATION_TOLERANCE * (1 + np.abs(parts).sum(axis=1) + np.abs(expected))
    if not _constant(parts.sum(axis=1) - expected, tolerance):
        return "they do not add up to the program's log density"
    if not isinstance(problem.derivation.pointwise, Refusal):
        each = terms.pointwise(problem, values).values()
        summed = np.sum([v.reshape(len(v), -1).sum(axis=1) for v in each], axis=0)
        if not np.all(np.abs(summed - totals.likelihood) <= tolerance):
            return "the observations' terms do not add up to the likelihood"
    return None


def keeps_lp(problem: Problem) -> bool:
    """Whether `lp__` follows from the draws: that of a unit vector holds a radius which they lack."""
    kinds = {declaration.type.name for declaration in problem.program.parameters}
    return bool(kinds) and "unit_vector" not in kinds


def follows_lp(original: Evaluator, draws: Mapping[str, Array], lp: Array, digits: int) -> bool:
    """Whether a sampler's `lp__` is this log density, to the digits that its draws have."""
    points = original.unconstrain(draws)
    usable = np.isfinite(points).all(axis=1)
    if not usable.any():
        return True
    points, lp = points[usable], lp[usable]
    expected = original.log_densities(points)
    gradients = np.array([original.log_density_gradient(point)[1] for point in points])
    size = 1 + np.abs(lp)
    rounding = 10.0 ** (2 - digits) * (
        size + (np.abs(gradients) * (1 + np.abs(points))).sum(axis=1)
    )
    return _constant(expected - lp, VERIFICATION_TOLERANCE * size + rounding)


def _constant(gap: Array, tolerance: Array) -> bool:
    if not np.isfinite(gap).all():
        return False
    best = np.argmin(tolerance)
    return bool(np.all(np.abs(gap - gap[best]) <= tolerance + tolerance[best]))


def verified(problem: Problem, tree: xr.DataTree) -> Problem:
    """The problem itself if its derivations reproduce this fit's density, or with them withheld."""
    random = any(name.endswith("_rng") for name in calls(problem.program.transformed_data))
    if random and tree.attrs["method"] == "nuts":
        problem = replace(problem, data_seed=int(tree.attrs["seed"]))
    if isinstance(problem.derivation.totals, Refusal):
        return problem
    draws = parameters_of(problem, tree["posterior"])
    rows = np.unique(np.linspace(0, count(draws) - 1, FIT_POINTS).astype(int))
    stats = tree["sample_stats"] if "sample_stats" in tree.children else xr.DataTree()
    lp = stats["lp"].values.ravel()[rows] if "lp" in stats and keeps_lp(problem) else None
    try:
        original, draws = problem.evaluator(), take(draws, rows)
        why = mismatch(problem, original, draws)
        digits = int(info_of(tree).get("sig_figs", 17))
        if lp is not None and not follows_lp(original, draws, lp, digits):
            why = "they do not add up to the sampler's lp__"
    except (EngineError, ProgramError) as error:
        why = f"they cannot be evaluated ({str(error).strip().splitlines()[0]})"
    if why is None:
        return problem
    model = problem.program.model
    return replace(
        problem,
        withheld=Refusal(
            model[0].span if model else Span(),
            f"the derived terms failed verification and are withheld: {why}",
            "define `log_lik` and `y_rep` in generated quantities",
        ),
    )


def findings(problem: Problem, tree: xr.DataTree) -> list[Finding]:
    """On a problem that `verified` has returned."""
    totals = problem.derivation.totals
    if isinstance(totals, Refusal):
        verdict = Verdict.WARNING if problem.withheld else Verdict.NOT_CHECKED
        found = [_finding("derivation", verdict, totals)]
    else:
        message = "The derived log prior and log-likelihood add up to the program's log density."
        found = [Finding("derivation", Verdict.PASS, message)]
    found += (_finding("jacobian", Verdict.WARNING, w) for w in problem.derivation.warnings)
    return [
        *found,
        *_failed_quantities(problem, tree),
        *own_log_lik(problem, tree),
        *_own_replicates(problem, tree),
    ]


def _finding(check: str, verdict: Verdict, refusal: Refusal) -> Finding:
    reason, remedy = (text[0].upper() + text[1:] + "." for text in (refusal.reason, refusal.remedy))
    return Finding(check, verdict, reason, remedy, refusal.span.line or None, refusal.span.file)


def _about(
    problem: Problem, name: str, verdict: Verdict, message: str, advice: str = ""
) -> Finding:
    span = problem.declarations[name].span
    return Finding(f"own {name}", verdict, message, advice, span.line, span.file)


def _failed_quantities(problem: Problem, tree: xr.DataTree) -> Iterator[Finding]:
    declared = (s for s in problem.program.generated_quantities if isinstance(s, Declaration))
    names = [d.name for d in declared if d.name in tree["posterior"].data_vars]
    rows = [tree["posterior"][name].values for name in names]
    failed = np.all([np.isnan(v).reshape(*v.shape[:2], -1).all(axis=2) for v in rows], axis=0)
    if names and failed.any():
        yield Finding(
            "generated quantities",
            Verdict.WARNING,
            f"The program's generated quantities failed in {failed.sum()} of {failed.size} draws.",
            "Look for a bound or an argument that some draws violate. The other results do not "
            "depend on them.",
            problem.declarations[names[0]].span.line,
            numbers={"failed": int(failed.sum())},
        )


def own_log_lik(problem: Problem, tree: xr.DataTree) -> Iterator[Finding]:
    """The user's `log_lik` against the derived terms, or against their total."""
    if "log_lik" not in tree["posterior"]:
        return
    draws = parameters_of(problem, tree["posterior"])
    own = tree["posterior"]["log_lik"].values
    own = own.reshape(own.shape[0] * own.shape[1], -1)
    if len(unset := np.flatnonzero(np.isnan(own).all(axis=0)) + 1):
        listed = ", ".join(map(str, unset[:5])) + (", ..." if len(unset) > 5 else "")
        message = f"Your log_lik is never set at {len(unset)} of {own.shape[1]} elements: {listed}."
        yield _about(problem, "log_lik", Verdict.WARNING, message, "Check the index in its loop.")
        return
    if isinstance(problem.derivation.totals, Refusal):
        return
    rows = np.flatnonzero(~np.isnan(own).any(axis=1))[:: max(1, len(own) // FIT_POINTS)]
    own, draws = own[rows], take(draws, rows)
    ours, theirs = terms.totals(problem, draws).likelihood, own.sum(axis=1)
    if not isinstance(problem.derivation.pointwise, Refusal):
        each = np.concatenate(list(terms.pointwise_blocks(problem, draws, size=10**6)), axis=1)
        if each.shape == own.shape:
            ours, theirs = np.sort(each), np.sort(own)
    if np.allclose(ours, theirs, rtol=1e-4, atol=1e-4):
        yield _about(problem, "log_lik", Verdict.PASS, "Your log_lik agrees with the model block.")
        return
    shifted = np.allclose(ours - theirs, (ours - theirs)[:1], atol=1e-4 * np.abs(ours).max())
    sums = [float(np.mean(v.reshape(len(v), -1).sum(axis=1))) for v in (theirs, ours)]
    yield _about(
        problem,
        "log_lik",
        Verdict.NOTE if shifted else Verdict.WARNING,
        f"Your log_lik differs from the model block{' by a constant' * shifted}: it sums to "
        f"{sums[0]:.6g} on average, and the likelihood to {sums[1]:.6g}.",
        "Check its indices, arguments and constants.",
    )


def _own_replicates(problem: Problem, tree: xr.DataTree) -> Iterator[Finding]:
    """The user's replicates and ours, from the same draws, must be exchangeable."""
    own = {y: name for y, name in own_replicates(problem).items() if name in tree["posterior"]}
    if not own or isinstance(problem.derivation.replicates, Refusal):
        return
    draws = parameters_of(problem, tree["posterior"])
    rows = np.unique(np.linspace(0, count(draws) - 1, 200).astype(int))
    try:
        first, second = (
            simulate.replicates(problem, take(draws, rows), seed=seed).values for seed in (1, 2)
        )
    except NotDerivableError:
        return
    for outcome, name in own.items():
        theirs = tree["posterior"][name].values
        theirs = theirs.reshape(-1, *theirs.shape[2:])[rows]
        a, b = first[outcome], second[outcome]
        worst = 0.0
        for signs in (np.sign(theirs - a), np.sign(np.abs(theirs - b) - np.abs(a - b))):
            by_draw = np.nansum(signs.reshape(len(rows), -1), axis=1)
            worst = max(worst, abs(by_draw.sum()) / np.sqrt(max(1.0, np.sum(by_draw**2))))
        if worst > 4.5:
            message = (
                f"Your {name} does not follow the distribution of {outcome} in the model block."
            )
            advice = "Check its generator and arguments; the checks use the derived replicates."
            yield _about(problem, name, Verdict.WARNING, message, advice)
        else:
            yield _about(problem, name, Verdict.PASS, f"Your {name} agrees with the model block.")
