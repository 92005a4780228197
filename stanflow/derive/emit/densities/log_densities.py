"""Programs made of the terms: totals, pointwise log-likelihood, and models that leave some out.

y[n] ~ normal(mu[n], s);                y_log_lik[n] += normal_lpdf(y[n] | mu[n], s);
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from stanflow.derive.emit.assemble import (
    assemble,
    block,
    computing,
    exposed,
    output_at,
    source_line,
)
from stanflow.derive.emit.densities import kept_rows
from stanflow.derive.emit.densities.conditionals import conditionals
from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ZERO, Body, add_to, at, expr, literal, reals
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import as_locals, expand, is_check, prune, root
from stanflow.derive.syntax.scope import unshifted
from stanflow.derive.term import Term
from stanflow.language.tree import Assignment, Declaration, Expr, For, If, Increment, Type, Variable
from stanflow.language.walk import find, names


def amounts(model: Observations, term: Term, use: Callable[[Expr], Body]) -> Body:
    """Apply `use` to what a term adds. A truncated term is taken element by element."""
    if not term.truncation:
        return use(term.amount())
    bounded = not term.is_likelihood or model.dependence.varies(term.truncation)
    return expand(scalarise(model.scope, term), Term, lambda t: use(t.amount(bounded=bounded)))


def _dropped(model: Observations) -> set[int]:
    """The keys of the user's Jacobian terms for a whole outcome, which a derived one replaces."""
    return {term.key for term, _ in model.terms if term.owner is None and model.is_jacobian(term)}


def jacobian(flat: Flat) -> str:
    purpose = "its log density is the log Jacobian alone"
    return assemble(flat, purpose, parameters=flat.program.parameters)


def totals(model: Observations, prefix: str) -> str:
    flat, count = model.roles.flat, literal(max(1, len(model.roles.shares)))
    prior, likelihood = f"{prefix}log_prior", f"{prefix}log_lik"
    dropped = _dropped(model)

    def add(term: Term) -> Body:
        share = literal((term.share or 0) + 1)
        target = Variable(likelihood) if term.is_likelihood else at(prior, [share])
        if term.key in dropped:
            return ()
        return source_line(term), *amounts(model, term, lambda amount: add_to(target, amount))

    body = prune(expand(flat.body, Term, add), [prior, likelihood], is_check)
    outputs = (reals(prior, [count], zero=True), reals(likelihood, zero=True))
    purpose = "the log prior by statement, and the total log-likelihood"
    return assemble(flat, purpose, generated_quantities=(*outputs, *block(body)))


def _require_factored(model: Recognized) -> None:
    """Refuse a likelihood that has no normalised term for each observation."""
    if refusal := model.joint or model.score_refusal:
        raise refusal.error()


def pointwise(model: Recognized, prefix: str) -> str:
    _require_factored(model)

    def add(term: Term) -> Body:
        if term.owner is None:
            return ()
        target = output_at(term.owner, prefix, "log_lik")
        if root(term.owner) in model.conditional:
            if not term.density:
                why = "a joint density is scored by its conditionals only if it stands alone"
                raise RefusedError(term.span, why, "define `log_lik` in generated quantities")
            return source_line(term), Assignment(target, "=", conditionals(term.density))
        return source_line(term), *amounts(model, term, lambda amount: add_to(target, amount))

    outputs = []
    for y in model.outcomes:
        sizes = model.scope.shape_of(y) if y in model.conditional else model.units(y)
        outputs.append(reals(f"{prefix}{y}_log_lik", sizes, zero=True))
    purpose = "the log-likelihood of each observation, with its constants"
    return computing(model.flat, purpose, outputs, expand(model.flat.body, Term, add))


def _per_observation(model: Recognized, prefix: str, ending: str) -> list[Declaration]:
    """Data that hold an integer for each observation of each outcome."""
    for y in model.outcomes:
        cannot = f"cannot leave out observations of '{y}', which"
        if y in model.conditional:
            remedy = "use LOO, which scores each by its conditional"
            raise RefusedError(model.sites.of[y][0].span, f"{cannot} has one joint density", remedy)
        if y not in model.scope.data:
            span = model.scope.declarations[y].span
            raise RefusedError(span, f"{cannot} is computed from the data", "pass it in as data")
    return [
        Declaration(Type("int", dims=model.units(y)), f"{prefix}{y}_{ending}")
        for y in model.outcomes
    ]


