"""The one place that decides an outcome's kind, from the law that is in force on these data."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.expressions import evaluate
from stanflow.derive.result import Clause, Outcome, Reading, Refusal
from stanflow.derive.syntax.build import expr
from stanflow.errors import EngineError
from stanflow.language.tree import Span
from stanflow.problem import Problem
from stanflow.quantities import terms

TURN = 2 * np.pi
_ROUNDING = 0.01  # of a turn: angles and their bounds are written as 3.14 or 6.2832


class Kind(StrEnum):
    """Where several laws are in force, as in a mixture, the earliest of their kinds holds."""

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


@dataclass(frozen=True)
class Circle:
    """The interval on which angles are written. In degrees its `period` is 360."""

    start: float
    period: float

    def wrap(self, angles: Array) -> Array:
        return np.asarray(self.start + (angles - self.start) % self.period)

    def turn(self, angles: Array) -> Array:
        """Differences of angles, the short way round."""
        return Circle(-self.period / 2, self.period).wrap(angles)

    def resultant(self, angles: Array, axis: int | None = None) -> Array:
        """The mean of the unit vectors, as a complex number."""
        return np.asarray(self.vectors(angles).mean(axis=axis))

    def vectors(self, angles: Array) -> Array:
        return np.asarray(np.exp(1j * (TURN / self.period) * angles))

    def direction(self, resultant: Array) -> Array:
        return self.wrap(np.angle(resultant) * self.period / TURN)

    def sd(self, resultant: Array) -> Array:
        """The circular standard deviation (Mardia and Jupp 2000, section 2.3)."""
        length = np.clip(np.abs(resultant), np.finfo(float).tiny, 1)
        return np.asarray(np.sqrt(np.abs(2 * np.log(length))) * self.period / TURN)

    def near(self, angles: Array, centre: Array) -> Array:
        """The same angles, written within half a turn of `centre`."""
        return np.asarray(centre + self.turn(angles - centre))


@dataclass(frozen=True, eq=False)
class Law:
    """What these data make of an outcome.

    `outcome` is narrowed to the clauses that they reach, which stand at `spans`; there are none if
    its likelihood is switched off. `labels` name the categories, or the parts of a composition.
    `codes` are the outcome's own values for the categories: 0 is the first under `y + 1 ~ ...`.
    `circle` is on the outcome's own scale, and `scaled_circle` on that of its transform.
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

    def unscaled(self) -> "Law":
        """The law of the outcome itself, where the model describes a transform of it."""
        if not self.outcome.transform:
            return self
        plain = Kind.COUNT if self.outcome.discrete else Kind.CONTINUOUS
        outcome, kind = replace(self.outcome, transform=None), self.kind if self.circle else plain
        return replace(self, outcome=outcome, kind=kind, labels=(), scaled_circle=self.circle)


def laws(problem: Problem) -> dict[str, Law]:
    """The law of each outcome."""

    def read() -> dict[str, Law]:
        code = problem.derivation.in_force
        known = isinstance(code, Refusal) or all(map(_needs_no_data, problem.outcomes))
        marks: dict[str, Array] = {}
        with suppress(EngineError):  # then no clause can be ruled out
            marks = marks if known else terms.evaluate_once(problem, code)
        return {outcome.name: _law(problem, outcome, marks) for outcome in problem.outcomes}

    return problem.cache.get("laws", read)


def _needs_no_data(outcome: Outcome) -> bool:
    """Whether the law is the same on any data, and has neither trials nor categories to count."""
    counted = {Kind.SUCCESSES, Kind.NOMINAL, Kind.ORDINAL} & {*map(_KIND_OF.get, outcome.families)}
    return outcome.regular and not counted


def _law(problem: Problem, outcome: Outcome, marks: dict[str, Array]) -> Law:
    stem = problem.derivation.prefix + outcome.name
    reached = marks.get(f"{stem}_in_force", np.ones(len(outcome.clauses)))
    clauses = [clause for clause, mark in zip(outcome.clauses, reached, strict=True) if mark != 0]
    spans = tuple(dict.fromkeys(clause.span for clause in clauses))
    outcome = _narrowed(outcome, clauses) if clauses else outcome
    kind = min((_kind(problem, outcome, c) for c in _telling(outcome)), key=list(Kind).index)
    most = marks.get(f"{stem}_most", np.array(np.nan))
    law = Law(outcome, kind, spans)
    if kind == Kind.SUCCESSES:
        if not marks or np.isnan(most[terms.layout(problem)[outcome.name].modelled]).any():
            return replace(law, kind=Kind.COUNT)
        if np.all(most[~np.isnan(most)] == 1):
            return replace(law, kind=Kind.BINARY)
        return replace(law, trials=most)
    if law.is_categorical:
        return _with_categories(problem, law, most)
    if kind == Kind.COMPOSITION:
        axis = problem.binding.axes(outcome.declaration)[-1]
        parts = problem.binding.coordinates(axis, terms.observed(problem, outcome.name).shape[-1])
        return replace(law, labels=tuple(map(str, parts)))
    return _on_circle(problem, law) if kind == Kind.CIRCULAR else law


