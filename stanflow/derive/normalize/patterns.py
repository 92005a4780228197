"""Idioms rewritten in a plainer form that adds the same to the target."""

from collections.abc import Iterator
from dataclasses import replace

from stanflow.derive.build import ONE, ZERO, Body, at, expr, reals
from stanflow.derive.distributions import Density, density_of
from stanflow.derive.elements import length, select
from stanflow.derive.flat import Flat
from stanflow.derive.flow import Flow, expand, map_bodies, reads, root, written
from stanflow.derive.normalize.scalarise import scalarise, vectorised, without_glm
from stanflow.derive.scope import INT, Scope, shape
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Declaration,
    Expr,
    For,
    If,
    Index,
    Slice,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import find, names


def simplify(flat: Flat) -> Flat:
    flat = _split_missing(flat)
    flat = flat.map(lambda body: expand(body, Term, lambda term: _unflag(flat.scope, term)))
    flow = Flow(flat.setup + flat.body)
    transformed, model = (_fold(flat.scope, flow, b) for b in (flat.transformed, flat.model))
    return _count_censored(replace(flat, transformed=transformed, model=model))


def _unflag(scope: Scope, term: Term) -> Body:
    """A weight that is declared to be 0 or 1 is a condition."""
    match term.weight:
        case Binary("-", one, flag) if one == ONE:
            test = "flag == 0"
        case Expr() as flag:
            test = "flag == 1"
        case _:
            return (term,)
    declared = scope.declarations[name].type if (name := root(flag)) in scope.data else None
    if declared and (declared.name, declared.lower, declared.upper) == ("int", ZERO, ONE):
        return (If(expr(test, flag=flag), (replace(term, weight=None),), span=term.span),)
    return (term,)


def normaliser(term: Term) -> tuple[Density, Slice] | None:
    """The distribution and the window of a term that subtracts a log probability."""
    call, value = term.call, term.value
    if not term.negative:
        return None
    if call and call.kind != "density":
        return call, Slice(call.variate, None) if call.kind == "lccdf" else Slice(
            None, call.variate
        )
    if isinstance(value, Call) and value.name == "log_diff_exp":
        first, second = map(density_of, value.args)
        if first and second and first.law == second.law and first.kind == second.kind != "density":
            ends = (second.variate, first.variate)
            return first, Slice(*(ends if first.kind == "lcdf" else reversed(ends)))
    return None


def _fold(scope: Scope, flow: Flow, body: Body) -> Body:
    """A density of data, less its own tail probability, is that density truncated."""
    result = [map_bodies(statement, lambda inner: _fold(scope, flow, inner)) for statement in body]
    for term in [s for s in result if isinstance(s, Term)]:
        if (found := normaliser(term)) is None:
            continue
        tail, window = found
        for k, other in enumerate(result):
            if not isinstance(other, Term) or other.truncation:
                continue
            plain = without_glm(other)
            density = plain.density
            if (
                density
                and density.law == tail.law
                and not flow.sources(density.variate) & set(scope.parameters)
                and _as_often(scope, plain, density, term, tail)
            ):
                assert isinstance(plain.value, Call)
                if window.lower and plain.value.name.endswith("_lpmf"):
                    window = replace(window, lower=expr("x + 1", x=window.lower))
                result[k] = replace(plain, truncation=window)
                result = [statement for statement in result if statement is not term]
                break
    return tuple(result)


def _as_often(scope: Scope, term: Term, density: Density, other: Term, tail: Density) -> bool:
    """Whether `other` subtracts one tail probability for each element of the density."""
    if scope.rank(tail.variate):
        return other.call is not None and other.weight == term.weight
    if not vectorised(scope, density) or (vectorised(scope, tail) and other.call):
        return other.weight == term.weight
    variate = density.variate
    sizes = [Call(name, (variate,)) for name in ("size", "num_elements", "rows")]
    counted = scope.rank(variate) == 1 and other.weight in (length(scope, variate), *sizes)
    return counted and not term.weight and not vectorised(scope, tail)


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
        tail = term.tail
        if not tail or tail.family not in observed or scope.rank(tail.variate):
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
        assert isinstance(term.value, Call)
        return replace(
            term, weight=None, value=Call(term.value.name, (at(name, index), *tail.args))
        )

    def change(statement: Statement) -> Statement:
        match statement:
            case Term(weight=weight) if tail := statement.tail:
                containers = vectorised(scope, tail)
                if bool(weight) != bool(containers):
                    return censored(statement, weight or length(scope, containers[0])) or statement
            case For(n, lower, upper, (Term(weight=None) as term,)) if lower == ONE:
                if each := censored(term, upper, (Variable(n),)):
                    return replace(statement, body=(each,))
        return statement

    model = tuple(map(change, flat.model))
    return replace(flat, setup=tuple(setup), model=model)


def _split_missing(flat: Flat) -> Flat:
    """Give each element of a vector filled from data and parameters the term of its source."""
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
        if all(scope.rank(Variable(variable)) == 1 for variable in (name, *both)):
            return both
    return None


def _trace(flat: Flat, name: str, data: str, unknown: str) -> Flat:
    """Follow each copy into `name` with the row it came from, negative for a parameter's."""
    scope, setup = flat.scope, list(flat.setup)
    origin = scope.fresh(f"{name}_origin")
    numbers = {}
    for source, sign in ((data, ""), (unknown, "-")):
        (size,) = shape(scope.declarations[source].type)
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
        assert term.density and isinstance(term.value, Call)
        row = numbered(term.density.variate, {name: origin})
        branches = (
            (replace(term, value=Call(term.value.name, (variate, *term.density.args))),)
            for variate in (
                select(scope, Variable(data), [row]),
                select(scope, Variable(unknown), [expr("-row", row=row)]),
            )
        )
        yield If(expr("row > zero", row=row, zero=ZERO), *branches, span=term.span)

    def change(statement: Statement) -> Body:
        if isinstance(statement, Term):
            if not statement.density or root(statement.density.variate) != name:
                return (statement,)
            return expand(scalarise(scope, statement), Term, by_source)
        if isinstance(statement, Declaration) and statement.name == name:
            declared = replace(reals(origin, shape(statement.type)).type, name="int")
            value = statement.value and numbered(statement.value, numbers)
            return statement, scope.add(Declaration(declared, origin, value))
        if isinstance(statement, Assignment) and name in written(statement):
            target = numbered(statement.target, {name: origin})
            return statement, Assignment(target, "=", numbered(statement.value, numbers))
        return (map_bodies(statement, lambda inner: expand(inner, Statement, change)),)

    transformed, model = (
        expand(body, Statement, change) for body in (flat.transformed, flat.model)
    )
    return Flat(flat.program, scope, tuple(setup), transformed, model)
