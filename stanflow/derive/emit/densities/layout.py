"""The program that reports the scale, weight and censoring of each observation's term.

log(y[n]) ~ normal(mu, s);              y_count[n] += 1;
                                        y_scaled[n] = log(y[n]);
                                        y_log_jacobian[n] += -log(y[n]);
"""

from collections.abc import Iterator

from stanflow.derive.distributions import without_densities
from stanflow.derive.emit.assemble import computing, output_at
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites.laws import Site
from stanflow.derive.recognize.sites.weights import weight_of
from stanflow.derive.recognize.terms.variates import DRAW, parts
from stanflow.derive.syntax.build import ONE, UNKNOWN, Body, add_to, at, expr, negate, reals, tally
from stanflow.derive.syntax.elements import each_element, select
from stanflow.derive.syntax.flow import expand, indices_of, reads, root
from stanflow.derive.syntax.scope import INT, plain, shape
from stanflow.derive.tails import Range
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


def _shared_scale(model: Recognized, term: Term, described: list[Expr]) -> Expr | None:
    """The one transform of its observation that all densities inside a term describe.

    There is none if the term also reads the outcome elsewhere, as a Jacobian within it would.
    """
    scope, dependence, owner = model.scope, model.dependence, term.owner
    assert owner is not None
    rest = list(map(without_densities, dependence.feeding(term.value)))
    fixed_rows = model.from_outcomes - dependence.varying - dependence.summaries
    if scope.rank(owner) or reads(rest) & fixed_rows:
        return None

    def at_owner(node: Node) -> Node | None:
        return owner if isinstance(node, Expr) and root(node) == root(owner) else None

    scales = {rewrite(model.references.meaning(v), at_owner) for v in described}
    if len(scales) > 1 or not all(map(scope.is_constant, names(list(scales)) - names(owner))):
        return None
    return scales.pop()


def layout(model: Recognized, prefix: str) -> str:
    scope = model.scope

    def scaled(variate: Expr, owner: Expr) -> Body:
        slope = output_at(owner, prefix, "log_jacobian")

        def one(value: Expr) -> Body:
            transform = model.transform(value)
            if transform is None:
                whole = scope.kind(value) == INT and not model.coarsened(str(root(owner)))
                return () if whole else add_to(slope, UNKNOWN)
            if transform.inverse == DRAW or model.dependence.varies(value):
                return ()
            kept = Assignment(output_at(transform.place, prefix, "scaled"), "=", value)
            return kept, *add_to(slope, transform.log_jacobian)

        if listed := parts(model.references.meaning(variate)):
            return tuple(statement for value in listed for statement in one(value))
        return each_element(scope, variate, lambda indices: one(select(scope, variate, indices)))

    def has_density(term: Term) -> bool:
        return any(map(model.is_observed, model.dependence.direct_variates(term)))

    def censoring(term: Term) -> Range | None:
        """The range whose chance a term gives, unless that is the law of a rounded outcome."""
        if not (term.chance and term.owner) or term.completes:
            return None
        by_hand = any(site.by_hand for site in model.sites.of[str(term.outcome)])
        return None if by_hand and term.chance.is_cell_of(term.owner) else term.chance

    owned = [(root(t.owner), t) for t, _ in model.terms if t.owner and not t.completes]
    chances = {y for y, term in owned if censoring(term)}
    only_tails = chances - {y for y, term in owned if has_density(term)}

    def describe_kind(term: Term, owner: Expr) -> Iterator[Statement]:
        chance = censoring(term)
        if chance and not model.dependence.varies(chance.window):
            side = _SIDES[bool(chance.window.lower), bool(chance.window.upper)]
            yield Assignment(output_at(owner, prefix, "censored_side"), "=", side)
        if has_density(term):
            yield from add_to(output_at(owner, prefix, "densities"), ONE)
        elif root(owner) in only_tails and not (chance or term.call or model.is_constant(term)):
            # A log hazard that is not zero turns the log survival beside it into a density.
            counts = expr("x != 0", x=term.amount())
            yield If(counts, add_to(output_at(owner, prefix, "densities"), ONE))

    def describe(term: Term) -> Iterator[Statement]:
        if term.owner is None:
            return
        if not model.masses[str(root(term.owner))].flag:
            yield from describe_kind(term, term.owner)
        if term.call and term.call.kind == "density" and model.is_observed(term.call.variate):
            yield from scaled(term.call.variate, term.owner)
        elif described := model.described_by(term, str(root(term.owner))):
            if not model.is_bare(described[0]):
                variate = _shared_scale(model, term, described)
                unknown = add_to(output_at(term.owner, prefix, "log_jacobian"), UNKNOWN)
                yield from scaled(variate, term.owner) if variate else unknown
        elif model.is_jacobian(term):
            yield from add_to(output_at(term.owner, prefix, "log_jacobian"), negate(term.amount()))

    def describe_if_weighted(term: Term) -> Body:
        body = tuple(describe(term))
        if term.owner is None or term.completes or model.is_constant(term):
            return body
        weight = weight_of(model, term)
        body = Assignment(output_at(term.owner, prefix, "weight"), "=", weight or ONE), *body
        return (If(expr("w != 0", w=weight), body),) if weight else body

    def count(site: Site) -> Body:
        y, once = str(root(site.owner)), add_to(output_at(site.owner, prefix, "count"), ONE)
        density = add_to(output_at(site.owner, prefix, "densities"), ONE)
        side = output_at(site.owner, prefix, "censored_side")
        if flag := model.masses[y].flag:
            is_event = expr(f"x == {flag.event}", x=at(flag.column, indices_of(site.owner)))
            once += (If(is_event, density, (Assignment(side, "=", expr(str(flag.side))),)),)
        elif y not in chances and not any(map(has_density, find(Term, site.statements))):
            # Where some rows are tails, arithmetic alone does not say which.
            once += density + (Assignment(side, "=", ONE),) * model.masses[y].has_tails
        if any(isinstance(statement, Term) for statement in site.statements):
            return *once, *site.statements
        reached = reals(scope.fresh("reached"), zero=True)
        mark = Assignment(Variable(reached.name), "=", ONE)
        marked = expand(site.statements, Term, lambda t: (mark, t) if t.is_likelihood else (t,))
        return reached, *marked, If(expr("x > 0", x=mark.target), once)

    outputs: list[Declaration] = []
    for y in model.outcomes:
        for ending in ("count", "densities", "censored_side", "log_jacobian", "weight"):
            outputs.append(tally(f"{prefix}{y}_{ending}", model.units(y)))
        declared = scope.type_of(y)
        if model.transform_of(y):
            outputs.append(tally(f"{prefix}{y}_scaled", shape(declared), UNKNOWN))
        if y not in scope.data:
            outputs.append(Declaration(plain(declared), f"{prefix}{y}_start", Variable(y)))
    body = expand(expand(model.sites.body, Site, count), Term, describe_if_weighted)
    return computing(model.flat, "which elements are observed, and on what scale", outputs, body)