def _narrowed(outcome: Outcome, clauses: list[Clause]) -> Outcome:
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


def _telling(outcome: Outcome) -> list[Clause]:
    """A term written by hand, or a density of a test as in a hurdle, only weighs the others."""
    named = [clause for clause in outcome.clauses if clause.family]
    return [c for c in named if c.of_outcome or c.transform] or named or list(outcome.clauses)


def _kind(problem: Problem, outcome: Outcome, clause: Clause) -> Kind:
    """By Stan's distribution; a law that has none behind it goes by its range and its use."""
    plain = Kind.COUNT if outcome.discrete else Kind.CONTINUOUS
    if clause.built_on:
        kind = min((_KIND_OF.get(name, plain) for name in clause.built_on), key=list(Kind).index)
        if kind in (Kind.NOMINAL, Kind.ORDINAL) and _recoding(problem, outcome, clause.transform):
            return kind
        # The law of `2 * y`, or of `y > 0`, has codes or trials that are not those of `y`.
        coded = kind in (Kind.NOMINAL, Kind.ORDINAL, Kind.SUCCESSES, Kind.BINARY)
        if coded and not (outcome.discrete and clause.of_outcome):
            return plain
        return kind
    lower, upper = _bounds(problem, outcome)
    if outcome.discrete:
        readings = {reading for each in outcome.clauses for reading in each.readings}
        ranged = lower == 1 and upper < np.inf and readings != {Reading.AMOUNT}
        picks = lower in (1, -np.inf) and readings == {Reading.CODE}
        if outcome.name in problem.binding.indexes or ranged or picks:
            return Kind.NOMINAL
        return Kind.BINARY if (lower, upper) == (0, 1) else plain
    if abs(upper - lower - TURN) < _ROUNDING and not outcome.transform:
        return Kind.CIRCULAR
    return Kind.FRACTION if (lower, upper) == (0, 1) and not outcome.transform else plain


def _bounds(problem: Problem, outcome: Outcome) -> tuple[float, float]:
    """The declared bounds, where each is one known number."""
    declared = outcome.declaration.type
    ends = (declared.lower, declared.upper)
    lower, upper = (evaluate(end, problem.data) if end else None for end in ends)
    return (
        -np.inf if lower is None or np.ndim(lower) else float(lower),
        np.inf if upper is None or np.ndim(upper) else float(upper),
    )


def _recoding(problem: Problem, outcome: Outcome, transform: str | None) -> tuple[int, int] | None:
    """The sign and shift of a transform that only renumbers categories, such as `y + 1`."""
    if not (transform and outcome.is_integer):
        return None
    at = [evaluate(expr(transform), problem.data | {outcome.name: y}) for y in range(3)]
    if any(value is None or np.ndim(value) for value in at):
        return None
    steps = set(np.diff(np.array(at)))
    return (int(steps.pop()), int(at[0] or 0)) if steps in ({1}, {-1}) else None


def _with_categories(problem: Problem, law: Law, most: Array) -> Law:
    """The table's labels, or else the codes. A law with a cutpoint between each two is ordinal."""
    outcome, binding, known = law.outcome, problem.binding, most[~np.isnan(most)]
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


def _on_circle(problem: Problem, law: Law) -> Law:
    outcome = law.outcome
    layout = terms.layout(problem)[outcome.name]
    own, bounds = layout.observed[layout.modelled], _bounds(problem, outcome)
    if not (outcome.transform and own.size):
        circle = _circle(own, TURN, *bounds)
        return replace(law, circle=circle, scaled_circle=circle)
    slopes = np.exp(layout.log_jacobian[layout.modelled])
    linear = np.allclose(slopes, slopes[0])
    return replace(
        law,
        circle=_circle(own, float(f"{TURN / slopes[0]:.13g}"), *bounds) if linear else None,
        scaled_circle=_circle(layout.scaled[layout.modelled], TURN, -np.inf, np.inf),
    )


def _circle(angles: Array, period: float, lower: float, upper: float) -> Circle:
    """The first interval that holds the data: declared, about 0, from 0, or about their middle."""
    low, high = (angles.min(), angles.max()) if angles.size else (0, 0)
    slack = _ROUNDING * period / TURN
    starts = [-period / 2, 0.0] if period == TURN else [0.0, -period / 2]
    for start in (lower, upper - period, *starts):
        if start - slack <= low and high <= start + period + slack:
            return Circle(start, period)
    return Circle((low + high - period) / 2, period)
