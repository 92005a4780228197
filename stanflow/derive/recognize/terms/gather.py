"""Bringing the terms of one observation together, from the loops that they were written in.

    for (n in 1:N) z[n] ~ bernoulli(p);     for (n in 1:N) {
    for (i in 1:N)                            z[n] ~ bernoulli(p);
      if (y[i] > 0) y[i] ~ normal(0, s);      if (y[n] > 0) y[n] ~ normal(0, s);
    target += N * log(2);                     target += N * log(2) / N;
                                            }

A term that `completes` an outcome's law is assigned to the observation beside it. If it is written
once for all observations, each gets an equal share.
"""

from collections import defaultdict
from dataclasses import replace

from stanflow.derive.syntax.build import ONE, Body, expr
from stanflow.derive.syntax.flow import all_written, expand, map_bodies, outer_writes, root
from stanflow.derive.term import Term
from stanflow.language.tree import Declaration, Expr, For, Jump, Statement, Variable
from stanflow.language.walk import find, names, substitute


def gathered(body: Body) -> Body:
    statements: dict[int, Statement] = dict(enumerate(body))
    holders: dict[str, dict[int, None]] = defaultdict(dict)
    for k, statement in statements.items():
        for term in find(Term, statement):
            if outcome := root(term.owner) if term.owner else term.completes:
                holders[outcome][k] = None
    for outcome in (outcome for outcome, positions in holders.items() if len(positions) > 1):
        _gather(statements, outcome)
    return tuple(map_bodies(statement, gathered) for statement in statements.values())


def commute(first: Statement, others: Body) -> bool:
    """Whether a statement does the same before and after some others."""
    written = {first.name} if isinstance(first, Declaration) else outer_writes(first)
    return not (written & names(others) or names(first) & all_written(others))


def _owners(statement: Statement, outcome: str) -> set[Expr]:
    return {t.owner for t in find(Term, statement) if t.owner and t.outcome == outcome}


def _unowned(statement: Statement, outcome: str) -> list[Term]:
    """The terms that complete the law of `outcome` and belong to no observation yet."""
    return [t for t in find(Term, statement) if t.completes == outcome and not t.owner]


def _gather(statements: dict[int, Statement], outcome: str) -> None:
    owned = {k: owners for k, s in statements.items() if (owners := _owners(s, outcome))}
    strays = [k for k, s in statements.items() if _unowned(s, outcome)]
    every = {owner for owners in owned.values() for owner in owners}
    inner = {s.variable for k in owned for s in find(For, statements[k])}
    inner |= all_written([statements[k] for k in owned])
    if len(every) == 1 and not names(every) & inner:
        (owner,) = every

        def adopt(term: Term) -> Body:
            return (replace(term, owner=owner) if _unowned(term, outcome) else term,)

        for k in strays:
            (statements[k],) = expand((statements[k],), Term, adopt)
        return
    loops: list[int] = []
    for k in [*owned, *(k for k in strays if k not in owned)]:
        if k not in owned and len(loops) != 1:
            break
        for place, other in enumerate(loops):
            if (joined := _fuse(statements, other, k, outcome)) is not None:
                loops[place] = joined
                break
        else:
            loops += [k] * (k in owned)


def _fuse(statements: dict[int, Statement], home: int, k: int, outcome: str) -> int | None:
    """Merge statement `k` with the loop at `home`, and give the position of the result.

    That is the later of the two positions, or None if they cannot be merged.
    """
    loop, other = statements[home], statements[k]
    first, last = sorted((home, k))
    crossed = tuple(s for j, s in statements.items() if first < j <= last)
    if not isinstance(loop, For) or any(find(Jump, (loop, other))):
        return None
    nested = {inner.variable for inner in find(For, other) if inner is not other}
    if not commute(statements[first], crossed) or loop.variable in nested:
        return None
    if isinstance(other, For) and (other.lower, other.upper) == (loop.lower, loop.upper):
        body = tuple(substitute(s, {other.variable: Variable(loop.variable)}) for s in other.body)
        if not _alike(_owners(loop, outcome), _owners(replace(other, body=body), outcome), loop):
            return None
    elif len(_unowned(other, outcome)) == len(list(find(Term, other))) and not outer_writes(other):
        turns = loop.upper if loop.lower == ONE else expr("b - a + 1", a=loop.lower, b=loop.upper)
        body = expand((other,), Term, lambda term: (_shared(term, turns),))
    else:
        return None
    del statements[first]
    statements[last] = replace(loop, body=(*loop.body, *body) if home < k else (*body, *loop.body))
    return last


def _alike(first: set[Expr], second: set[Expr], loop: For) -> bool:
    """Whether two loops describe the same observations in each iteration."""

    def by_turn(owners: set[Expr]) -> set[Expr]:
        inner = names(owners) - {loop.variable}
        return {substitute(o, {n: ONE for n in inner if n != root(o)}) for o in owners}

    return (
        not second
        or first == second
        or (by_turn(first) == by_turn(second) and any(find(For, loop.body)))
    )


def _shared(term: Term, turns: Expr) -> Term:
    share = expr("1.0 * amount / turns", amount=term.amount(), turns=turns)
    return replace(term, value=share, negative=False, weight=None)
