"""The densities that may describe each outcome, and a program that tells which of them do."""

from collections.abc import Iterator
from dataclasses import dataclass

from stanflow.derive.distributions import FAMILIES, Density, density_of
from stanflow.derive.emit.assemble import computing, output_at
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.codes import readings
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import DRAW
from stanflow.derive.result import Clause, Reading
from stanflow.derive.syntax.build import ONE, UNKNOWN, Body, at, expr, literal, tally
from stanflow.derive.syntax.elements import length
from stanflow.derive.syntax.flow import expand, guards, located, map_bodies, root
from stanflow.derive.term import Term
from stanflow.language import to_stan
from stanflow.language.tree import (
    Assignment,
    Call,
    Conditional,
    Declaration,
    Expr,
    If,
    Index,
    Node,
    Statement,
    Unary,
    Variable,
)
from stanflow.language.walk import children, find, rewrite

type Tests = tuple[Expr, ...]


@dataclass(frozen=True)
class _Occurrence:
    """A density that enters `term` whenever `statement` runs and all `tests` hold.

    `density` is None for a term that is written by hand.
    """

    term: Term
    statement: Statement
    tests: Tests
    density: Density | None


def terms_of(model: Observations, outcome: str) -> list[Term]:
    """An outcome's own terms, or else those that read it."""
    terms = [term for term, _ in model.terms if not term.completes]
    owned = [term for term in terms if term.outcome == outcome]
    return owned or [term for term in terms if outcome in model.flow.sources(term)] or terms[:1]


def predictors(model: Recognized, outcome: str, terms: list[Term]) -> tuple[str, ...]:
    """The containers of data that `terms` read, other than the outcome and its censoring flag."""
    read = model.flow.sources(*terms, stop=model.dependence.summaries)
    flag = model.masses[outcome].flag
    read -= model.flow.sources(Variable(outcome)) | {flag and flag.column}
    return tuple(n for n in model.scope.data if n in read and model.scope.rank_of(n))


def written(variate: Expr) -> str:
    """A function of an outcome without its indices, as in `log(y)`, unless they differ."""
    elements: dict[str, set[Node]] = {}

    def rule(node: Node) -> Node | None:
        if isinstance(node, Index) and (name := root(node)):
            elements.setdefault(name, set()).add(node)
            return Variable(name)
        return None

    bare = rewrite(variate, rule)
    return to_stan(variate if any(len(each) > 1 for each in elements.values()) else bare)


def clauses(model: Recognized, outcome: str) -> Iterator[Clause]:
    for occurrence in _occurrences(model, outcome):
        read, density = predictors(model, outcome, [occurrence.term]), occurrence.density
        used, ordered = _readings(model, outcome, occurrence.term), _ordered(model, occurrence.term)
        if density is None:
            yield Clause(occurrence.term.span, read, readings=used, ordered=ordered)
            continue
        transform, variate = model.transform(density.variate), None
        if transform and transform.inverse != DRAW and not model.dependence.varies(density.variate):
            variate = written(model.references.meaning(density.variate))
        built_on, bare = _built_on(model, density), model.is_bare(density.variate)
        span, of_outcome = occurrence.term.span, bare or density.kind != "density"
        yield Clause(span, read, density.family, built_on, of_outcome, variate, used, ordered)


def _readings(model: Observations, outcome: str, term: Term) -> frozenset[Reading]:
    def is_outcome(node: Node) -> bool:
        return isinstance(node, Index | Variable) and root(node) == outcome

    values = model.dependence.feeding(term.value)
    return frozenset(r for value in values for r in readings(model.scope, value, is_outcome))


def _ordered(model: Observations, term: Term) -> tuple[str, ...]:
    read, scope = model.flow.sources(term), model.scope
    return tuple(n for n in scope.parameters if n in read and "ordered" in scope.type_of(n).name)


