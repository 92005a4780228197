"""Weak priors on the scale of the data, in place of priors that are missing or far too wide.

The scales follow Gelman, Hill and Vehtari (2020), "Regression and Other Stories", section 9.5.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stanflow.advice.faults import NoEditError, PoorPriors
from stanflow.advice.likelihood import add_priors
from stanflow.advice.responses import Responses
from stanflow.advice.scales import ANATOMY, UNITLESS, WEAK, centre_and_unit, rounded
from stanflow.advice.uses import Use, named_in, uses_of
from stanflow.arrays import Array
from stanflow.derive.syntax.build import ZERO
from stanflow.derive.syntax.flow import root
from stanflow.derive.syntax.scope import plain
from stanflow.language.revision import Revision
from stanflow.language.tree import Variable
from stanflow.problem import Problem
from stanflow.wording import listed

_MOST_ELEMENTS = 100
_TOO_FAR = 3
# Past this sum of squared means of the predictors, in sds, the intercept's prior is centred.
_UNCENTRED = 4
_UNITLESS_AT = {
    ("student_t", 0): "nu",
    ("neg_binomial_2", 1): "phi",
    ("neg_binomial_2_log", 1): "phi",
    ("beta_proportion", 1): "kappa",
    ("weibull", 0): "shape",
    ("skew_normal", 2): "skew",
}


@dataclass(frozen=True)
class _Prior:
    """A weak prior as Stan `text`. Its draws seldom `reach` farther from 0."""

    text: str
    reach: float
    scale: float = math.nan


def weaken(problem: Problem, revision: Revision, fault: PoorPriors) -> str:
    """Replace the priors of the blamed parameters, and any others that reach far beyond weak."""
    if problem.binding.absent:
        raise NoEditError
    weak: dict[str, list[_Prior]] = {}
    for outcome in problem.outcomes:
        with suppress(NoEditError):
            weak = _by_likelihood(problem, outcome.name) | weak
    weak = dict(_inherited(problem, weak)) | weak
    wide = {
        name
        for name, reach in fault.reaches.items()
        if name in weak and reach > _TOO_FAR * max(prior.reach for prior in weak[name])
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
    named, one = listed([f"`{name}`" for name in chosen]), len(chosen) == 1
    return (
        f"Give {named} {'a prior' if one else 'priors'} from what you know. Failing that, "
        f"{'this one is' if one else 'these are'} weak, on the scale of the data."
    )


def _statements(problem: Problem, name: str, priors: list[_Prior]) -> list[str]:
    declared = plain(problem.declarations[name].type)
    rank = len(declared.dims) + len(declared.sizes)
    if len({prior.text for prior in priors}) == 1:
        return [f"{f'to_vector({name})' if rank > 1 else name} ~ {priors[0].text};"]
    return [f"{name}[{k}] ~ {prior.text};" for k, prior in enumerate(priors, 1)]


def _normal(location: float, scale: float) -> _Prior:
    text = f"normal({rounded(location, scale)}, {rounded(scale)})"
    return _Prior(text, abs(location) + 2 * scale, scale)


def _lognormal(location: float, scale: float) -> _Prior:
    return _Prior(f"log{_normal(location, scale).text}", math.exp(location + 1.6 * scale))


def _by_likelihood(problem: Problem, outcome: str) -> dict[str, list[_Prior]]:
    """The priors of the parameters that enter one outcome's distribution in a known way."""
    use = uses_of(problem, outcome)[0]
    centre, unit = centre_and_unit(problem, outcome, use.family)
    responses = Responses(problem, outcome, use)
    effects = {n for p in problem.derivation.priors if not p.top_level for n in p.parameters}
    ones = {name: np.ones_like(responses.origin[name]) for name in effects & {*responses.origin}}
    design, priors = {}, {}
    for name, value in responses.origin.items():
        together = name in effects or value.ndim > 2 or value.size > _MOST_ELEMENTS
        columns = responses.columns(name, responses.link, together=together, given={})
        if columns is not None and columns.any(axis=1).all():
            if name in effects or not together or _is_level(columns[0]):
                design[name] = columns
        elif prior := _other(problem, responses, name, centre, unit, ones):
            priors[name] = [prior]
    offset = responses.location.mean() - sum(
        float(np.mean(responses.origin[name].ravel()[: len(columns)] @ columns))
        for name, columns in design.items()
    )
    return priors | _linear(problem, design, centre - offset, unit) | _unitless(use, design)


def _is_level(column: Array) -> bool:
    return bool(np.allclose(column, 1, rtol=0, atol=1e-4))


