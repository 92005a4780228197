"""Splits the density of a vector that is assigned piece by piece into one for each piece.

    err[1] = y[1] - mu;                     for (n in 1:T)
    for (t in 2:T) err[t] = y[t] - nu[t];     if (n >= 2 && n <= T) y[n] - nu[n] ~ normal(0, s);
    err ~ normal(0, s);                       else if (n == 1) y[1] - mu ~ normal(0, s);

Where the pieces are copied from observed and missing values, each element's origin is traced.
"""

from collections.abc import Iterator
from dataclasses import replace

from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.syntax.build import ONE, Body, at, expr
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import (
    Definition,
    Flow,
    declared_in,
    expand,
    indices_of,
    map_bodies,
    root,
    written,
)
from stanflow.derive.syntax.meanings import Meanings
from stanflow.derive.syntax.scope import shape
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Call,
    Declaration,
    Expr,
    For,
    If,
    Index,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import find, names, substitute


def split_pieces(flat: Flat) -> Flat:
    flat = _split_missing(flat)
    scope, flow = flat.scope, Flow(flat.setup + flat.body)
    unknown = flow.dependants(scope.parameters)
    tables = flow.dependants((n for n in scope.data if scope.rank_of(n)), by_value=True)
    meanings = Meanings(scope, flow)

    def by_piece(term: Term) -> Body:
        name = root(term.density.variate) if term.density else None
        definitions = flow.definitions.get(str(name), [])
        if len(definitions) < 2 or name not in unknown & tables or scope.rank_of(name) != 1:
            return (term,)
        scalar = scalarise(scope, term)
        (each,) = find(Term, scalar)
        assert each.density is not None
        chosen: Body = ()
        for definition in definitions:
            piece = _piece(flow, meanings, definition, each.density.variate)
            if piece is None:
                return (term,)
            piece_term = _with_variate(each, piece[1])
            chosen = (If(piece[0], (piece_term,), chosen, span=term.span),)
        return expand(scalar, Term, lambda _: chosen)

    return flat.expand(Term, by_piece)


def _with_variate(term: Term, variate: Expr) -> Term:
    assert isinstance(term.value, Call)
    return replace(term, value=Call(term.value.name, (variate, *term.value.args[1:])))


def _piece(
    flow: Flow, meanings: Meanings, definition: Definition, element: Expr
) -> tuple[Expr, Expr] | None:
    """The condition under which `definition` assigns `element`, and the value that it assigns."""
    scope, name = meanings.scope, str(root(element))
    around = definition.path[len(flow.declared_at[name]) :]
    if definition.op != "=" or scope.rank(definition.target) or scope.rank(element):
        return None
    (index,), (written,) = indices_of(element), indices_of(definition.target)
    local = declared_in(around[:1])
    test, counters = expr("i == j", i=index, j=written), {}
    for k, statement in enumerate(around):
        if isinstance(statement, For) and not k and written == Variable(statement.variable):
            test = expr("i >= a && i <= b", i=index, a=statement.lower, b=statement.upper)
            counters = {statement.variable: index}
        elif isinstance(statement, If):
            taken = definition.is_in(statement.then)
            condition = substitute(meanings.of(statement.condition, local), counters)
            test = expr("a && b" if taken else "a && !b", a=test, b=condition)
        else:
            return None
    value = substitute(meanings.of(definition.value, local), counters)
    scalars = (n for n in names((test, value)) if not scope.rank_of(n))
    changing = any(len(flow.definitions.get(n, ())) > 1 for n in scalars)
    return None if changing or names((test, value)) & local else (test, value)


def _split_missing(flat: Flat) -> Flat:
    """Split the density of a vector that mixes observed data with missing-value parameters."""
    for term in find(Term, flat.body):
        name = root(term.density.variate) if term.density else None
        if name and (sources := _copied_from(flat, name)):
            return _split_missing(_trace(flat, name, *sources))
    return flat


def _parts(value: Expr) -> list[Expr]:
    if isinstance(value, Call) and value.name in ("append_row", "append_array", "to_vector"):
        return [part for argument in value.args for part in _parts(argument)]
    return [value]


def _copied_from(flat: Flat, name: str) -> tuple[str, str] | None:
    scope = flat.scope
    definitions = Flow(flat.body).definitions.get(name, [])
    roots = {root(part) if d.op == "=" else None for d in definitions for part in _parts(d.value)}
    data, unknown = roots & set(scope.data), roots & set(scope.parameters)
    if len(roots) == 2 and len(data) == len(unknown) == 1:
        both = (str(data.pop()), str(unknown.pop()))
        if all(scope.rank_of(variable) == 1 for variable in (name, *both)):
            return both
    return None


def _trace(flat: Flat, name: str, data: str, unknown: str) -> Flat:
    """Record which row each element of `name` is copied from, and give that row the term.

    Rows of `data` have positive numbers, and those of the parameter `unknown` have negative ones.
    """
    scope, setup = flat.scope, list(flat.setup)
    origin = scope.fresh(f"{name}_origin")
    numbers = {}
    for source, sign in ((data, ""), (unknown, "-")):
        (size,) = scope.shape_of(source)
        rows = scope.add(Declaration(Type("int", dims=(size,)), scope.fresh(f"{source}_rows")))
        i = Variable(scope.fresh("row"))
        fill = Assignment(at(rows.name, [i]), "=", expr(f"{sign}i", i=i))
        setup += [rows, For(i.name, ONE, size, (fill,))]
        scope.transformed_data += (rows.name,)
        numbers[source] = rows.name

    def numbered(value: Expr, names: dict[str, str]) -> Expr:
        if isinstance(value, Index):
            return replace(value, base=numbered(value.base, names))
        if isinstance(value, Call):
            parts = tuple(numbered(argument, names) for argument in value.args)
            return Call("append_array", parts) if len(parts) == 2 else parts[0]
        return Variable(names[str(root(value))])

    def by_source(term: Term) -> Iterator[Statement]:
        assert term.density is not None
        row = numbered(term.density.variate, {name: origin})
        observed = select(scope, Variable(data), [row])
        missing = select(scope, Variable(unknown), [expr("-row", row=row)])
        branches = (_with_variate(term, observed),), (_with_variate(term, missing),)
        yield If(expr("row > 0", row=row), *branches, span=term.span)

    def change(statement: Statement) -> Body:
        if isinstance(statement, Term):
            if not statement.density or root(statement.density.variate) != name:
                return (statement,)
            return expand(scalarise(scope, statement), Term, by_source)
        if isinstance(statement, Declaration) and statement.name == name:
            declared = Type("int", dims=shape(statement.type))
            value = statement.value and numbered(statement.value, numbers)
            return statement, scope.add(Declaration(declared, origin, value))
        if isinstance(statement, Assignment) and name in written(statement):
            target = numbered(statement.target, {name: origin})
            return statement, Assignment(target, "=", numbered(statement.value, numbers))
        return (map_bodies(statement, lambda inner: expand(inner, Statement, change)),)

    flat = flat.expand(Statement, change)
    return replace(flat, setup=tuple(setup))
