"""Removes variables that only collect terms for the target, as brms's `lprior` does.

real lprior = 0;
lprior += normal_lpdf(a | 0, 1);            target += normal_lpdf(a | 0, 1);
term = normal_lpdf(y | a, 1);
target += term;                             target += normal_lpdf(y | a, 1);
target += lprior;
"""

from collections.abc import Callable
from dataclasses import replace

from stanflow.derive.syntax.build import Body, number
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import (
    Path,
    all_written,
    counters_of,
    expand,
    header,
    located,
    loops,
    map_bodies,
    written,
)
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Call,
    Declaration,
    Expr,
    Index,
    Node,
    Statement,
    Variable,
)
from stanflow.language.walk import find, names

type Split = Callable[[Expr, Term], Body]


def without_temporaries(flat: Flat, split: Split) -> Flat:
    """Drop each local variable that the statement after each assignment adds to the target."""
    temporaries: set[str] = set()

    def inlined(body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            match result[-1:], statement:
                case [Assignment(Variable(name), "=", value) as last], Term(Variable(added)) if (
                    name == added and name in temporaries
                ):
                    result[-1:] = split(value, replace(statement, span=last.span))
                case _:
                    result.append(map_bodies(statement, inlined))
        return tuple(result)

    values = (term.value for term in find(Term, flat.model))
    temporaries |= {value.name for value in values if isinstance(value, Variable)}
    temporaries -= names(inlined(flat.model)) | names(flat.transformed)
    return replace(flat, model=inlined(flat.model)) if temporaries else flat


def without_collectors(flat: Flat, split: Split) -> Flat:
    """Drop each variable that sums terms and is then added to the target.

    `split(value, like)` gives the terms of a value, with the sign and weight of the term `like`.
    """
    everything = list(located(flat.body))
    for term, path in everything:
        match term:
            case Term(Variable(name) | Call("sum", (Variable(name),))):
                if _collects(name, term, path, everything):
                    return without_collectors(_add_directly(flat, name, term, split), split)
    return flat


def _add_directly(flat: Flat, name: str, term: Term, split: Split) -> Flat:
    def change(statement: Statement) -> Body:
        if statement is term:
            return ()
        if name not in written(statement):
            return (map_bodies(statement, lambda body: expand(body, Statement, change)),)
        assert isinstance(statement, Assignment | Declaration)
        if statement.value is None or _is_zero(statement.value):
            return ()
        subtracts = isinstance(statement, Assignment) and statement.op == "-="
        like = replace(term, negative=term.negative != subtracts, span=statement.span)
        return split(statement.value, like)

    return flat.expand(Statement, change)


def _collects(name: str, term: Term, path: Path, everything: list[tuple[Statement, Path]]) -> bool:
    """Whether the variable `name` does nothing but accumulate what `term` adds to the target."""
    writes = [(s, p) for s, p in everything if name in written(s)]
    if not writes or not isinstance(writes[0][0], Declaration):
        return False
    if list(map(id, loops(path))) != list(map(id, loops(writes[0][1]))):
        return False
    order = {id(statement): k for k, (statement, _) in enumerate(everything)}
    if order[id(writes[-1][0])] > order[id(term)] or names(term.weight) & all_written(path[-1:]):
        return False
    for statement, _ in everything:
        parts: list[Node] = [statement.type] if isinstance(statement, Declaration) else []
        if isinstance(statement, Assignment) and name in written(statement):
            parts.append(statement.value)
        elif statement is not term:
            parts += header(statement)
        if name in names(parts):
            return False
    added = False
    for statement, where in writes:
        if isinstance(statement, Declaration):
            added = statement.value is not None and not _is_zero(statement.value)
        elif isinstance(statement, Assignment) and statement.op in ("+=", "-="):
            added = True
        elif isinstance(statement, Assignment) and statement.op == "=":
            once = names(statement.target) >= counters_of(loops(where)[len(loops(path)) :])
            if (added and not isinstance(statement.target, Index)) or not once:
                return False
            added = added or len(where) == len(writes[0][1])
        else:
            return False
    return True


def _is_zero(value: Expr) -> bool:
    if isinstance(value, Call) and value.name.startswith("rep_"):
        value = value.args[0]
    return number(value) == 0
