"""Idioms rewritten in a plainer form that adds the same to the target.

target += normal_lpdf(y[n] | mu, s);    y[n] ~ normal(mu, s) T[0, ];
target += -normal_lccdf(0 | mu, s);
target += C * normal_lccdf(U | mu, s);  target += normal_lccdf(y_censored | mu, s);
target += (y[n] > 0) * log(p);          if (y[n] > 0) target += log(p);
"""

from collections.abc import Container
from dataclasses import replace

from stanflow.derive.distributions import Density, density_of
from stanflow.derive.normalize.pieces import split_pieces
from stanflow.derive.normalize.scalarise import vectorised, without_glm
from stanflow.derive.syntax.build import ONE, ZERO, Body, at, expr
from stanflow.derive.syntax.elements import counter, length
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import Flow, map_bodies, reads, root
from stanflow.derive.syntax.meanings import Meanings
from stanflow.derive.syntax.scope import INT, Scope
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Role, Term
from stanflow.language.tree import (
    Binary,
    Call,
    Conditional,
    Declaration,
    Expr,
    For,
    If,
    Node,
    Statement,
    Type,
    Unary,
    Variable,
)
from stanflow.language.walk import children, find, names, rewrite


def simplify(flat: Flat) -> Flat:
    flat = split_pieces(flat)
    meanings = Meanings(flat.scope, flow := Flow(flat.setup + flat.body))
    flat = flat.expand(Term, lambda term: _weight_as_condition(meanings, term))
    censored = {term.tail.law for term in find(Term, flat.body) if term.tail}
    unknown = flow.dependants(flat.scope.parameters)
    return _count_censored(flat.map(lambda body: _truncate(flat.scope, unknown, censored, body)))


def _weight_as_condition(meanings: Meanings, term: Term) -> Body:
    """A weight that can only be 0 or 1 is a condition."""
    match term.weight:
        case Binary("-", one, flag) if one == ONE:
            test = "flag == 0"
        case Expr() as flag:
            test = "flag == 1"
        case _:
            return (term,)
    scope = meanings.scope
    match meanings.of(flag, meanings.flow.definitions):
        case Binary("==" | "!=" | "<" | "<=" | ">" | ">=") | Unary("!"):
            test = "flag" if isinstance(flag, Binary) and flag is term.weight else test
        case Conditional(_, then, otherwise) if {then, otherwise} == {ZERO, ONE}:
            pass
        case _:
            declared = scope.type_of(name) if (name := root(flag)) in scope.data else None
            is_int = declared and declared.name == "int"
            if not (declared and is_int and (declared.lower, declared.upper) == (ZERO, ONE)):
                return (term,)
    return (If(expr(test, flag=flag), (replace(term, weight=None),), span=term.span),)


def _truncate(scope: Scope, unknown: set[str], censored: Container[object], body: Body) -> Body:
    """Rewrite a density of data minus its log tail probability as a truncated density.

    Only `_lcdf` and `_lccdf` give exactly the same number. Other spellings of a tail are left for
    `measure` to recognize by their values.
    """
    result = [map_bodies(s, lambda inner: _truncate(scope, unknown, censored, inner)) for s in body]
    for term in [s for s in result if isinstance(s, Term) and s.negative and not s.presumed]:
        chance = log_chance(term.value)
        exact = term.call or all(map(density_of, children(term.value)))
        if not chance or not exact or chance.density.law in censored:
            continue
        tail, window = chance.density, chance.window
        for k, other in enumerate(result):
            if not isinstance(other, Term) or other.truncation:
                continue
            plain = without_glm(other)
            density = plain.density
            if (
                density
                and density.law == tail.law
                and reads([density.variate]).isdisjoint(unknown)
                and _counts_match(scope, plain, density, term, tail)
            ):
                assert isinstance(plain.value, Call)
                if window.lower and plain.value.name.endswith("_lpmf"):
                    window = replace(window, lower=expr("x + 1", x=window.lower))
                result[k] = replace(plain, truncation=window)
                result = [statement for statement in result if statement is not term]
                break
    return tuple(result)


def _counts_match(scope: Scope, term: Term, density: Density, other: Term, tail: Density) -> bool:
    """Whether `other` subtracts one tail probability for each element of the density."""
    if scope.rank(tail.variate):
        return other.call is not None and other.weight == term.weight
    if not vectorised(scope, density) or (vectorised(scope, tail) and other.call):
        return other.weight == term.weight
    variate = density.variate
    sizes = [Call(name, (variate,)) for name in ("size", "num_elements", "rows")]
    counted = scope.rank(variate) == 1 and other.weight in (length(scope, variate), *sizes)
    return counted and not term.weight and not vectorised(scope, tail)


def _tail(term: Term) -> Density | None:
    """The distribution whose tail a term adds, however that is spelled."""
    return chance.density if (chance := term.chance) and not chance.is_interval else None


def _count_censored(flat: Flat) -> Flat:
    """`n * normal_lccdf(limit | ...)` stands for n censored observations: give them a variable."""
    scope, setup = flat.scope, list(flat.setup)
    flow = Flow(flat.setup + flat.body)
    observed = {
        density.family: min(sources)
        for term in find(Term, flat.body)
        if (density := without_glm(term).density)
        and (sources := reads([density.variate], by_value=True))
        and all(map(scope.is_constant, sources))
    }

    def censored(term: Term, count: Expr, index: tuple[Expr, ...] = ()) -> Term | None:
        tail = _tail(term)
        if not tail or tail.family not in observed or term.presumed == Role.PRIOR:
            return None
        if scope.rank(tail.variate) or observed[tail.family] in names(tail.variate):
            return None
        if not all(map(scope.is_constant, names([count, tail.variate]))):
            return None
        if scope.kind(count) != INT or not flow.sources(*tail.args) & set(scope.parameters):
            return None
        name = scope.fresh(f"{observed[tail.family]}_censored")
        declared = Type(scope.kind(tail.variate).base, dims=(count,))
        values = expr("rep_array(limit, count)", limit=tail.variate, count=count)
        setup.append(scope.add(Declaration(declared, name, values, span=term.span)))
        scope.transformed_data += (name,)

        def at_limit(node: Node) -> Node | None:
            return node if node in tail.args else at(name, index) if node == tail.variate else None

        value = rewrite(term.value, at_limit)
        if term.tail and isinstance(term.value, Call):
            value = replace(term.value, args=(at(name, index), *tail.args))
        return replace(term, weight=None, value=value)

    def change(statement: Statement) -> Statement:
        match statement:
            case Term(weight=weight) if tail := statement.tail:
                containers = vectorised(scope, tail)
                if not (weight and containers):
                    count = weight or (length(scope, containers[0]) if containers else ONE)
                    return censored(statement, count) or statement
            case Term(weight=Expr() as count) if _tail(statement):
                n = counter(scope)
                if each := censored(statement, count, (Variable(n),)):
                    return For(n, ONE, count, (each,), span=statement.span)
            case For(n, lower, upper, (Term(weight=None) as term,)) if lower == ONE:
                if each := censored(term, upper, (Variable(n),)):
                    return replace(statement, body=(each,))
        return statement

    model = tuple(map(change, flat.model))
    return replace(flat, setup=tuple(setup), model=model)
