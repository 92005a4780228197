"""The program that says of each observation's term on what scale it is, and of what kind.

log(y[n]) ~ normal(mu, s);              y_count[n] += 1;
                                        y_scaled[n] = log(y[n]);
                                        y_log_jacobian[n] += -log(y[n]);
"""

from collections.abc import Iterator

from stanflow.derive.distributions import density_of
from stanflow.derive.emit.assemble import computing
from stanflow.derive.emit.densities.log_densities import each_element, twin, units
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites.laws import Site
from stanflow.derive.recognize.sites.weights import weight_of
from stanflow.derive.recognize.terms.variates import DRAW, parts
from stanflow.derive.syntax.build import (
    ONE,
    UNKNOWN,
    ZERO,
    Body,
    add_to,
    at,
    expr,
    negate,
    reals,
    tally,
)
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flow import expand, indices_of, reads, root
from stanflow.derive.syntax.scope import INT, plain, shape
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Declaration,
    Expr,
    If,
    Literal,
    Node,
    Statement,
    Variable,
)
from stanflow.language.walk import find, names, rewrite

_SIDES = {(True, False): ONE, (False, True): negate(ONE), (True, True): Literal("2")}


def _shared_scale(seen: Recognized, term: Term, described: list[Expr]) -> Expr | None:
    """The one transform of its observation that all densities inside a term describe.

    There is none if the term also reads the outcome elsewhere, as a Jacobian within it would.
    """
    scope, known, owner = seen.scope, seen.known, term.owner
    assert owner is not None
    rest = [
        rewrite(v, lambda n: ZERO if density_of(n) else None) for v in known.feeding(term.value)
    ]
    if scope.rank(owner) or reads(rest) & seen.tainted - known.unknown - known.summaries:
        return None

    def at_owner(node: Node) -> Node | None:
        return owner if isinstance(node, Expr) and root(node) == root(owner) else None

    found = {rewrite(seen.references.meaning(v), at_owner) for v in described}
    if len(found) > 1 or not all(map(scope.is_constant, names(list(found)) - names(owner))):
        return None
    return found.pop()


def layout(seen: Recognized, prefix: str) -> str:
    scope = seen.scope

    def scaled(variate: Expr, owner: Expr) -> Body:
        slope = twin(owner, prefix, "log_jacobian")

        def one(value: Expr) -> Body:
            transform = seen.transform(value)
            if transform is None:
                whole = scope.kind(value) == INT and not seen.coarsened(str(root(owner)))
                return () if whole else add_to(slope, UNKNOWN)
            if transform.inverse == DRAW or seen.known.varies(value):
                return ()
            kept = Assignment(twin(transform.place, prefix, "scaled"), "=", value)
            return kept, *add_to(slope, transform.log_jacobian)

        if listed := parts(seen.references.meaning(variate)):
            return tuple(statement for value in listed for statement in one(value))
        return each_element(scope, variate, lambda indices: one(select(scope, variate, indices)))

    def has_density(term: Term) -> bool:
        return any(map(seen.is_observed, seen.known.own_variates(term)))

    owned = [(root(t.owner), t) for t, _ in seen.terms if t.owner and not t.completes]
    chances = {y for y, term in owned if term.chance}
    only_tails = chances - {y for y, term in owned if has_density(term)}

    def describe_kind(term: Term, owner: Expr) -> Iterator[Statement]:
        chance = None if term.completes else term.chance
        if chance and not seen.known.varies(chance.window):
            side = _SIDES[bool(chance.window.lower), bool(chance.window.upper)]
            yield Assignment(twin(owner, prefix, "censored_side"), "=", side)
        if has_density(term):
            yield from add_to(twin(owner, prefix, "densities"), ONE)
        elif root(owner) in only_tails and not (chance or term.call or seen.is_constant(term)):
            # A hazard, where it counts, makes a density of the tail beside it.
            counts = expr("x != 0", x=term.amount())
            yield If(counts, add_to(twin(owner, prefix, "densities"), ONE))

    def describe(term: Term) -> Iterator[Statement]:
        if term.owner is None:
            return
        if not seen.masses[str(root(term.owner))].flag:
            yield from describe_kind(term, term.owner)
        if term.call and term.call.kind == "density" and seen.is_observed(term.call.variate):
            yield from scaled(term.call.variate, term.owner)
        elif described := seen.described_by(term, str(root(term.owner))):
            if not seen.is_bare(described[0]):
                variate = _shared_scale(seen, term, described)
                unknown = add_to(twin(term.owner, prefix, "log_jacobian"), UNKNOWN)
                yield from scaled(variate, term.owner) if variate else unknown
        elif seen.is_jacobian(term):
            yield from add_to(twin(term.owner, prefix, "log_jacobian"), negate(term.amount()))

    def describe_if_weighted(term: Term) -> Body:
        body = tuple(describe(term))
        if term.owner is None or term.completes or seen.is_constant(term):
            return body
        weight = weight_of(seen, term)
        body = Assignment(twin(term.owner, prefix, "weight"), "=", weight or ONE), *body
        return (If(expr("w != 0", w=weight), body),) if weight else body

    def count(site: Site) -> Body:
        y, once = str(root(site.owner)), add_to(twin(site.owner, prefix, "count"), ONE)
        density = add_to(twin(site.owner, prefix, "densities"), ONE)
        side = twin(site.owner, prefix, "censored_side")
        if flag := seen.masses[y].flag:
            is_event = expr(f"x == {flag.event}", x=at(flag.column, indices_of(site.owner)))
            once += (If(is_event, density, (Assignment(side, "=", expr(str(flag.side))),)),)
        elif y not in chances and not any(map(has_density, find(Term, site.statements))):
            # Where some rows are tails, arithmetic alone does not say which.
            once += density + (Assignment(side, "=", ONE),) * seen.masses[y].has_tails
        if any(isinstance(statement, Term) for statement in site.statements):
            return *once, *site.statements
        reached = reals(scope.fresh("reached"), zero=True)
        mark = Assignment(Variable(reached.name), "=", ONE)
        marked = expand(site.statements, Term, lambda t: (mark, t) if t.is_likelihood else (t,))
        return reached, *marked, If(expr("x > 0", x=mark.target), once)

    outputs: list[Declaration] = []
    for y in seen.outcomes:
        for ending in ("count", "densities", "censored_side", "log_jacobian", "weight"):
            outputs.append(tally(f"{prefix}{y}_{ending}", units(seen, y)))
        declared = scope.type_of(y)
        if seen.transform_of(y):
            outputs.append(tally(f"{prefix}{y}_scaled", shape(declared), UNKNOWN))
        if y not in scope.data:
            outputs.append(Declaration(plain(declared), f"{prefix}{y}_start", Variable(y)))
    body = expand(expand(seen.sites.body, Site, count), Term, describe_if_weighted)
    return computing(seen.flat, "which elements are observed, and on what scale", outputs, body)
