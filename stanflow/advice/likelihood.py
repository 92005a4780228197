"""Edits of the likelihood: another family, a truncation, and new terms in its mean or scale.

Each function changes the revision, and returns a sentence on what the change does.
"""

from collections.abc import Callable, Mapping

import numpy as np

from stanflow.advice import faults
from stanflow.advice.faults import Groups, NoEditError, Predictor
from stanflow.advice.scales import (
    UNITLESS,
    WEAK,
    anatomy,
    centre_and_unit,
    curve_terms,
    rounded,
    shifted,
)
from stanflow.advice.stale import left_behind
from stanflow.advice.uses import Use, flow_of, restate, uses_of
from stanflow.arrays import Array
from stanflow.derive.distributions import FAMILIES, Density, with_cdf
from stanflow.language import to_stan
from stanflow.language import tree as t
from stanflow.language.revision import Revision
from stanflow.problem import Problem
from stanflow.wording import exact

_INVERSE = {"log": "exp", "logit": "inv_logit"}
# What a family lacks: the family that has it, its parameter's name and its type.
_WIDER = {
    ("poisson", "dispersion"): ("neg_binomial_2", "phi", "real<lower=0>"),
    ("poisson_log", "dispersion"): ("neg_binomial_2_log", "phi", "real<lower=0>"),
    ("binomial", "dispersion"): ("beta_binomial", "kappa", "real<lower=0>"),
    ("binomial_logit", "dispersion"): ("beta_binomial", "kappa", "real<lower=0>"),
    ("normal", "tails"): ("student_t", "nu", "real<lower=1>"),
    ("normal", "skew"): ("skew_normal", "skew", "real"),
    ("exponential", "shape"): ("weibull", "shape", "real<lower=0>"),
}
_MEANING = {
    "dispersion": "which has the same mean and more spread",
    "tails": "which has heavier tails",
    "skew": "whose location is then no longer the mean",
    "shape": "whose hazard can rise or fall, and in which hazard ratios keep their meaning",
}


def change_family(problem: Problem, revision: Revision, fault: faults.WrongFamily) -> str:
    uses = uses_of(problem, fault.outcome)
    if any((use.family, fault.lacks) not in _WIDER for use in uses):
        raise NoEditError
    wider, stem, declared = _WIDER[uses[0].family, fault.lacks]
    name, position = revision.fresh(stem), 0 if fault.lacks == "skew" else None
    left_behind(problem, fault.outcome, uses, position, keeps_mean=fault.lacks == "dispersion")
    for use in uses:
        family, last = _WIDER[use.family, fault.lacks][0], use.args[-1]
        if family == "student_t":
            restate(revision, use, family, first=name)
        elif family == "weibull":
            # Up to a typical time, the cumulative hazard is the exponential's, whatever the shape.
            time, (ahead, behind) = rounded(np.mean(problem.data[fault.outcome])), _brackets(last)
            scale = f"{time} * pow({time} * {ahead}", f"{behind}, -inv({name}))"
            restate(revision, use, family, first=name, around=(last, *scale))
        elif family == "beta_binomial":
            ahead, behind = ("inv_logit(", ")") if use.family != "binomial" else _brackets(last)
            rest = f"{name} * (1 - {ahead}{to_stan(last)}{behind})"
            restate(revision, use, family, last=rest, around=(last, f"{name} * {ahead}", behind))
        else:
            restate(revision, use, family, last=name)
    _add_parameters(problem, revision, {name: (declared, UNITLESS[stem])})
    return f"Use `{wider}`, {_MEANING[fault.lacks]}."


def truncate(problem: Problem, revision: Revision, fault: faults.CutOff) -> str:
    """`T[ , ]` needs a `~` statement, and a family that has a distribution function."""
    use, *others = uses_of(problem, fault.outcome)
    node, statement = use.node, use.statement
    alone = node is statement or (isinstance(statement, t.Increment) and statement.value is node)
    if others or not alone or use.variate is None or getattr(node, "truncation", None):
        raise NoEditError
    left_behind(problem, fault.outcome, [use])
    density = with_cdf(Density(use.family, "density", use.variate, use.args))
    least = FAMILIES[density.family].support.partition(":")[0]
    lower = None if fault.lower is None or (least == "0" and fault.lower <= 0) else fault.lower
    ends = ["" if end is None else exact(end) for end in (lower, fault.upper)]
    if not any(ends):
        raise NoEditError
    args = ", ".join(map(to_stan, density.args))
    stated = f"{to_stan(use.variate)} ~ {density.family}({args}) T[{', '.join(ends)}];"
    revision.restate(statement.span, [stated])
    sides = [f"{side} {end}" for side, end in zip(("under", "over"), ends, strict=True) if end]
    return f"If no value {' or '.join(sides)} could be in the table, truncate the distribution."


def add_curve(problem: Problem, revision: Revision, fault: faults.MissedCurve) -> str:
    uses, x = uses_of(problem, fault.outcome), _values_of(problem, fault.along)
    unit = centre_and_unit(problem, fault.outcome, uses[0].family)[1]
    if fault.along.variable not in _read_by_location(problem, uses[0]):
        raise NoEditError
    standard, columns = _standardised(x), curve_terms(x)
    forms = {"square": f"square({standard})", "cube": f"pow({standard}, 3)"}
    if "log" in columns:
        forms["log"] = f"log({{}} / {_real(np.exp(np.log(x).mean()))})"
    new = {revision.fresh(f"b_{term}"): term for term in fault.terms}
    added = " + ".join(f"{name} * {forms[term]}" for name, term in new.items())
    _add_to_mean(revision, uses, lambda use: added.replace("{}", _at(problem, fault.along, use)))
    scales = {name: rounded(WEAK * unit / columns[term].std()) for name, term in new.items()}
    _add_parameters(problem, revision, {n: ("real", f"normal(0, {s})") for n, s in scales.items()})
    remark = left_behind(problem, fault.outcome, uses, anatomy(uses[0].family).location)
    return f"Let the mean curve along `{fault.along.title}`.{remark}"


