"""The two integrals whose ratio is the evidence: Z(prior x likelihood) and Z(prior)."""

import math
import zlib
from dataclasses import replace

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, count, draw_size, take
from stanflow.comparison.evidence.bridge import Integral, bridge
from stanflow.comparison.evidence.funnels import coordinates_for, without_funnels
from stanflow.comparison.evidence.missed_modes import (
    require_no_missed_mode,
    require_no_missed_scale,
)
from stanflow.derive.result import Refusal
from stanflow.diagnostics.computation import diagnose
from stanflow.diagnostics.trust import complaints, require_trusted
from stanflow.dialect import either
from stanflow.engines import Evaluator
from stanflow.engines.columns import to_json
from stanflow.errors import NotDerivableError
from stanflow.findings import VERIFICATION_TOLERANCE, Finding, Verdict
from stanflow.inference import registry
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.language.tree import Type
from stanflow.language.walk import find
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.prior.draw import draw_prior
from stanflow.runs import GridRun, NutsRun, is_chain, nuts_settings, run_of

_FIRST_DRAWS = 4000
_CHAINS = 4
_ROUNDS = 3
_ADAPT_DELTAS = (None, 0.99, 0.999)
_MOST_NUMBERS = 20_000_000
# Stan's densities on these sets are with respect to measures of its own choosing. Bridging both
# integrals in the same unconstrained space makes that choice cancel.
_OWN_MEASURE = ("unit_vector", "sum_to_zero_vector", "sum_to_zero_matrix")


def prior_integral(problem: Problem, *, mcse: float, max_draws: int, seed: int) -> Integral:
    """Z(prior): the prior's mass within the declared bounds, or else a bridge sampling estimate.

    An improper prior is refused.
    """
    if not problem.program.parameters:
        return Integral(float(terms.totals(problem, {}).prior.sum()), 0.0)
    own_measure = any(t.name in _OWN_MEASURE for t in find(Type, problem.program.parameters))
    # Each model has its own random numbers, or the errors of a Bayes factor would not add.
    stream = zlib.crc32((problem.source.text + to_json(problem.data)).encode())
    draws = _FIRST_DRAWS
    for attempt in range(_ROUNDS):
        prior = draw_prior(problem, draws, seed=_seed(seed, stream, attempt))
        require_trusted(prior, "the evidence")
        if prior.log_mass is not None and not own_measure:
            integral = Integral(prior.log_mass, prior.log_mass_mcse or 0.0)
        else:
            evaluator = problem.evaluator(problem.derivation.prior_only)
            integral = _bridged(problem, evaluator, prior.values, 1, seed, likelihood=False)
        size = draw_size(prior.values)
        draws, before = _draws_needed(draws, integral.mcse / mcse, max_draws, size), draws
        if draws == before:
            break
    return integral


def posterior_integral(
    problem: Problem, tree: xr.DataTree, *, mcse: float, max_draws: int, seed: int
) -> tuple[Integral, list[Finding]]:
    """Z(prior x likelihood), from the fit's draws if they are good enough, or else new ones."""
    evaluator = problem.evaluator()
    if evaluator.size == 0:
        totals = terms.totals(problem, {})
        return Integral(float(totals.prior.sum() + totals.likelihood.sum()), 0.0), []
    run = run_of(tree)
    error = run.log_integral_error if isinstance(run, GridRun) else None
    if (
        isinstance(run, GridRun)
        and error is not None
        and error <= mcse
        and diagnose(problem, tree).ok
    ):
        points = evaluator.unconstrain(parameters_of(problem, tree.children["posterior"]))
        constant = _constants(problem, evaluator, points, likelihood=True)
        message = "It is a sum over the grid, with the grid's error."
        note = Finding("evidence", Verdict.NOTE, message)
        return Integral(run.log_integral + constant, error), [note]
    notes = []
    draws, level = _FIRST_DRAWS, 0
    reason = "" if is_chain(tree) else f"Draws by {tree.attrs['method']} are not exact enough"
    for attempt in range(_ROUNDS + 1):
        if attempt or reason:
            tree = _refit(problem, tree, draws, level=level, seed=_seed(seed, attempt))
        chains = tree["posterior"].sizes["chain"]
        draws = chains * tree["posterior"].sizes["draw"]
        diagnosis = diagnose(problem, tree)
        if not diagnosis.ok:
            if level == len(_ADAPT_DELTAS) - 1 or attempt == _ROUNDS:
                raise NotDerivableError(
                    "the evidence needs sound draws, and a longer, more careful NUTS run failed "
                    f"its checks too: {complaints(diagnosis.findings)} "
                    f"Follow the advice of {either(python='fit.diagnose()', shell='its report')} "
                    "first."
                )
            reason = reason or "The draws failed their checks"
            if not level:
                draws = max(min(2 * draws, max_draws), 4 * _FIRST_DRAWS)
            level += 1
            continue
        values = parameters_of(problem, tree.children["posterior"])
        integral = _bridged(problem, evaluator, values, chains, seed, likelihood=True)
        draws, before = _draws_needed(draws, integral.mcse / mcse, max_draws, evaluator.size), draws
        if draws == before:
            break
        reason = reason or f"The fit's {before:,} draws left an error of {integral.mcse:.2g}"
    if reason:
        message = f"{reason}, so the evidence rests on {integral.draws:,} new draws by NUTS."
        notes.append(Finding("evidence", Verdict.NOTE, message))
    return integral, notes


def draws_that_fit(size: int) -> int:
    """The most new draws of `size` parameters that are held in memory."""
    return _MOST_NUMBERS // max(size, 1)