def _linear(
    problem: Problem, design: dict[str, Array], centre: float, unit: float
) -> dict[str, list[_Prior]]:
    """The priors of coefficients, by their columns, and of the intercept.

    The intercept is the first column of ones, or else a parameter whose columns add up to one. Its
    prior holds at the predictors' means.
    """
    elements = {
        (name, k): column for name, columns in design.items() for k, column in enumerate(columns)
    }
    levels = [key for key, column in elements.items() if _is_level(column)][:1]
    for name, columns in design.items():
        if not levels and _is_level(columns.sum(axis=0)):
            levels = [(name, k) for k in range(len(columns))]
    priors, shifts, uncentred = {}, "", 0.0
    for (name, k), x in elements.items():
        if (name, k) in levels:
            continue
        if not levels or np.ptp(x) <= 1e-7 * np.abs(x).max():
            size = unit if levels else math.hypot(unit, centre)
            priors[name, k] = _normal(0, WEAK * size / np.sqrt(np.mean(x * x)))
            continue
        spread = np.ptp(x) if len(np.unique(x.round(9))) == 2 else x.std()
        priors[name, k] = _normal(0, WEAK * unit / spread)
        uncentred += (x.mean() / spread) ** 2
        is_vector = bool(
            problem.declarations[name].type.sizes or problem.declarations[name].type.dims
        )
        if abs(x.mean()) > spread / 2 and (len(design[name]) > 1 or not is_vector):
            factor = f"{'-' if x.mean() > 0 else '+'} {rounded(abs(x.mean()), spread)}"
            shifts += f" {factor} * {name}{f'[{k + 1}]' * is_vector}"
    level = _normal(centre, WEAK * unit * math.sqrt(1 + uncentred))
    if uncentred > _UNCENTRED:
        level = replace(
            level, text=f"normal({rounded(centre, unit)}{shifts}, {rounded(WEAK * unit)})"
        )
    priors |= dict.fromkeys(levels, replace(level, scale=WEAK * unit))
    return {name: [priors[name, k] for k in range(len(design[name]))] for name in design}


def _other(
    problem: Problem,
    responses: Responses,
    name: str,
    centre: float,
    unit: float,
    ones: dict[str, Array],
) -> _Prior | None:
    """The prior of a scale, a variance or a log scale; of an effect's sd; or of a plain rate."""
    is_positive = problem.declarations[name.partition(".")[0]].type.lower == ZERO
    scales = responses.scales(name, (1, 4))
    if np.allclose(scales, (1, 4)):
        return _normal(0, WEAK * unit)
    if np.allclose(scales, (1, 2)):
        return _normal(0, (WEAK * unit) ** 2)
    if np.allclose(scales, np.exp((1, 4))):
        return _normal(math.log(unit) - 1, 1.5)
    if not is_positive:
        return None
    columns = responses.columns(name, responses.link, together=True, given=ones)
    if columns is not None and columns.any():
        return _normal(0, WEAK * unit / np.sqrt(np.mean(columns**2)))
    columns = responses.columns(name, "identity", together=True, given={})
    if responses.link == "log" and columns is not None and columns.min() > 0:
        return _lognormal(centre - math.log(columns.mean()), WEAK * unit)
    return None


def _unitless(use: Use, design: dict[str, Array]) -> dict[str, list[_Prior]]:
    """The priors of degrees of freedom, dispersions, shapes and cutpoints."""
    priors = {}
    for position, argument in enumerate(use.args):
        if not isinstance(argument, Variable):
            continue
        if stem := _UNITLESS_AT.get((use.family, position)):
            priors[argument.name] = [_Prior(UNITLESS[stem], math.inf)]
        elif (use.family, position) == ("ordered_logistic", 1):
            columns = [x for each in design.values() for x in each if np.ptp(x)]
            uncentred = sum((x.mean() / x.std()) ** 2 for x in columns)
            priors[argument.name] = [_normal(0, 2 * WEAK * math.sqrt(1 + uncentred))]
    return priors


def _inherited(
    problem: Problem, known: dict[str, list[_Prior]]
) -> Iterator[tuple[str, list[_Prior]]]:
    """The priors of the mean and the sd of a population, from the prior that its members have."""
    for use in named_in(problem.program.model):
        member = known.get(root(use.variate) or "") if use.variate else None
        parts = ANATOMY.get(use.family)
        if member and parts and parts.link == "identity" and parts.scale and member[0].scale > 0:
            location, scale = use.args[parts.location], use.args[parts.scale]
            if isinstance(location, Variable) and len(member) == 1:
                yield location.name, member
            if isinstance(scale, Variable):
                yield scale.name, [_normal(0, member[0].scale)]
