"""Programs made of the terms: totals, pointwise log-likelihood, and models that leave some out.

y[n] ~ normal(mu[n], s);                y_log_lik[n] += normal_lpdf(y[n] | mu[n], s);
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from stanflow.derive.emit.assemble import assemble, block, exposed, source_line, unshifted
from stanflow.derive.emit.densities.conditionals import conditionals
from stanflow.derive.normalize.scalarise import counter, scalarise
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, at, reals
from stanflow.derive.syntax.elements import length
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import as_locals, expand, indices_of, is_check, prune, root
from stanflow.derive.syntax.scope import Scope, shape
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Declaration,
    Expr,
    For,
    If,
    Increment,
    Literal,
    Type,
    Variable,
)
from stanflow.language.walk import find, names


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


def _dropped(seen: Observations) -> set[int]:
    """The keys of terms that are the Jacobian of all observations at once, which is derived."""
    return {term.key for term, _ in seen.terms if term.owner is None and seen.is_jacobian(term)}


def jacobian(flat: Flat) -> str:
    return assemble(
        flat, "its log density is the log Jacobian alone", parameters=flat.program.parameters
    )


def totals(seen: Observations, prefix: str) -> str:
    flat, count = seen.roles.flat, Literal(str(max(1, len(seen.roles.shares))))
    prior, likelihood = f"{prefix}log_prior", f"{prefix}log_lik"
    dropped = _dropped(seen)

    def add(term: Term) -> Body:
        share = Literal(str((term.share or 0) + 1))
        target = Variable(likelihood) if term.is_likelihood else at(prior, [share])
        if term.key in dropped:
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


def require_placed(seen: Recognized) -> None:
    """Refuse a likelihood that may lack a constant, or whose laws do not add up to one."""
    for refusal in filter(None, [seen.unplaced, *(mass.refusal for mass in seen.masses.values())]):
        raise RefusedError(refusal.span, refusal.reason, refusal.remedy)


def _require_factored(seen: Recognized) -> None:
    if seen.joint:
        raise RefusedError(seen.joint.span, seen.joint.reason, seen.joint.remedy)
    require_placed(seen)


def pointwise(seen: Recognized, prefix: str) -> str:
    _require_factored(seen)

    def add(term: Term) -> Body:
        if term.owner is None:
            return ()
        target = twin(term.owner, prefix, "log_lik")
        if root(term.owner) in seen.conditional:
            if not term.density:
                why = "a joint density is scored by its conditionals only if it stands alone"
                raise RefusedError(term.span, why, "define `log_lik` in generated quantities")
            return source_line(term), Assignment(target, "=", conditionals(term.density))
        return source_line(term), *amounts(seen, term, lambda amount: add_to(target, amount))

    outputs = [
        reals(
            f"{prefix}{y}_log_lik",
            shape(seen.scope.declarations[y].type) if y in seen.conditional else units(seen, y),
            zero=True,
        )
        for y in seen.outcomes
    ]
    body = prune(expand(seen.flat.body, Term, add), [output.name for output in outputs])
    return assemble(
        seen.flat,
        "the log-likelihood of each observation, with its constants",
        generated_quantities=(*outputs, *block(body)),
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


def masked(seen: Recognized, prefix: str) -> str:
    _require_factored(seen)
    flat = seen.flat

    def kept(term: Term) -> Expr | None:
        return twin(term.owner, prefix, "keep") if term.owner else None

    masks = []
    for y in seen.outcomes:
        sizes = units(seen, y)
        if y in seen.conditional:
            raise RefusedError(
                seen.sites.of[y][0].span,
                f"cannot leave out observations of '{y}', which has one joint density",
                "use LOO, which scores each by its conditional",
            )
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
