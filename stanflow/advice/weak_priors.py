"""Weak priors on the scale of the data, in place of priors that are missing or far too wide.

The scales follow Gelman, Hill and Vehtari (2020), "Regression and Other Stories", section 9.5.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from stanflow.advice.coefficients import WeakPrior, coefficient_priors, is_level, normal
from stanflow.advice.faults import NoEditError, PoorPriors
from stanflow.advice.likelihood import add_priors
from stanflow.advice.responses import Responses
from stanflow.advice.scales import UNITLESS, WEAK, anatomy, centre_and_unit
from stanflow.advice.uses import Use, density_of, flow_of
from stanflow.arrays import Array
from stanflow.derive.syntax.build import ZERO
from stanflow.derive.syntax.scope import plain
from stanflow.language.revision import Revision
from stanflow.language.tree import Variable
from stanflow.problem import Problem

_MOST_ELEMENTS = 100
_TOO_FAR = 3
_LOG_SCALE_SD = 1.5
_PROBES = np.array([1.0, 2.0, 4.0])
_UNITLESS_AT = {
    ("student_t", 0): "nu",
    ("neg_binomial_2", 1): "phi",
    ("neg_binomial_2_log", 1): "phi",
    ("beta_proportion", 1): "kappa",
    ("weibull", 0): "shape",
    ("skew_normal", 2): "skew",
}


def weaken(problem: Problem, revision: Revision, fault: PoorPriors) -> str:
    """Replace the priors of the blamed parameters, and any others that reach far beyond weak."""
    if problem.binding.absent:
        raise NoEditError
    weak: dict[str, list[WeakPrior]] = {}
    for outcome in problem.outcomes:
        with suppress(NoEditError):
            weak = _by_likelihood(problem, outcome.name) | weak
    wide = {
        name
        for name, (low, high) in fault.reaches.items()
        if name in weak
        if all(high > _TOO_FAR * p.reach or low < p.floor / _TOO_FAR for p in weak[name])
    }
    if not set(fault.blamed) <= (wide if fault.reaches else weak.keys()):
        raise NoEditError
    chosen = [d.name for d in problem.program.parameters if d.name in {*fault.blamed, *wide}]
    added = []
    for name in chosen:
        statements = _statements(problem, name, weak[name])
        for prior in problem.derivation.priors:
            if name in prior.parameters:
                stated = [s for s in problem.program.model if s.span.start == prior.span.start]
                if not stated or len(prior.parameters) > 1:
                    raise NoEditError
                revision.restate(stated[0].span, statements)
                statements = []
        added += statements
    add_priors(problem, revision, added)
    these = "this one is" if len(chosen) == 1 else "these are"
    return (
        f"Choose priors from what you know. Failing that, {these} weak, on the scale of the data."
    )


def _statements(problem: Problem, name: str, priors: list[WeakPrior]) -> list[str]:
    declared = plain(problem.declarations[name].type)
    rank = len(declared.dims) + len(declared.sizes)
    if len({prior.text for prior in priors}) == 1:
        return [f"{f'to_vector({name})' if rank > 1 else name} ~ {priors[0].text};"]
    return [f"{name}[{k}] ~ {prior.text};" for k, prior in enumerate(priors, 1)]


def _lognormal(location: float, scale: float) -> WeakPrior:
    return WeakPrior(f"log{normal(location, scale).text}", math.exp(location + 1.6 * scale))


def _by_likelihood(problem: Problem, outcome: str) -> dict[str, list[WeakPrior]]:
    """The priors of the parameters that enter one outcome's distribution in a known way.

    Group effects get none, since their prior is the model itself.
    """
    use = density_of(problem, outcome)
    centre, unit = centre_and_unit(problem, outcome, use.family)
    responses = Responses(problem, outcome, use)
    effects = {n for p in problem.derivation.priors if not p.top_level for n in p.parameters}
    ones = {name: np.ones_like(responses.origin[name]) for name in effects & {*responses.origin}}
    design, priors = {}, {}
    for name in sorted(responses.origin, key=lambda name: name in effects):
        value = responses.origin[name]
        together = name in effects or value.ndim > 2 or value.size > _MOST_ELEMENTS
        columns = responses.columns(name, responses.link, together=together, given={})
        if columns is not None and columns.any(axis=1).all():
            if name in effects or not together or is_level(columns[0]):
                design[name] = columns
        elif prior := _other(problem, responses, name, centre, unit, ones):
            priors[name] = [prior]
    offset = responses.location.mean() - sum(
        float(np.mean(responses.origin[name].ravel()[: len(columns)] @ columns))
        for name, columns in design.items()
    )
    read = flow_of(problem.program).sources(use.args[responses.parts.location])
    is_partial = use.family == "ordered_logistic" or bool(
        read & responses.origin.keys() - {*design}
    )
    priors |= coefficient_priors(problem, design, centre - offset, unit, is_partial=is_partial)
    priors |= _unitless(use, design)
    priors = dict(_inherited(problem, responses, priors)) | priors
    return {name: prior for name, prior in priors.items() if name not in effects}


def _of_scale(scales: Array, unit: float) -> WeakPrior | None:
    """The prior of a parameter of which a scale is a power, or the exponential.

    `scales` are the scale's values at the probes, and `unit` is about as large as it can be.
    """
    if not np.all(np.isfinite(scales) & (scales > 0)):
        return None
    logs, typical = np.log(scales), math.log(unit) - 1
    if np.allclose(logs, _PROBES):
        return normal(typical, _LOG_SCALE_SD)
    power, again = np.diff(logs) / math.log(2)
    if abs(power) < 0.1 or not math.isclose(power, again, rel_tol=1e-6):
        return None
    if math.isclose(power, 1):
        return normal(0, WEAK * unit / scales[0])
    location, scale = (typical - logs[0]) / power, _LOG_SCALE_SD / abs(power)
    floor = math.exp(location - 1.6 * scale) if power < 0 else 0.0
    return replace(_lognormal(location, scale), floor=floor)


def _is_positive(problem: Problem, name: str) -> bool:
    return problem.declarations[name.partition(".")[0]].type.lower == ZERO


def _other(
    problem: Problem,
    responses: Responses,
    name: str,
    centre: float,
    unit: float,
    ones: dict[str, Array],
) -> WeakPrior | None:
    """The prior of a scale in any form; of an effect's sd; or of a plain rate."""
    if prior := _of_scale(responses.scales(name, _PROBES), unit):
        return prior
    if not _is_positive(problem, name):
        return None
    columns = responses.columns(name, responses.link, together=True, given=ones)
    if columns is not None and columns.any():
        return normal(0, WEAK * unit / np.sqrt(np.mean(columns**2)))
    columns = responses.columns(name, "identity", together=True, given={})
    if responses.link == "log" and columns is not None and columns.min() > 0:
        return _lognormal(centre - math.log(columns.mean()), WEAK * unit)
    return None