def in_force(model: Observations, prefix: str) -> str:
    """A program that marks the clauses that the data reach.

    A clause whose condition depends on parameters is always marked.
    """
    outputs: list[Declaration] = []
    always: list[Statement] = []
    marks: dict[int, Body] = {}
    paths = {id(statement): path for statement, path in located(model.flat.body)}
    for y in model.outcomes:
        occurrences = _occurrences(model, y)
        outputs.append(tally(f"{prefix}{y}_in_force", [literal(len(occurrences))]))
        outputs.append(tally(f"{prefix}{y}_most", model.units(y), UNKNOWN))
        for k, occurrence in enumerate(occurrences, 1):
            body: Body = (Assignment(at(f"{prefix}{y}_in_force", [literal(k)]), "=", ONE),)
            if model.dependence.varies(*guards(paths[id(occurrence.statement)])):
                always += body
            body += _record_maximum(model, occurrence, prefix)
            for test in reversed(occurrence.tests):
                body = body if model.dependence.varies(test) else (If(test, body),)
            marks[id(occurrence.statement)] = marks.get(id(occurrence.statement), ()) + body

    def marked(statement: Statement) -> Body:
        kept = () if isinstance(statement, Term) else (statement,)
        inner = (map_bodies(s, lambda body: expand(body, Statement, marked)) for s in kept)
        return *marks.get(id(statement), ()), *inner

    body = (*always, *expand(model.flat.body, Statement, marked))
    purpose = "which densities these data reach, and each observation's trials or categories"
    return computing(model.flat, purpose, outputs, body)


def _occurrences(model: Observations, outcome: str) -> list[_Occurrence]:
    holders = {
        id(statement.value): statement
        for statement, _ in located(model.flat.body)
        if isinstance(statement, Assignment | Declaration)
    }
    result = []
    terms = terms_of(model, outcome)
    for term in [term for term in terms if not model.is_constant(term)] or terms:
        direct, *fed = model.dependence.feeding(without_glm(term).value)
        weighed = (expr("w != 0", w=term.weight),) if term.weight else ()
        values = [(term, direct, weighed), *((holders[id(value)], value, ()) for value in fed)]
        occurrences = [
            _Occurrence(term, statement, tests, density)
            for statement, value, outer in values
            for density, tests in _densities(value, outer)
            if model.is_observed(density.variate) or term.tail
        ]
        result += occurrences or [_Occurrence(term, term, weighed, None)]
    return result


def _densities(node: Node, tests: Tests) -> Iterator[tuple[Density, Tests]]:
    """Each density in an expression, with the conditions of the ternaries around it."""
    if isinstance(node, Conditional):
        yield from _densities(node.then, (*tests, node.condition))
        yield from _densities(node.otherwise, (*tests, Unary("!", node.condition)))
        return
    if density := density_of(node):
        yield density, tests
    for child in children(node):
        yield from _densities(child, tests)


def _built_on(model: Observations, density: Density) -> tuple[str, ...]:
    """Stan's own distributions behind a density: itself, or those that a user's function calls."""
    functions = [
        f for end in ("lpdf", "lpmf") for f in model.scope.overloads(f"{density.family}_{end}")
    ]
    if not functions:
        return (density.family,) if density.family in FAMILIES else ()
    return tuple(
        inner.family
        for function in functions
        for inner in filter(None, map(density_of, find(Call, function.body)))
        if inner.family in FAMILIES and root(inner.variate) == function.arguments[0].name
    )


def _record_maximum(model: Observations, occurrence: _Occurrence, prefix: str) -> Body:
    """Record an observation's number of trials, or of categories."""
    owner, statement = occurrence.term.owner, occurrence.statement
    if isinstance(statement, Term):  # `binomial_lpmf(0 | n, p)` tells the trials too
        densities = [d for d, _ in _densities(without_glm(statement).value, ())]
    else:
        densities = [occurrence.density] if occurrence.density else []
        transform = occurrence.density and model.transform(occurrence.density.variate)
        owner = transform.place if transform else None
    for density in densities:
        family = FAMILIES.get(density.family)
        if owner and family and family.most and not model.scope.overloads(family.density):
            if model.scope.rank(density.variate) or model.scope.rank(owner):
                continue
            last = density.args[-1]
            size = {"size": length(model.scope, last)} if model.scope.rank(last) else {}
            most = family.fill(family.most, density.args, **size)
            return (Assignment(output_at(owner, prefix, "most"), "=", most),)
    return ()