def selected(model: Recognized, prefix: str) -> str:
    """The log-likelihood of those observations whose slot in the output is above 0."""
    _require_factored(model)
    size, output = f"{prefix}selected", f"{prefix}log_lik"
    data = Declaration(Type("int"), size), *_per_observation(model, prefix, "slot")

    def add(term: Term) -> Body:
        if term.owner is None:
            return ()
        slot = output_at(term.owner, prefix, "slot")
        body = amounts(model, term, lambda amount: add_to(at(output, [slot]), amount))
        return source_line(term), If(expr("slot > 0", slot=slot), body)

    body = block(prune(expand(model.flat.body, Term, add), [output]))
    return assemble(
        model.flat,
        "the log-likelihood of some observations",
        data=(*model.flat.program.data, *data),
        generated_quantities=(reals(output, [Variable(size)], zero=True), *body),
    )


def _sampled(
    model: Observations, flat: Flat, guard: Callable[[Term], Expr | None]
) -> dict[str, Body]:
    """Blocks in which each term counts if its `guard` holds. The constraints stay in force."""
    gathered = Variable(model.scope.fresh("log_density_so_far"))

    def adding(use: Callable[[Expr], Body]) -> Callable[[Term], Body]:
        def add(term: Term) -> Body:
            test = guard(term)
            if test == ZERO:
                return ()
            body = amounts(model, term, use)
            return (If(test, body),) if test else body

        return add

    transformed = expand(flat.transformed, Term, adding(lambda a: add_to(gathered, a)))
    transformed = exposed(flat, transformed)
    model_block = expand(flat.model, Term, adding(lambda a: (Increment("target", a),)))
    if any(find(Term, flat.transformed)):
        transformed = (reals(gathered.name, zero=True), *transformed)
        model_block = (Increment("target", gathered), *model_block)
    model_block = prune(model_block, keep=lambda s: isinstance(s, Increment) or is_check(s))
    return {"transformed_parameters": transformed, "model": model_block}


def prior_only(model: Observations, given: Collection[str] = ()) -> str:
    """The prior, less the terms that read no parameters but those whose values are `given`."""
    flat, dependence = model.roles.flat, model.roles.dependence

    def dropped(term: Term) -> Expr | None:
        is_constant = given and dependence.parameters(term) <= set(given)
        return ZERO if term.is_likelihood or is_constant else None

    return assemble(flat, "the model without its likelihood", (), **_sampled(model, flat, dropped))


def prior_of(model: Observations, parameters: Collection[str]) -> str:
    """The prior of some parameters, which must not depend on the others."""
    flat, dependence = model.roles.flat, model.roles.dependence
    others = set(model.scope.parameters) - set(parameters)

    def dropped(term: Term) -> Expr | None:
        return ZERO if term.is_likelihood or dependence.parameters(term) & others else None

    body = tuple(s for part in _sampled(model, flat, dropped).values() for s in part)
    model_block = prune(as_locals(body), keep=lambda statement: isinstance(statement, Increment))
    if names(model_block) & others:
        raise RefusedError(flat.program.parameters[0].span, "the prior does not split", "")
    declared = unshifted(d for d in flat.program.parameters if d.name in parameters)
    purpose = "the part of the prior that is sampled"
    return assemble(flat, purpose, parameters=declared, model=model_block)


def masked(model: Recognized, prefix: str) -> str:
    _require_factored(model)
    flat = model.flat

    def kept(term: Term) -> Expr | None:
        return output_at(term.owner, prefix, "keep") if term.owner else None

    masks = _per_observation(model, prefix, "keep")
    rows = {y: f"{prefix}{y}_kept" for y in model.outcomes if len(model.scope.shape_of(y)) == 1}

    def at_once(loop: For) -> Body:
        return (kept_rows.vectorised(model.scope, loop, rows) or loop,)

    blocks = _sampled(model, replace(flat, model=expand(flat.model, For, at_once)), kept)
    used = names(blocks["model"])
    lists = (kept_rows.listing(rows[y], f"{prefix}{y}_keep") for y in rows if rows[y] in used)
    blocks["data"] = (*flat.program.data, *masks)
    blocks["transformed_data"] = (*flat.setup, *lists)
    blocks["parameters"] = flat.program.parameters
    return assemble(flat, "the model with some observations left out", (), **blocks)
