"""Decides each outcome's kind (count, ordinal, angle, ...) from the distribution it has on these
data.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.expressions import bounds, evaluate
from stanflow.derive.result import Clause, Outcome, Reading, Refusal
from stanflow.derive.syntax.build import expr
from stanflow.errors import EngineError
from stanflow.language.tree import Span
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.circle import TURN, Circle

_ROUNDING = 0.01  # of a turn: angles and their bounds are written as 3.14 or 6.2832


class Kind(StrEnum):
    """A kind of outcome. Where several apply, as in a mixture, the one listed first holds."""

    CIRCULAR = "circular"
    NOMINAL = "nominal"
    ORDINAL = "ordinal"
    COMPOSITION = "composition"
    CONTINUOUS = "continuous"
    COUNT = "count"
    FRACTION = "fraction"
    SUCCESSES = "proportion"
    BINARY = "binary"


_FAMILIES = {
    Kind.CIRCULAR: ("von_mises",),
    Kind.NOMINAL: ("categorical", "categorical_logit"),
    Kind.ORDINAL: ("ordered_logistic", "ordered_probit"),
    Kind.COMPOSITION: ("dirichlet", "dirichlet_multinomial", "multinomial", "multinomial_logit"),
    Kind.FRACTION: ("beta", "beta_proportion"),
    Kind.SUCCESSES: ("binomial", "binomial_logit", "beta_binomial", "hypergeometric"),
    Kind.BINARY: ("bernoulli", "bernoulli_logit"),
}
_KIND_OF = {family: kind for kind, families in _FAMILIES.items() for family in families}


@dataclass(frozen=True, eq=False)
class OutcomeLaw:
    """An outcome's kind on these data, with its categories, trials or range of angles.

    `outcome` keeps only the clauses that the data reach, and `spans` are their positions in the
    source; there are none if its likelihood is switched off. `labels` name the categories, or the
    parts of a composition. `codes` are the outcome's values for the categories: under `y + 1 ~ ...`
    the first is 0. `circle` is on the scale of the outcome, and `scaled_circle` on that of its
    transform.
    """

    outcome: Outcome
    kind: Kind
    spans: tuple[Span, ...]
    labels: tuple[str, ...] = ()
    codes: tuple[int, ...] = ()
    trials: Array | None = None
    circle: Circle | None = None
    scaled_circle: Circle | None = None

    @property
    def is_categorical(self) -> bool:
        return self.kind in (Kind.NOMINAL, Kind.ORDINAL)

    def unscaled(self) -> "OutcomeLaw":
        """The same for the outcome itself, where the model describes a transform of it."""
        if not self.outcome.transform:
            return self
        plain = Kind.COUNT if self.outcome.discrete else Kind.CONTINUOUS
        outcome, kind = replace(self.outcome, transform=None), self.kind if self.circle else plain
        return replace(self, outcome=outcome, kind=kind, labels=(), scaled_circle=self.circle)


def laws(problem: Problem) -> dict[str, OutcomeLaw]:
    """The kind of each outcome, by name."""
    problem = problem.with_placeholders

    def read() -> dict[str, OutcomeLaw]:
        code = problem.derivation.in_force
        outputs: dict[str, Array] = {}
        if not (isinstance(code, Refusal) or all(map(_needs_no_data, problem.outcomes))):
            with suppress(EngineError):  # then no clause can be ruled out
                outputs = terms.evaluate_once(problem, code)
        return {outcome.name: _law(problem, outcome, outputs) for outcome in problem.outcomes}

    return problem.cache.get("laws", read)


def _needs_no_data(outcome: Outcome) -> bool:
    """Whether the distribution is the same on any data, with no trials or categories to count."""
    counted = {Kind.SUCCESSES, Kind.NOMINAL, Kind.ORDINAL} & {*map(_KIND_OF.get, outcome.families)}
    return outcome.regular and not counted


def _law(problem: Problem, outcome: Outcome, outputs: dict[str, Array]) -> OutcomeLaw:
    """`outputs` say which clauses the data reach, and the largest value each element can take."""
    stem = problem.derivation.prefix + outcome.name
    reached = outputs.get(f"{stem}_in_force", np.ones(len(outcome.clauses)))
    clauses = [clause for clause, mark in zip(outcome.clauses, reached, strict=True) if mark != 0]
    spans = tuple(dict.fromkeys(clause.span for clause in clauses))
    outcome = _narrowed(outcome, clauses) if clauses else outcome
    kind = min((_kind(problem, outcome, c) for c in _decisive(outcome)), key=list(Kind).index)
    largest = outputs.get(f"{stem}_most", np.array(np.nan))
    law = OutcomeLaw(outcome, kind, spans)
    if kind == Kind.SUCCESSES:
        if not outputs or np.isnan(largest[terms.layout(problem)[outcome.name].modelled]).any():
            return replace(law, kind=Kind.COUNT)
        if np.all(largest[~np.isnan(largest)] == 1):
            return replace(law, kind=Kind.BINARY)
        return replace(law, trials=largest)
    if law.is_categorical:
        return _with_categories(problem, law, largest)
    if kind == Kind.COMPOSITION:
        axis = problem.binding.axes(outcome.declaration)[-1]
        parts = problem.binding.coordinates(axis, terms.observed(problem, outcome.name).shape[-1])
        return replace(law, labels=tuple(map(str, parts)))
    return _on_circle(problem, law) if kind == Kind.CIRCULAR else law


def _narrowed(outcome: Outcome, clauses: list[Clause]) -> Outcome:
    """The outcome as if the program had only these clauses."""
    if len(clauses) == len(outcome.clauses):
        return outcome
    read = {name for clause in clauses for name in clause.predictors}
    transforms = [clause.transform for clause in clauses if clause.transform]
    families = tuple(dict.fromkeys(clause.family for clause in clauses if clause.family))
    return replace(
        outcome,
        span=clauses[0].span,
        families=families,
        predictors=tuple(name for name in outcome.predictors if name in read),
        transform=transforms[0] if transforms and outcome.transform else None,
        clauses=tuple(clauses),
    )


def _decisive(outcome: Outcome) -> list[Clause]:
    """The clauses that decide the kind.

    A hand-written term, or the density of a condition as in a hurdle model, only weights the rest.
    """
    named = [clause for clause in outcome.clauses if clause.family]
    return [c for c in named if c.of_outcome or c.transform] or named or list(outcome.clauses)


def _kind(problem: Problem, outcome: Outcome, clause: Clause) -> Kind:
    """The kind of the built-in distribution; without one, the outcome's bounds and uses decide."""
    plain = Kind.COUNT if outcome.discrete else Kind.CONTINUOUS
    if clause.built_on:
        kind = min((_KIND_OF.get(name, plain) for name in clause.built_on), key=list(Kind).index)
        if kind in (Kind.NOMINAL, Kind.ORDINAL) and _recoding(problem, outcome, clause.transform):
            return kind
        # The categories or trials of `2 * y`, or of `y > 0`, are not those of `y`.
        coded = kind in (Kind.NOMINAL, Kind.ORDINAL, Kind.SUCCESSES, Kind.BINARY)
        return plain if coded and not (outcome.discrete and clause.of_outcome) else kind
    lower, upper = _bounds(problem, outcome)
    if outcome.discrete:
        readings = {reading for each in outcome.clauses for reading in each.readings}
        bounded = lower == 1 and upper < np.inf and readings != {Reading.AMOUNT}
        is_index = lower in (1, -np.inf) and readings == {Reading.CODE}
        if outcome.name in problem.binding.indexes or bounded or is_index:
            return Kind.NOMINAL
        return Kind.BINARY if (lower, upper) == (0, 1) else plain
    if abs(upper - lower - TURN) < _ROUNDING and not outcome.transform:
        return Kind.CIRCULAR
    return Kind.FRACTION if (lower, upper) == (0, 1) and not outcome.transform else plain


