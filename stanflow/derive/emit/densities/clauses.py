"""The densities that may describe each outcome, and a program that tells which of them do."""

from collections.abc import Iterator
from dataclasses import dataclass

from stanflow.derive.distributions import FAMILIES, Density, density_of
from stanflow.derive.emit.assemble import computing
from stanflow.derive.emit.densities.log_densities import twin, units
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
class _Place:
    """A density on its way into `term`: it counts where `statement` runs and `tests` hold.

    `density` is None for a term that is written by hand.
    """

    term: Term
    statement: Statement
    tests: Tests
    density: Density | None


def terms_of(seen: Observations, outcome: str) -> list[Term]:
    """An outcome's own terms, or else those that read it."""
    terms = [term for term, _ in seen.terms if not term.completes]
    own = [term for term in terms if term.outcome == outcome]
    return own or [term for term in terms if outcome in seen.flow.sources(term)] or terms[:1]


def predictors(seen: Recognized, outcome: str, terms: list[Term]) -> tuple[str, ...]:
    """The containers of data that `terms` read, but for the outcome's own and its flag."""
    read = seen.flow.sources(*terms, stop=seen.known.summaries)
    flag = seen.masses[outcome].flag
    read -= seen.flow.sources(Variable(outcome)) | {flag and flag.column}
    return tuple(n for n in seen.scope.data if n in read and seen.scope.rank_of(n))


def written(variate: Expr) -> str:
    """A function of an outcome without its indices, as in `log(y)`."""

    def rule(node: Node) -> Node | None:
        return Variable(name) if isinstance(node, Index) and (name := root(node)) else None

    return to_stan(rewrite(variate, rule))


def clauses(seen: Recognized, outcome: str) -> Iterator[Clause]:
    for place in _places(seen, outcome):
        read, density = predictors(seen, outcome, [place.term]), place.density
        used, ordered = _readings(seen, outcome, place.term), _ordered(seen, place.term)
        if density is None:
            yield Clause(place.term.span, read, readings=used, ordered=ordered)
            continue
        transform, variate = seen.transform(density.variate), None
        if transform and transform.inverse != DRAW and not seen.known.varies(density.variate):
            variate = written(seen.references.meaning(density.variate))
        built_on, bare = _built_on(seen, density), seen.is_bare(density.variate)
        span, of_outcome = place.term.span, bare or density.kind != "density"
        yield Clause(span, read, density.family, built_on, of_outcome, variate, used, ordered)


def _readings(seen: Observations, outcome: str, term: Term) -> frozenset[Reading]:
    def is_outcome(node: Node) -> bool:
        return isinstance(node, Index | Variable) and root(node) == outcome

    values = seen.known.feeding(term.value)
    return frozenset(r for value in values for r in readings(seen.scope, value, is_outcome))


def _ordered(seen: Observations, term: Term) -> tuple[str, ...]:
    read, scope = seen.flow.sources(term), seen.scope
    return tuple(n for n in scope.parameters if n in read and "ordered" in scope.type_of(n).name)


def in_force(seen: Observations, prefix: str) -> str:
    """Marks the clauses that the data reach. One that parameters may switch on always counts."""
    outputs: list[Declaration] = []
    always: list[Statement] = []
    marks: dict[int, Body] = {}
    paths = {id(statement): path for statement, path in located(seen.flat.body)}
    for y in seen.outcomes:
        places = _places(seen, y)
        outputs.append(tally(f"{prefix}{y}_in_force", [literal(len(places))]))
        outputs.append(tally(f"{prefix}{y}_most", units(seen, y), UNKNOWN))
        for k, place in enumerate(places, 1):
            body: Body = (Assignment(at(f"{prefix}{y}_in_force", [literal(k)]), "=", ONE),)
            if seen.known.varies(*guards(paths[id(place.statement)])):
                always += body
            body += _most(seen, place, prefix)
            for test in reversed(place.tests):
                body = body if seen.known.varies(test) else (If(test, body),)
            marks[id(place.statement)] = marks.get(id(place.statement), ()) + body

    def marked(statement: Statement) -> Body:
        own = () if isinstance(statement, Term) else (statement,)
        inner = (map_bodies(s, lambda body: expand(body, Statement, marked)) for s in own)
        return *marks.get(id(statement), ()), *inner

    body = (*always, *expand(seen.flat.body, Statement, marked))
    purpose = "which densities these data reach, and each observation's trials or categories"
    return computing(seen.flat, purpose, outputs, body)


def _places(seen: Observations, outcome: str) -> list[_Place]:
    holders = {
        id(statement.value): statement
        for statement, _ in located(seen.flat.body)
        if isinstance(statement, Assignment | Declaration)
    }
    places = []
    terms = terms_of(seen, outcome)
    for term in [term for term in terms if not seen.is_constant(term)] or terms:
        own, *fed = seen.known.feeding(without_glm(term).value)
        weighed = (expr("w != 0", w=term.weight),) if term.weight else ()
        values = [(term, own, weighed), *((holders[id(value)], value, ()) for value in fed)]
        found = [
            _Place(term, statement, tests, density)
            for statement, value, outer in values
            for density, tests in _densities(value, outer)
            if seen.is_observed(density.variate) or term.tail
        ]
        places += found or [_Place(term, term, weighed, None)]
    return places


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


def _built_on(seen: Observations, density: Density) -> tuple[str, ...]:
    """Stan's own distributions behind a density: itself, or those that a user's function calls."""
    functions = [
        f for end in ("lpdf", "lpmf") for f in seen.scope.overloads(f"{density.family}_{end}")
    ]
    if not functions:
        return (density.family,) if density.family in FAMILIES else ()
    return tuple(
        inner.family
        for function in functions
        for inner in filter(None, map(density_of, find(Call, function.body)))
        if inner.family in FAMILIES and root(inner.variate) == function.arguments[0].name
    )


def _most(seen: Observations, place: _Place, prefix: str) -> Body:
    """Record an observation's number of trials, or of categories."""
    owner, statement = place.term.owner, place.statement
    if isinstance(statement, Term):  # `binomial_lpmf(0 | n, p)` tells the trials too
        densities = [d for d, _ in _densities(without_glm(statement).value, ())]
    else:
        densities = [place.density] if place.density else []
        transform = place.density and seen.transform(place.density.variate)
        owner = transform.place if transform else None
    for density in densities:
        family = FAMILIES.get(density.family)
        if owner and family and family.most and not seen.scope.overloads(family.density):
            if seen.scope.rank(density.variate) or seen.scope.rank(owner):
                continue
            last = density.args[-1]
            size = {"size": length(seen.scope, last)} if seen.scope.rank(last) else {}
            most = family.fill(family.most, density.args, **size)
            return (Assignment(twin(owner, prefix, "most"), "=", most),)
    return ()