def _draws_needed(draws: int, excess: float, max_draws: int, size: int) -> int:
    """How many draws should divide the error by `excess`, or `draws` if little would be gained."""
    if excess <= 1:
        return draws
    most = min(max_draws, draws_that_fit(size))
    wanted = math.ceil(min(draws * max(1.5 * excess**2, 2), most))
    return wanted if wanted > 1.2 * draws else draws


def _refit(
    problem: Problem, tree: xr.DataTree, draws: int, *, level: int, seed: int
) -> xr.DataTree:
    """NUTS again, with chains that start at the fit's draws, so that no mode it found is lost.

    A higher `level` raises `adapt_delta`.
    """
    posterior = tree.children["posterior"]
    earlier = nuts_settings(tree)
    settings = {name: earlier.get(name) for name in ("adapt_delta", "max_treedepth", "keep")}
    if least := _ADAPT_DELTAS[level]:
        settings["adapt_delta"] = max(settings["adapt_delta"] or 0, least)
    if isinstance(run := run_of(tree), NutsRun) and run.reparameterized:
        # Its pilot run found one mode, and initial values would bring back the funnel.
        settings |= {"chains": _CHAINS, "draws": math.ceil(draws / _CHAINS)}
        return registry.run(problem, "nuts", seed=problem.refit_seed(seed), **settings)
    values = parameters_of(problem, posterior)
    known = posterior.sizes["chain"] if is_chain(tree) else 2 * _CHAINS
    last = take(values, np.arange(1, known + 1) * count(values) // known - 1)
    evaluator = problem.evaluator()
    finite = np.isfinite(evaluator.log_densities(evaluator.unconstrain(last)))
    inits = [  # a chain that stuck where its density overflows starts afresh
        {name: value[row] for name, value in last.items() if "." not in name and usable}
        for row, usable in enumerate(finite)
    ]
    inits += [{}] * (_CHAINS - known if is_chain(tree) else _CHAINS)
    settings |= {"inits": inits, "chains": len(inits), "draws": math.ceil(draws / len(inits))}
    return registry.run(problem, "nuts", seed=problem.refit_seed(seed), **settings)


def _bridged(
    problem: Problem,
    evaluator: Evaluator,
    values: Draws,
    chains: int,
    seed: int,
    *,
    likelihood: bool,
) -> Integral:
    """Bridge sampling on the unconstrained scale, with the constants that Stan drops put back."""
    points = evaluator.unconstrain(values)
    if lost := int((~np.isfinite(points)).any(axis=1).sum()):
        raise NotDerivableError(
            f"{lost:,} of {len(points):,} draws lie on or outside their declared bounds, where "
            "the evidence cannot use them. If they were rounded, sample again with more digits "
            "(CmdStan's sig_figs); otherwise use priors with less weight at the bounds."
        )
    # Two fits with the same seed must not share their proposals.
    rng = np.random.default_rng([seed, zlib.crc32(points.tobytes())])
    _restore_radii(problem, evaluator, values, points, rng)
    constant = _constants(problem, evaluator, points, likelihood=likelihood)
    coordinates = coordinates_for(problem, values, points) if likelihood else AsWritten(problem)
    moved = without_funnels(coordinates, values, points)
    density, draws = moved or (evaluator.log_densities, points)
    integral = bridge(density, draws.reshape(chains, -1, evaluator.size), rng)
    if likelihood and math.isfinite(integral.log_value):
        require_no_missed_scale(coordinates, values, chains)
        require_no_missed_mode(problem, points, integral.log_value, seed)
    return replace(integral, log_value=integral.log_value + constant)


def _restore_radii(
    problem: Problem, evaluator: Evaluator, values: Draws, points: Array, rng: np.random.Generator
) -> None:
    """Stan samples a unit vector with a chi-distributed length, which the draws do not keep."""
    for declaration in problem.program.parameters:
        if not any(t.name == "unit_vector" for t in find(Type, declaration)):
            continue
        if declaration.type.slots:
            reason = "the evidence cannot be computed with a unit vector inside a tuple."
            remedy = "declare it on its own"
            raise problem.error(Refusal(declaration.span, reason, remedy))
        few, name = take(values, slice(10)), declaration.name
        flipped = evaluator.unconstrain(few | {name: -few[name]})
        columns = np.flatnonzero((flipped != evaluator.unconstrain(few)).any(axis=0))
        length = few[name].shape[-1]
        radii = np.sqrt(rng.chisquare(length, (len(points), len(columns) // length)))
        points[:, columns] *= np.repeat(radii, length, axis=1)


def _constants(problem: Problem, evaluator: Evaluator, points: Array, *, likelihood: bool) -> float:
    """The constants that Stan drops from the evaluator's log density.

    Every draw is tried, since a branch that few of them take may drop other constants.
    """
    some = points[np.isfinite(points).all(axis=1)]
    totals = terms.totals(problem, evaluator.constrain(some))
    full = totals.prior.sum(axis=1) + terms.log_jacobian(problem, some)
    if likelihood:
        full = full + totals.likelihood
    dropped = full - evaluator.log_densities(some)
    if not np.ptp(dropped) <= 1e-4 + VERIFICATION_TOLERANCE * np.abs(full).max():
        raise NotDerivableError(
            "the evidence cannot be computed: what Stan drops from this program's density differs "
            "from draw to draw. Write each `~` statement as `target += ..._lpdf(...)`."
        )
    return float(np.median(dropped))


def _seed(*entropy: int) -> int:
    return int(np.random.default_rng(entropy).integers(2**31))