def _bounds(problem: Problem, outcome: Outcome) -> tuple[float, float]:
    """The declared bounds, where each is one known number."""
    lower, upper = bounds(outcome.declaration.type, problem.data)
    return -np.inf if np.ndim(lower) else float(lower), np.inf if np.ndim(upper) else float(upper)


def _recoding(problem: Problem, outcome: Outcome, transform: str | None) -> tuple[int, int] | None:
    """The sign and shift of a transform that only renumbers categories, such as `y + 1`."""
    if not (transform and outcome.is_integer):
        return None
    at = [evaluate(expr(transform), problem.data | {outcome.name: y}) for y in range(3)]
    if any(value is None or np.ndim(value) for value in at):
        return None
    steps = set(np.diff(np.array(at)))
    return (int(steps.pop()), int(at[0] or 0)) if steps in ({1}, {-1}) else None


def _with_categories(problem: Problem, law: OutcomeLaw, largest: Array) -> OutcomeLaw:
    """Label the categories from the table, or else by their codes.

    The outcome is ordinal if its distribution has a cutpoint between each pair of categories.
    """
    outcome, binding, known = law.outcome, problem.binding, largest[~np.isnan(largest)]
    feed, upper = binding.feeds.get(outcome.name), _bounds(problem, outcome)[1]
    named = binding.labels.get(binding.indexes.get(outcome.name, ""), feed.levels if feed else ())
    sign, shift = _recoding(problem, outcome, outcome.transform) or (1, 0)
    if known.size:
        count = int(known.max())
    elif upper < np.inf and sign > 0:
        count = int(upper) + shift
    else:
        count = int(np.max(sign * terms.observed(problem, outcome.name))) + shift
    codes = tuple(sign * (k - shift) for k in range(1, count + 1))
    first = min(*codes, 1)
    labels = tuple(named[c - first] if c - first < len(named) else str(c) for c in codes)
    vectors = (problem.declarations[name].type for c in outcome.clauses for name in c.ordered)
    cut = any(evaluate(vector.sizes[0], problem.data) == count - 1 for vector in vectors)
    ranked = sign > 0 and (law.kind == Kind.ORDINAL or cut)
    return replace(law, kind=Kind.ORDINAL if ranked else Kind.NOMINAL, labels=labels, codes=codes)


def _on_circle(problem: Problem, law: OutcomeLaw) -> OutcomeLaw:
    outcome = law.outcome
    layout = terms.layout(problem)[outcome.name]
    angles, bounds = layout.observed[layout.modelled], _bounds(problem, outcome)
    if not (outcome.transform and angles.size):
        circle = _circle(angles, TURN, *bounds)
        return replace(law, circle=circle, scaled_circle=circle)
    slopes = np.exp(layout.log_jacobian[layout.modelled])
    linear = np.allclose(slopes, slopes[0])
    return replace(
        law,
        circle=_circle(angles, float(f"{TURN / slopes[0]:.13g}"), *bounds) if linear else None,
        scaled_circle=_circle(layout.scaled[layout.modelled], TURN, -np.inf, np.inf),
    )


def _circle(angles: Array, period: float, lower: float, upper: float) -> Circle:
    """The first interval that holds the data: the declared one, around 0, from 0, or centred."""
    low, high = (angles.min(), angles.max()) if angles.size else (0, 0)
    slack = _ROUNDING * period / TURN
    starts = [-period / 2, 0.0] if period == TURN else [0.0, -period / 2]
    for start in (lower, upper - period, *starts):
        if start - slack <= low and high <= start + period + slack:
            return Circle(start, period)
    return Circle((low + high - period) / 2, period)
