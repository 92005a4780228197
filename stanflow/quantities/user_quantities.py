"""The user's own generated quantities, compared with what was derived."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from stanflow import engines
from stanflow.arrays import Array, by_chain, count, take
from stanflow.derive.result import Refusal
from stanflow.errors import NotDerivableError
from stanflow.findings import Finding, Verdict
from stanflow.language.walk import declared_by
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import label, parameters_of, stored_name
from stanflow.quantities.kinds import laws
from stanflow.quantities.replicates import simulate
from stanflow.quantities.replicates.user_replicates import user_replicate_names
from stanflow.runs import run_of

COMPARED_DRAWS = 40


def _about(
    problem: Problem, name: str, verdict: Verdict, message: str, advice: str = ""
) -> Finding:
    """A finding at the declaration of the generated quantity `name`."""
    span = problem.declarations[name].span
    return Finding(f"own {name}", verdict, message, advice, span.line, span.file)


def with_log_lik(problem: Problem, tree: xr.DataTree) -> xr.DataTree:
    """The fit, with the user's `log_lik` computed again if it was dropped and none is derived."""
    if not isinstance(problem.derivation.pointwise, Refusal) or "log_lik" in tree["posterior"]:
        return tree
    if "log_lik" not in (run_of(tree).dropped or ()):
        return tree
    others = tuple(name for name in engines.optional_outputs(problem.program) if name != "log_lik")
    lean = replace(problem, source=engines.without_outputs(problem.source, others))
    evaluator, posterior = lean.evaluator(), tree["posterior"].to_dataset()
    draws = parameters_of(problem, posterior)
    if "log_lik" in evaluator.generated:
        values = evaluator.generate(draws, seed=int(tree.attrs["seed"])).values
    else:
        values = evaluator.constrain(evaluator.unconstrain(draws), transformed=True)
    if "log_lik" not in values:  # it has no elements
        return tree
    log_lik = by_chain({"log_lik": values["log_lik"]}, posterior.sizes.get("chain", 1))
    whole = tree.copy()
    whole["posterior"] = posterior.assign(label(problem, log_lik))
    return whole


def _all_missing(values: Array) -> Array:
    """Whether each `(chain, draw)` is NaN throughout, found without a mask as large as `values`."""
    return np.asarray(np.isnan(np.fmax.reduce(values, axis=tuple(range(2, values.ndim)))))


def failed_quantities(problem: Problem, tree: xr.DataTree) -> Iterator[Finding]:
    """Warn if the generated quantities block failed in some draws."""
    declared = declared_by(problem.program.generated_quantities)
    names = [name for name in declared if stored_name(name) in tree["posterior"].data_vars]
    rows = [np.asarray(tree["posterior"][stored_name(name)]) for name in names]
    failed = np.all([_all_missing(values) for values in rows], axis=0)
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


def check_log_lik(problem: Problem, tree: xr.DataTree) -> Iterator[Finding]:
    """Compare the user's `log_lik` with the derived terms, or else with their total."""
    if "log_lik" not in tree["posterior"]:
        return
    draws = parameters_of(problem, tree["posterior"])
    given = np.asarray(tree["posterior"]["log_lik"])
    given = given.reshape(given.shape[0] * given.shape[1], -1)
    if len(unset := np.flatnonzero(np.isnan(np.fmax.reduce(given, axis=0))) + 1):
        listed = ", ".join(map(str, unset[:5])) + (", ..." if len(unset) > 5 else "")
        message = (
            f"Your log_lik is never set at {len(unset)} of {given.shape[1]} elements: {listed}."
        )
        yield _about(problem, "log_lik", Verdict.WARNING, message, "Check the index in its loop.")
        return
    if isinstance(problem.derivation.totals, Refusal):
        return
    rows = np.flatnonzero(~np.isnan(given.max(axis=1)))[:: max(1, len(given) // COMPARED_DRAWS)]
    given, draws = given[rows], take(draws, rows)
    derived, user = terms.totals(problem, draws).likelihood, given.sum(axis=1)
    if not isinstance(problem.derivation.pointwise, Refusal):
        each = np.concatenate(list(terms.pointwise_blocks(problem, draws, size=10**6)), axis=1)
        if each.shape == given.shape:
            derived, user = np.sort(each), np.sort(given)
    if np.allclose(derived, user, rtol=1e-4, atol=1e-4):
        message = f"Your log_lik agrees with the model block, at the {len(rows)} draws compared."
        yield _about(problem, "log_lik", Verdict.PASS, message)
        return
    shifted = np.allclose(derived - user, (derived - user)[:1], atol=1e-4 * np.abs(derived).max())
    sums = [float(np.mean(v.reshape(len(v), -1).sum(axis=1))) for v in (user, derived)]
    yield _about(
        problem,
        "log_lik",
        Verdict.NOTE if shifted else Verdict.WARNING,
        f"Your log_lik differs from the model block{' by a constant' * shifted}: it sums to "
        f"{sums[0]:.6g} on average, and the likelihood to {sums[1]:.6g}.",
        "Check its indices, arguments and constants.",
    )


def _signs(own: Array, a: Array, b: Array) -> tuple[float, float]:
    """The sums of the signs that compare one replicate's location and spread with derived ones'."""
    return np.nansum(np.sign(own - a)), np.nansum(np.sign(np.abs(own - b) - np.abs(a - b)))


def check_y_rep(problem: Problem, tree: xr.DataTree) -> Iterator[Finding]:
    """Test that the user's replicates are exchangeable with derived ones from the same draws.

    Two sign tests compare them, one for location and one for spread.
    """
    names = {
        y: name for y, name in user_replicate_names(problem).items() if name in tree["posterior"]
    }
    if not names or isinstance(problem.derivation.replicates, Refusal):
        return
    draws = parameters_of(problem, tree["posterior"])
    rows = terms.spaced(count(draws), 200)
    try:
        first, second = (
            simulate.replicates(problem, take(draws, rows), seed=seed).values for seed in (1, 2)
        )
    except NotDerivableError:
        return
    for outcome, name in names.items():
        user = np.asarray(tree["posterior"][name])
        user, circle = user.reshape(-1, *user.shape[2:]), laws(problem)[outcome].circle
        own = (circle.wrap(user[row]) if circle else user[row] for row in rows)
        by_draw = np.array(list(map(_signs, own, first[outcome], second[outcome])))
        spread = np.sqrt(np.maximum(1.0, np.sum(by_draw**2, axis=0)))
        largest_z = np.max(np.abs(by_draw.sum(axis=0)) / spread)
        if largest_z > 4.5:
            message = (
                f"Your {name} does not follow the distribution of {outcome} in the model block."
            )
            advice = "Check its generator and arguments; the checks use the derived replicates."
            yield _about(problem, name, Verdict.WARNING, message, advice)
        else:
            message = f"Your {name} agrees with the model block, at the {len(rows)} draws compared."
            yield _about(problem, name, Verdict.PASS, message)
