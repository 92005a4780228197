"""Programs made of the terms: totals, pointwise log-likelihood, and models that leave some out."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from stanflow.derive.build import ONE, UNKNOWN, ZERO, Body, add_to, at, expr, negate, reals, tally
from stanflow.derive.distributions import density_of
from stanflow.derive.elements import length, select
from stanflow.derive.emit.assemble import assemble, block, exposed, source_line, unshifted
from stanflow.derive.emit.laws import censoring
from stanflow.derive.flat import Flat
from stanflow.derive.flow import as_locals, expand, is_check, prune, reads, root
from stanflow.derive.normalize.scalarise import counter, scalarise
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.variates import DRAW, indices_of, resolve
from stanflow.derive.recognize.weights import weight_of
from stanflow.derive.result import RefusedError
from stanflow.derive.scope import INT, Scope, plain, shape
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Declaration,
    Expr,
    For,
    If,
    Increment,
    Literal,
    Node,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import find, names, rewrite


def each_element(scope: Scope, value: Expr, do: Callable[[list[Expr]], Body]) -> Body:
    """Loops over a container, around `do(indices)`."""
    counters = [counter(scope, 3 + axis) for axis in range(scope.rank(value))]
    body = do([Variable(name) for name in counters])
    for axis in reversed(range(len(counters))):
        body = (For(counters[axis], ONE, length(scope, value, axis), body),)
    return body


def amounts(seen: Observations, term: Term, use: Callable[[Expr], Body]) -> Body:
    """`use` of what a term adds, element by element where it is truncated."""
    if not term.truncation:
        return use(term.amount())
    bounded = not term.is_likelihood or seen.known.varies(term.truncation)
    return expand(scalarise(seen.scope, term), Term, lambda t: use(t.amount(bounded=bounded)))


def _is_counted(seen: Observations, term: Term) -> bool:
    """Whether a term is more than the Jacobian of all observations at once, which is derived."""
    dropped = {t.span for t, _ in seen.terms if t.owner is None and seen.is_constant(t)}
    unowned = term.is_likelihood and term.span in dropped and seen.is_constant(term)
    return not (unowned and seen.all_transformed)


def jacobian(flat: Flat) -> str:
    return assemble(
        flat, "its log density is the log Jacobian alone", parameters=flat.program.parameters
    )


def totals(seen: Observations, prefix: str) -> str:
    flat, count = seen.roles.flat, Literal(str(max(1, len(seen.roles.shares))))
    prior, likelihood = f"{prefix}log_prior", f"{prefix}log_lik"

    def add(term: Term) -> Body:
        share = Literal(str((term.share or 0) + 1))
        target = Variable(likelihood) if term.is_likelihood else at(prior, [share])
        if not _is_counted(seen, term):
            return ()
        return source_line(term), *amounts(seen, term, lambda amount: add_to(target, amount))

    body = prune(expand(flat.body, Term, add), [prior, likelihood], is_check)
    outputs = (reals(prior, [count], zero=True), reals(likelihood, zero=True))
    return assemble(
        flat,
        "the log prior by statement, and the total log-likelihood",
        generated_quantities=(*outputs, *block(body)),
    )


def units(seen: Observations, outcome: str) -> tuple[Expr, ...]:
    """The shape of an outcome's log-likelihood."""
    sizes = shape(seen.scope.declarations[outcome].type)
    return sizes[: len(sizes) - seen.unit_ranks[outcome]]


def twin(place: Expr, prefix: str, ending: str) -> Expr:
    """The same element of the output that goes with a variable: `y_rep[n]` for `y[n]`."""
    return at(f"{prefix}{root(place)}_{ending}", indices_of(place))


def _require_factored(seen: Observations) -> None:
    if seen.joint:
        raise RefusedError(seen.joint.span, seen.joint.reason, seen.joint.remedy)


def pointwise(seen: Observations, prefix: str) -> str:
    _require_factored(seen)

    def add(term: Term) -> Body:
        if term.owner is None:
            return ()
        target = twin(term.owner, prefix, "log_lik")
        return source_line(term), *amounts(seen, term, lambda amount: add_to(target, amount))

    outputs = [reals(f"{prefix}{y}_log_lik", units(seen, y), zero=True) for y in seen.outcomes]
    body = prune(expand(seen.flat.body, Term, add), [output.name for output in outputs])
    return assemble(
        seen.flat,
        "the log-likelihood of each observation, with its constants",
        generated_quantities=(*outputs, *block(body)),
    )


def _shared_scale(seen: Observations, term: Term, described: list[Expr]) -> Expr | None:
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

    found = {rewrite(resolve(scope, seen.flow, v, seen.outcomes), at_owner) for v in described}
    if len(found) > 1 or not all(map(scope.is_constant, names(list(found)) - names(owner))):
        return None
    return found.pop()