def add_groups(problem: Problem, revision: Revision, fault: faults.MissedGroups) -> str:
    uses = uses_of(problem, fault.outcome)
    if fault.by.variable in _read_by_location(problem, uses[0]):
        raise NoEditError
    unit = centre_and_unit(problem, fault.outcome, uses[0].family)[1]
    _add_to_mean(revision, uses, _group_effect(problem, revision, fault.by, unit))
    remark = left_behind(problem, fault.outcome, uses, anatomy(uses[0].family).location)
    return f"Give each `{fault.by.title}` an effect of its own.{remark}"


def vary_scale(problem: Problem, revision: Revision, fault: faults.UnevenSpread) -> str:
    uses, by = uses_of(problem, fault.outcome), fault.by
    position = anatomy(uses[0].family).scale
    if position is None or by.variable in flow_of(problem.program).sources(uses[0].args[position]):
        raise NoEditError
    if isinstance(by, Groups):
        terms = list(map(_group_effect(problem, revision, by, 1), uses))
    else:
        name, standard = revision.fresh("b_scale"), _standardised(_values_of(problem, by))
        terms = [f"{name} * {standard.format(_at(problem, by, use))}" for use in uses]
        _add_parameters(problem, revision, {name: ("real", "normal(0, 0.5)")})
    for use, term in zip(uses, terms, strict=True):
        ahead, behind = _brackets(scale := use.args[position])
        restate(revision, use, around=(scale, ahead, f"{behind} * exp({term})"))
    remark = left_behind(problem, fault.outcome, uses, position)
    return f"Let the scale depend on `{by.title}`.{remark}"


def _values_of(problem: Problem, predictor: Predictor) -> Array:
    values = np.asarray(problem.data[predictor.variable], float)
    return values if predictor.column is None else values[:, predictor.column]


def add_priors(problem: Problem, revision: Revision, statements: list[str]) -> None:
    """Add statements to the model block: after its last prior, or else at its top."""
    model = problem.program.model
    starts = {prior.span.start for prior in problem.derivation.priors}
    if priors := [statement for statement in model if statement.span.start in starts]:
        revision.after(priors[-1].span, statements)
    else:
        revision.before(model[0].span, statements)


def _read_by_location(problem: Problem, use: Use) -> set[str]:
    return flow_of(problem.program).sources(use.args[anatomy(use.family).location])


def _add_parameters(
    problem: Problem, revision: Revision, new: Mapping[str, tuple[str, str]]
) -> None:
    """Declare parameters, each with its type and its prior."""
    if not (declared := problem.program.parameters):
        raise NoEditError
    revision.after(declared[-1].span, [f"{kind} {name};" for name, (kind, _) in new.items()])
    add_priors(problem, revision, [f"{name} ~ {prior};" for name, (_, prior) in new.items()])


def _group_effect(
    problem: Problem, revision: Revision, groups: Groups, unit: float
) -> Callable[[Use], str]:
    """Declare an effect for each group, and return how to write it at a use."""
    effect, sd = (revision.fresh(f"{groups.variable}_{word}") for word in ("effect", "sd"))
    new = {
        sd: ("real<lower=0>", f"normal(0, {rounded(unit)})"),
        effect: (f"vector<multiplier={sd}>[{groups.size}]", f"normal(0, {sd})"),
    }
    _add_parameters(problem, revision, new)
    return lambda use: f"{effect}[{_at(problem, groups, use)}]"


def _add_to_mean(revision: Revision, uses: list[Use], term: Callable[[Use], str]) -> None:
    """Add a term to each use's location, on the link scale."""
    for use in uses:
        parts = anatomy(use.family)
        location, ahead, behind = use.args[parts.location], "", f" + {term(use)}"
        if not parts.linear:
            inverse = _INVERSE[parts.link]
            if isinstance(location, t.Call) and location.name == inverse:
                (location,) = location.args
            else:
                ahead, behind = f"{inverse}({parts.link}(", f"){behind})"
        if isinstance(location, t.Conditional) and not ahead:
            ahead, behind = "(", f"){behind}"
        restate(revision, use, around=(location, ahead, behind))


def _at(problem: Problem, data: Predictor | Groups, use: Use) -> str:
    """A data variable at the rows of a use. A predictor is written as a number or a vector."""
    if use.rows is None:
        raise NoEditError
    indices = [", ".join(map(to_stan, use.rows))]
    if isinstance(data, Predictor) and data.column is not None:
        indices = [indices[0] or ":", str(data.column + 1)]
    text = f"{data.variable}[{', '.join(indices)}]" if indices[0] else data.variable
    is_array = isinstance(data, Predictor) and problem.declarations[data.variable].type.dims
    return f"to_vector({text})" if is_array and not use.rows else text


def _standardised(x: Array) -> str:
    """A template that centres and scales `x`, by numbers that new rows will not change."""
    return f"{shifted('{}', x.mean(), x.std())} / {_real(x.std())}"


def _real(value: float) -> str:
    """A divisor, written so that an integer is not divided as one."""
    text = rounded(value)
    return f"{text}.0" if text.isdigit() else text


def _brackets(value: t.Expr) -> tuple[str, str]:
    """What a factor needs around it."""
    return ("(", ")") if isinstance(value, t.Binary | t.Conditional) else ("", "")
