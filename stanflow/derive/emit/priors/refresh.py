"""Recomputes what depends on earlier states just before the draw that reads it.

    for (t in 2:T)                          for (t in 2:T) mu[t] = fmax(x[t - 1], 0);
      mu[t] = fmax(x[t - 1], 0);            for (n in 1:T) {
    for (n in 1:T)                            if (2 <= n && n <= T) mu[n] = fmax(x[n - 1], 0);
      x[n] ~ normal(mu[n], s);                x[n] ~ normal(mu[n], s);
                                            }

This only improves the proposal. The importance weight corrects for any value that is still stale.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from stanflow.derive.recognize.terms.variates import accesses
from stanflow.derive.syntax.build import Body, expr
from stanflow.derive.syntax.elements import each_element, length, select
from stanflow.derive.syntax.flow import (
    Path,
    bodies,
    counters_of,
    expand,
    header,
    indices_of,
    located,
    loops,
    map_bodies,
    root,
    written,
)
from stanflow.derive.syntax.scope import Scope
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Binary,
    Call,
    Conditional,
    Declaration,
    Expr,
    For,
    If,
    Index,
    Jump,
    Node,
    Statement,
    Variable,
)
from stanflow.language.walk import find, names, rewrite, substitute

_MOST_TURNS = 60


def refreshed(scope: Scope, body: Body, stale: set[str]) -> Body:
    """`body` with the variables in `stale` recomputed from the states that its terms draw."""
    body = expand(body, Declaration, lambda s: _by_element(scope, s, stale))
    body = expand(body, Assignment, lambda s: _by_element(scope, s, stale))
    return _Refresher(scope, body, stale).drawing(body, ())


def _by_element(scope: Scope, statement: Declaration | Assignment, stale: set[str]) -> Body:
    """A container's assignment as a loop, where one element is cheap to compute alone."""
    value = statement.value
    if value is None or not written(statement) & stale or not scope.rank(value):
        return (statement,)
    target = statement.target if isinstance(statement, Assignment) else Variable(statement.name)
    op = statement.op.lstrip(".") if isinstance(statement, Assignment) else "="

    def one(indices: list[Expr]) -> Body:
        return (Assignment(select(scope, target, indices), op, _element(scope, value, indices)),)

    loop = each_element(scope, target, one)
    multiplies = isinstance(statement, Assignment) and statement.op == "*="
    costly = any(root(index) is None for index in find(Index, loop))
    if costly or root(target) is None or multiplies:
        return (statement,)
    return (replace(statement, value=None), *loop) if isinstance(statement, Declaration) else loop


def _element(scope: Scope, value: Expr, indices: list[Expr]) -> Expr:
    """`value[indices]`, also through the `append_row` that shifts a series."""

    def part(piece: Expr, i: Expr) -> Expr:
        return _element(scope, piece, [i]) if scope.rank(piece) else piece

    def rule(node: Node) -> Node | None:
        match node:
            case Index(Call("append_row", (first, second)) as whole, (i,)):
                if scope.rank(whole) == 1 and scope.is_single(i):
                    size = length(scope, first) if scope.rank(first) else expr("1")
                    later = part(second, Binary("-", i, size))
                    return Conditional(Binary("<=", i, size), part(first, i), later)
        return None

    return rewrite(select(scope, value, indices), rule)


def _solved(index: Expr, counter: str, value: Expr) -> Expr | None:
    """The value of `counter` at which `index` equals `value`."""
    match index:
        case Variable(name) if name == counter:
            return value
        case Binary("+" | "-" as op, left, right) if counter not in names(right):
            return _solved(left, counter, Binary("-" if op == "+" else "+", value, right))
        case Binary("+", left, right) if counter not in names(left):
            return _solved(right, counter, Binary("-", value, left))
    return None


