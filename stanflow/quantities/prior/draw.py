"""Draws from the prior: by ancestral (forward) sampling where possible, and otherwise by NUTS."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stanflow import engines
from stanflow.arrays import Draws, count, take
from stanflow.derive.emit.priors.forward_prior import MEASURED
from stanflow.derive.result import Refusal
from stanflow.errors import EngineError, StanflowError
from stanflow.findings import Finding, Verdict, judge_rhat
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prior import certificate
from stanflow.quantities.prior.design import for_simulation, without_outcomes

LEAST_ACCEPTANCE = 0.01
WEIGHED_PROPOSALS = 20_000
VALUES_AT_ONCE = 20_000_000
LARGEST_PROPRIETY_TEST = 2_000
CHECK = "prior sampling"
_BATCHES_READ = 40
# Stan's errors name the value that was rejected. These values come from rounding, not the prior.
_OVERFLOW = re.compile(r"\bis (-?inf|-?0),|overflow|no probability")


@dataclass(frozen=True)
class PriorDraws:
    """Draws of the parameters and transformed parameters, `(draws, ...)`.

    `log_mass` is the log of the integral of the prior as written, if forward sampling estimates it.
    `lost` is the share of the prior that has no draws because its values overflow.
    """

    values: Draws
    method: str
    acceptance: float = 1.0
    log_mass: float | None = None
    log_mass_mcse: float | None = None
    findings: tuple[Finding, ...] = ()
    lost: float = 0.0

    @property
    def trusted(self) -> bool:
        return all(finding.verdict != Verdict.FAIL for finding in self.findings)


def draw_prior(problem: Problem, draws: int = 1000, *, seed: int) -> PriorDraws:
    """Draw every parameter forward, or else some by NUTS and the rest forward, or all by NUTS."""
    problem = for_simulation(problem)
    require_room(problem, draws)
    drawn = _draw_all(problem, draws, seed)
    return replace(drawn, values=without_outcomes(problem, drawn.values, {*problem.binding.absent}))


def require_room(problem: Problem, draws: int) -> None:
    """Refuse a number of draws that is none, or that would not fit in memory."""
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise StanflowError(f"draws must be a whole number, at least 1, not {draws!r}")
    without_quantities = replace(problem.program, generated_quantities=())
    engines.require_memory_for_draws(without_quantities, problem.data, draws)


def _draw_all(problem: Problem, draws: int, seed: int) -> PriorDraws:
    problem.require(problem.derivation.prior_only)
    if not problem.program.parameters:
        return PriorDraws({}, "forward", log_mass=0.0, log_mass_mcse=0.0)
    derivation, notes = problem.derivation, list[Finding]()
    coverage = derivation.prior_coverage
    if not isinstance(coverage, Refusal) and terms.is_covered(problem, coverage):
        if drawn := certified(problem, derivation.prior_draws, draws, seed, {}, notes):
            return drawn
        if isinstance(derivation.prior_sampled, str) and isinstance(derivation.prior_rest, str):
            part = _by_nuts(problem, derivation.prior_sampled, max(draws, 2000), seed)
            if drawn := certified(problem, derivation.prior_rest, draws, seed, part.values, notes):
                findings = (*notes, *part.findings, *drawn.findings)
                return replace(
                    drawn, method="nuts", log_mass=None, log_mass_mcse=None, findings=findings
                )
    drawn = _by_nuts(problem, problem.require(derivation.prior_only), draws, seed)
    return replace(drawn, findings=(*notes[:1], *drawn.findings))


def certified(
    problem: Problem, code: str | Refusal, draws: int, seed: int, given: Draws, notes: list[Finding]
) -> PriorDraws | None:
    """Forward draws that pass their certificate, or None. A failure is added to `notes`."""
    if isinstance(code, Refusal):
        return None
    try:
        evaluator = problem.evaluator(code)
    except EngineError:
        return None
    rng = np.random.default_rng(seed)
    declared = {declaration.name for declaration in problem.program.parameters}
    shapes = evaluator.parameters | evaluator.generated
    needed = certificate.draws_needed(sum(math.prod(shapes.get(n, (0,))) for n in declared))
    drawn = _forward(problem, evaluator, max(draws, needed), rng, given)
    if drawn is None:
        return None

    def again(more: int) -> Draws | None:
        fresh = _forward(problem, evaluator, more, rng, given)
        return fresh.values if fresh else None

    if why := certificate.fault(problem, drawn.values, again, given=given):
        notes.append(Finding(CHECK, Verdict.NOTE, f"Forward draws were set aside: {why}."))
        return None
    return replace(drawn, values=take(drawn.values, slice(draws)))


def _forward(
    problem: Problem,
    evaluator: engines.Evaluator,
    draws: int,
    rng: np.random.Generator,
    given: Draws,
) -> PriorDraws | None:
    """Forward draws, each conditional on one of the `given` draws; None if too few are accepted."""
    name = f"{problem.derivation.prefix}log_weight"
    width = sum(int(np.prod(shape)) for shape in evaluator.generated.values())
    batch = max(1, min(max(draws, 200), VALUES_AT_ONCE // width))

    def propose(size: int) -> engines.Generated:
        base = take(given, np.resize(rng.permutation(count(given)), size)) if given else {}
        proposed = evaluator.generate(base, seed=int(rng.integers(2**31)), draws=size)
        return replace(proposed, values=proposed.values | base)

    weights, thresholds, failed = np.empty(0), np.empty(0), 0
    kept: Draws = {}
    while True:
        proposed = propose(batch)
        failed += int(proposed.failed.sum())
        new = np.nan_to_num(proposed.values.pop(name), nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
        weights = np.concatenate([weights, new])
        top = weights.max()
        # Rejection sampling: a draw is accepted if weight / uniform reaches the largest weight.
        thresholds = np.concatenate([thresholds, new - np.log(rng.uniform(size=batch))])
        kept = {k: np.concatenate([kept[k], v]) if kept else v for k, v in proposed.values.items()}
        accepted = np.isfinite(thresholds) & (thresholds >= top)
        kept, thresholds = take(kept, accepted), thresholds[accepted]
        acceptance = len(thresholds) / len(weights)
        if acceptance < LEAST_ACCEPTANCE and len(weights) >= 10 / LEAST_ACCEPTANCE:
            return None
        equal_weights = np.ptp(weights) < 1e-9 if np.isfinite(weights).all() else False
        enough = equal_weights or len(weights) >= min(WEIGHED_PROPOSALS, VALUES_AT_ONCE // width)
        if len(thresholds) >= draws and enough:
            break
    lost, error = _overflowing(propose, failed / len(weights), batch)
    drawn = PriorDraws(take(kept, slice(draws)), "forward", acceptance, lost=lost)
    if lost:
        message = (
            f"About {100 * lost:.2g}% of the prior's draws overflow and are left out ({error}), "
            "so the prior is wider than the rest show."
        )
        advice = "Give the scales priors that keep them well away from 0 and from infinity."
        drawn = replace(drawn, findings=(Finding(CHECK, Verdict.WARNING, message, advice),))
    if any(d.type.name not in MEASURED for d in problem.program.parameters):
        return drawn
    # Draws that overflowed are part of the prior, and are given the mean weight of the rest.
    ratios = np.exp(weights - top)
    mcse = float(ratios.std() / ratios.mean() / np.sqrt(len(ratios)))
    log_mass = float(top + np.log(ratios.mean()) - np.log1p(-lost))
    return replace(drawn, log_mass=log_mass, log_mass_mcse=mcse)


def _overflowing(
    propose: Callable[[int], engines.Generated], failed: float, most: int
) -> tuple[float, str]:
    """The share of proposals that fail by overflow, and one such error.

    Other failures are rejections by the program, so those proposals are not part of its prior.
    """
    if not failed:
        return 0.0, ""
    size = min(math.ceil(1 / failed), most)
    errors = [error for _ in range(_BATCHES_READ) if (error := propose(size).error)]
    overflows = [error for error in errors if _OVERFLOW.search(error)]
    return (failed * len(overflows) / len(errors), overflows[0]) if overflows else (0.0, "")


def _by_nuts(problem: Problem, code: str, draws: int, seed: int) -> PriorDraws:
    """Sample the prior by NUTS, with a finding on whether the draws can be trusted."""
    from arviz_stats.base import array_stats

    evaluator = problem.evaluator(code)
    _require_proper(problem, evaluator)
    kept = max(500, -(-draws // 2))
    sampler = engines.Sampler(chains=4, warmup=500, draws=kept, seed=seed, adapt_delta=0.9)
    try:
        run = engines.sample(code, problem.data, sampler, engine="stanli", progress=False)
    except EngineError:
        run = engines.sample(code, problem.data, sampler, engine=problem.engine, progress=False)
    rhats = {}
    for name in evaluator.parameters:
        chains = np.moveaxis(run.draws[name], (0, 1), (-2, -1))
        with np.errstate(all="ignore"):
            each = np.nan_to_num(array_stats.rhat(chains), nan=np.inf, posinf=np.inf)
            is_fixed = np.ptp(chains, axis=(-2, -1)) == 0  # as are a Cholesky factor's zeros
        rhats[name] = float(np.where(is_fixed, 1, each).max())
    worst = max(rhats, key=lambda name: rhats[name])
    divergences = int(run.stats["diverging"].sum())
    numbers = {"r_hat": rhats[worst], "divergences": divergences}
    message = (
        f"The prior was sampled by NUTS: worst R-hat {rhats[worst]:.3f} ({worst}), "
        f"{divergences} divergences."
    )
    values = {name: v.reshape(4 * kept, *v.shape[2:]) for name, v in run.draws.items()}
    advice = ""
    if judge_rhat(rhats[worst]) == Verdict.FAIL or divergences:
        advice = "Its draws may not represent it, and it may be improper."
    elif certificate.has_unvisited_mode(evaluator, values):
        advice = "It has a mode that no chain reached. Write each mixture as one `log_mix` of two."
    verdict = Verdict.FAIL if advice else Verdict.PASS
    finding = Finding(CHECK, verdict, message, advice, numbers=numbers)
    rows = np.linspace(0, 4 * kept, draws, endpoint=False).astype(int)
    return PriorDraws(take(values, rows), "nuts", findings=(finding,))


def _require_proper(problem: Problem, evaluator: engines.Evaluator) -> None:
    """Refuse a log density that is linear along some direction: it has no finite integral."""
    size = evaluator.size
    if size > LARGEST_PROPRIETY_TEST:
        return
    points = np.random.default_rng(0).uniform(-2, 2, (size + 50, size))
    values, gradients = evaluator.log_densities_and_gradients(points)
    if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
        return
    scale = np.abs(gradients).max(axis=0)
    scale[scale < 1e-14] = 1  # rounding error around a slope of zero
    _, spread, directions = np.linalg.svd((gradients - gradients.mean(axis=0)) / scale, False)
    if spread[-1] > 1e-11 * np.sqrt(len(points)):
        return
    flat = directions[-1] / scale
    ends = evaluator.constrain(np.stack([points[0], points[0] + flat / np.abs(flat).max()]))
    name = max(ends, key=lambda name: np.abs(np.diff(ends[name], axis=0)).max())
    reason = f"the prior is improper: nothing keeps '{name}', or part of it, within a finite range"
    remedy = f"give every element of '{name}' a proper prior in the model block"
    raise problem.error(Refusal(problem.declarations[name.partition(".")[0]].span, reason, remedy))