def layout(seen: Observations, prefix: str) -> str:
    scope = seen.scope

    def scaled(variate: Expr, owner: Expr) -> Body:
        slope = twin(owner, prefix, "log_jacobian")

        def one(indices: list[Expr]) -> Body:
            value = select(scope, variate, indices)
            transform = seen.transform(value)
            if transform is None:
                whole = scope.kind(value) == INT and not seen.coarsened(str(root(owner)))
                return () if whole else add_to(slope, UNKNOWN)
            if transform.inverse == DRAW or seen.known.varies(value):
                return ()
            kept = Assignment(twin(transform.place, prefix, "scaled"), "=", value)
            return kept, *add_to(slope, transform.log_jacobian)

        return each_element(scope, variate, one)

    def has_density(term: Term) -> bool:
        return any(map(seen.is_observed, seen.known.own_variates(term)))

    by_hand = not any(has_density(term) or term.tail for term, _ in seen.terms)
    owned = [(root(term.owner), term) for term, _ in seen.terms if term.owner]
    only_tails = {y for y, t in owned if t.tail} - {y for y, t in owned if has_density(t)}

    def describe(term: Term) -> Iterator[Statement]:
        if term.owner is None:
            return
        if (tail := term.tail) and not seen.known.varies(tail.variate):
            side = ONE if tail.kind == "lccdf" else negate(ONE)
            yield Assignment(twin(term.owner, prefix, "censored_side"), "=", side)
        if by_hand or has_density(term):
            yield from add_to(twin(term.owner, prefix, "densities"), ONE)
        elif root(term.owner) in only_tails and not (term.call or seen.is_constant(term)):
            # A hazard, where it counts, makes a density of the tail beside it.
            counts = expr("x != 0", x=term.amount())
            yield If(counts, add_to(twin(term.owner, prefix, "densities"), ONE))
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
        if term.owner is None or seen.is_constant(term):
            return body
        weight = weight_of(seen, term)
        body = Assignment(twin(term.owner, prefix, "weight"), "=", weight or ONE), *body
        return (If(expr("w != 0", w=weight), body),) if weight else body

    def count(owner: Expr, site: Body) -> Body:
        once = add_to(twin(owner, prefix, "count"), ONE)
        if censoring(seen, owner, site):
            return expand(site, Term, lambda term: (*once, term))
        if any(isinstance(s, Term) and s.is_likelihood for s in site):
            return *once, *site
        reached = reals(scope.fresh("reached"), zero=True)
        mark = Assignment(Variable(reached.name), "=", ONE)
        marked = expand(site, Term, lambda t: (mark, t) if t.is_likelihood else (t,))
        return reached, *marked, *add_to(twin(owner, prefix, "count"), mark.target)

    outputs: list[Declaration] = []
    for y in seen.outcomes:
        for ending in ("count", "densities", "censored_side", "log_jacobian", "weight"):
            outputs.append(tally(f"{prefix}{y}_{ending}", units(seen, y)))
        declared = scope.declarations[y].type
        if seen.transform_of(y):
            outputs.append(tally(f"{prefix}{y}_scaled", shape(declared), UNKNOWN))
        if y not in scope.data:
            outputs.append(Declaration(plain(declared), f"{prefix}{y}_start", Variable(y)))
    body = expand(seen.rewrite_sites(seen.flat.body, count), Term, describe_if_weighted)
    return assemble(
        seen.flat,
        "which elements are observed, and on what scale",
        generated_quantities=(*outputs, *block(prune(body, [o.name for o in outputs]))),
    )


def _sampled(
    seen: Observations, flat: Flat, guard: Callable[[Term], Expr | None]
) -> dict[str, Body]:
    """Blocks in which each term counts if its `guard` holds. The constraints stay in force."""
    gathered = Variable(seen.scope.fresh("log_density_so_far"))

    def adding(use: Callable[[Expr], Body]) -> Callable[[Term], Body]:
        def add(term: Term) -> Body:
            test = guard(term)
            if test == ZERO:
                return ()
            body = amounts(seen, term, use)
            return (If(test, body),) if test else body

        return add

    transformed = exposed(
        flat, expand(flat.transformed, Term, adding(lambda a: add_to(gathered, a)))
    )
    model = expand(flat.model, Term, adding(lambda a: (Increment("target", a),)))
    if any(find(Term, flat.transformed)):
        transformed = (reals(gathered.name, zero=True), *transformed)
        model = (Increment("target", gathered), *model)
    model = prune(model, keep=lambda s: isinstance(s, Increment) or is_check(s))
    return {"transformed_parameters": transformed, "model": model}


def prior_only(seen: Observations) -> str:
    flat = seen.roles.flat
    blocks = _sampled(seen, flat, lambda term: ZERO if term.is_likelihood else None)
    return assemble(flat, "the model without its likelihood", (), **blocks)


def prior_of(seen: Observations, parameters: Collection[str]) -> str:
    """The prior of some parameters, which must not depend on the others."""
    flat, known = seen.roles.flat, seen.roles.dependence
    others = set(seen.scope.parameters) - set(parameters)

    def dropped(term: Term) -> Expr | None:
        return ZERO if term.is_likelihood or known.parameters(term) & others else None

    body = tuple(s for part in _sampled(seen, flat, dropped).values() for s in part)
    model = prune(as_locals(body), keep=lambda statement: isinstance(statement, Increment))
    if names(model) & others:
        raise RefusedError(flat.program.parameters[0].span, "the prior does not split", "")
    declared = unshifted(d for d in flat.program.parameters if d.name in parameters)
    return assemble(flat, "the part of the prior that is sampled", parameters=declared, model=model)


def masked(seen: Observations, prefix: str) -> str:
    _require_factored(seen)
    flat = seen.flat

    def kept(term: Term) -> Expr | None:
        return twin(term.owner, prefix, "keep") if term.owner else None

    masks = []
    for y in seen.outcomes:
        sizes = units(seen, y)
        if y not in seen.scope.data:
            raise RefusedError(
                seen.scope.declarations[y].span,
                f"cannot leave out observations of '{y}', which is computed from the data",
                "pass it in as data",
            )
        masks.append(Declaration(Type("int", dims=sizes), f"{prefix}{y}_keep"))
    program = replace(flat.program, data=(*flat.program.data, *masks))
    return assemble(
        replace(flat, program=program),
        "the model with some observations left out",
        (),
        parameters=flat.program.parameters,
        **_sampled(seen, flat, kept),
    )