class _Refresher:
    def __init__(self, scope: Scope, body: Body, stale: set[str]) -> None:
        self.scope, self.turns_left = scope, _MOST_TURNS
        self.position: dict[int, int] = {}
        self.writes: dict[str, list[tuple[Assignment, Path]]] = defaultdict(list)
        for position, (statement, path) in enumerate(located(body)):
            self.position[id(statement)] = position
            if isinstance(statement, Declaration) and statement.value:
                statement = Assignment(Variable(statement.name), "=", statement.value)
                self.position[id(statement)] = position
            if isinstance(statement, Assignment) and root(statement.target) in stale:
                self.writes[str(root(statement.target))].append((statement, path))

    def drawing(self, body: Body, site: Path) -> Body:
        """Refresh what is read by each term, and by each statement in a loop that has a term."""
        in_step = any(find(Term, loops(site)))
        result: list[Statement] = []
        for statement in body:
            if in_step or isinstance(statement, Term):
                result += self._before(statement, site, self.position[id(statement)])
            inner = (*site, statement)
            result.append(map_bodies(statement, lambda b, at=inner: self.drawing(b, at)))  # type: ignore[misc]
        return tuple(result)

    def _before(self, reader: Statement, site: Path, position: int) -> Body:
        """Repeat the iterations before `position` that wrote what `reader` reads."""
        values = [reader.value] if isinstance(reader, Assignment) else header(reader)
        drawn = [loop for loop in loops(site) if any(find(Term, loop))]
        turns: list[Statement] = []
        for place in (place for value in values for place in accesses(value)):
            writes = self.writes.get(str(root(place)), [])
            shared = {
                sum(s is t for s, t in zip(loops(path), loops(site), strict=False))
                for _, path in writes
            }
            # A variable that the drawing loop writes or carries forward is already up to date.
            is_current = len(shared) > 1 or (drawn and shared and max(shared) >= len(drawn))
            if not is_current and all(self.position[id(write)] < position for write, _ in writes):
                turns += (t for write in writes for t in self._turn(*write, place, site))
        return tuple(dict.fromkeys(turns))

    def _turn(self, write: Assignment, path: Path, place: Expr, site: Path) -> Iterator[Statement]:
        """`write` and what it needs of its own loops, at the iteration that writes `place`."""
        around = tuple(s for s in path if not any(s is outer for outer in site))
        outer = around[0] if around else write
        single = takewhile(self.scope.is_single, indices_of(place))
        pairs = list(zip(indices_of(write.target), single, strict=False))
        counters = counters_of(around)
        at = {
            id(loop): value
            for loop in around
            for index, read in pairs
            if isinstance(loop, For) and names(index) & counters == {loop.variable}
            if (value := _solved(index, loop.variable, read))
        }
        self.turns_left -= 1
        nested = loops(around)
        unsolved = id(nested[0]) not in at if nested else self.scope.rank(write.target)
        if unsolved or self.turns_left < 0 or any(find(Jump, outer)):
            return

        def once(body: Body, values: dict[str, Expr]) -> Body:
            result: list[Statement] = []
            for statement in (s for s in body if not isinstance(s, Term)):
                inner, original = dict(values), statement
                statement = substitute(map_bodies(statement, lambda _: ()), values)
                if isinstance(statement, For) and id(original) in at:
                    inner[statement.variable] = value = at[id(original)]
                    ends = {"first": statement.lower, "last": statement.upper}
                    assert isinstance(original, For)
                    test = expr("first <= t && t <= last", t=value, **ends)
                    result.append(If(test, once(original.body, inner)))
                    continue
                if isinstance(statement, For):
                    counter = self.scope.fresh(statement.variable)
                    inner[statement.variable] = Variable(counter)
                    statement = replace(statement, variable=counter)
                result += self._before(statement, site, self.position[id(outer)])
                parts = iter([once(part, inner) for part in bodies(original)])
                result.append(map_bodies(statement, lambda _, parts=parts: next(parts)))  # type: ignore[misc]
            return tuple(result)

        turn = once((outer,), {})
        for index, read in [] if nested else pairs:
            turn = (If(Binary("==", index, read), turn),)
        yield from turn