def _unitless(use: Use, design: dict[str, Array]) -> dict[str, list[WeakPrior]]:
    """The priors of degrees of freedom, dispersions, shapes and cutpoints."""
    priors = {}
    for position, argument in enumerate(use.args):
        if not isinstance(argument, Variable):
            continue
        if stem := _UNITLESS_AT.get((use.family, position)):
            priors[argument.name] = [WeakPrior(UNITLESS[stem], math.inf)]
        elif (use.family, position) == ("ordered_logistic", 1):
            columns = [x for each in design.values() for x in each if np.ptp(x)]
            uncentred = sum((x.mean() / x.std()) ** 2 for x in columns)
            priors[argument.name] = [normal(0, 2 * WEAK * math.sqrt(1 + uncentred))]
    return priors


def _inherited(
    problem: Problem, responses: Responses, known: dict[str, list[WeakPrior]]
) -> Iterator[tuple[str, list[WeakPrior]]]:
    """The priors of the mean and the sd of a population, from the prior that its members have."""
    for name, use in responses.populations.items():
        if not ((member := known.get(name)) and member[0].scale > 0):
            continue
        location = use.args[anatomy(use.family).location]
        if (
            isinstance(location, Variable)
            and location.name in responses.origin
            and len(member) == 1
        ):
            yield location.name, member
        read = flow_of(problem.program).sources(use.args[anatomy(use.family).scale or 0])
        if len(sources := read & responses.origin.keys()) == 1:
            (source,) = sources
            scales = responses.scales(source, _PROBES, of=name)
            if prior := _of_scale(scales, member[0].scale / WEAK):
                yield source, [prior]
