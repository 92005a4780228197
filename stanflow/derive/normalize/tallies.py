"""Rewrites counts and selections from `transformed data` as loops over the rows.

for (n in 1:N)
  if (y[n] > 0) { C += 1; kept[C] = n; }
...
target += C * log(p);                   for (n in 1:N) if (y[n] > 0) target += log(p);
y[kept] ~ poisson(rate);                for (n in 1:N) if (y[n] > 0) y[n] ~ poisson(rate);
"""

from dataclasses import dataclass, replace
from functools import reduce

from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, ZERO, Body, expr
from stanflow.derive.syntax.elements import element, length
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import (
    Definition,
    Flow,
    declared_in,
    expand,
    indices_of,
    map_bodies,
    root,
)
from stanflow.derive.syntax.meanings import Meanings
from stanflow.derive.syntax.scope import INT
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Binary,
    Call,
    Expr,
    For,
    If,
    Index,
    Jump,
    Node,
    Span,
    Statement,
    Unary,
    Variable,
)
from stanflow.language.walk import find, names, rewrite, substitute

_ROW = Variable("<row>")


@dataclass(frozen=True)
class _Rows:
    """The rows out of `size` that pass `test`, each with a `value`. `_ROW` is the row's index."""

    size: Expr
    test: Expr | None
    value: Expr


def by_rows(flat: Flat) -> Flat:
    """Rewrite the program's counts and selections. Raises `RefusedError` if it has none."""
    read = flat.map(_Tallies(flat).read)
    if set(map(id, find(Term, read.body))) <= set(map(id, find(Term, flat.body))):
        raise RefusedError(Span(), "the model reads no count or selection", "")
    return read


class _Tallies:
    def __init__(self, flat: Flat) -> None:
        self.scope, self.flow = flat.scope, Flow(flat.setup + flat.body)
        self.meanings = Meanings(self.scope, self.flow)
        selections = {name: self._selection(name) for name in self.scope.transformed_data}
        self.selections = {name: rows for name, rows in selections.items() if rows}
        self.selected = self.flow.dependants(self.selections)

    def read(self, body: Body) -> Body:
        return tuple(new for statement in body for new in self._read(statement))

    def _read(self, statement: Statement) -> Body:
        if isinstance(statement, For) and (loop := self._over_rows(statement)):
            return (loop,)
        if not isinstance(statement, Term):
            return (map_bodies(statement, self.read),)
        if names(statement) & self.selected:
            (each,) = scalarise(self.scope, statement, hoisting=False)
            if isinstance(each, For) and (loop := self._over_rows(each)):
                return (loop,)
        return (self._for_each_counted(statement) or statement,)

    def _for_each_counted(self, term: Term) -> For | None:
        """A term that a count multiplies, once for each row that is counted."""
        factors = [(term.weight, replace(term, weight=None))] if term.weight else []
        if isinstance(term.value, Binary) and term.value.op == "*" and not term.weight:
            sides = term.value.left, term.value.right
            factors = [(a, replace(term, value=b)) for a, b in (sides, sides[::-1])]
        for factor, each in factors:
            if isinstance(factor, Unary) and factor.op == "-":
                factor, each = factor.operand, replace(each, negative=not each.negative)
            if rows := self._count(factor):
                weight = None if rows.value == ONE else rows.value
                return self._loop(rows, (replace(each, weight=weight),))
        return None

    def _over_rows(self, loop: For) -> For | None:
        """Rewrite a loop over one selection, or one that repeats its terms for each counted row."""
        if loop.lower != ONE or not any(find(Term, loop)) or any(find(Jump, loop)):
            return None
        turn, used = Variable(loop.variable), dict[str, _Rows]()

        def rule(node: Node) -> Node | None:
            name = str(root(node)) if isinstance(node, Index) else ""
            if isinstance(node, Index) and name in self.selections and node.indices == (turn,):
                return used.setdefault(name, self.selections[name]).value
            return None

        def written_out(term: Term) -> Body:
            through = self.selected - self.selections.keys()
            return (replace(term, value=self.meanings.of(term.value, through)),)

        body = tuple(rewrite(s, rule) for s in expand(loop.body, Term, written_out))
        if loop.variable in names(body):
            return None
        if not used:
            rows = self._count(loop.upper)
            return self._loop(rows, body) if rows and rows.value == ONE else None
        whole = all(length(self.scope, Variable(name)) == loop.upper for name in used)
        kinds = {replace(rows, value=ONE) for rows in used.values()}
        return self._loop(kinds.pop(), body) if whole and len(kinds) == 1 else None

    def _loop(self, rows: _Rows, body: Body) -> For:
        span, row = body[0].span, self.scope.fresh("row")
        chosen = (If(rows.test, body, span=span),) if rows.test else body
        return substitute(For(row, ONE, rows.size, chosen, span=span), {_ROW.name: Variable(row)})

    def _count(self, value: Expr) -> _Rows | None:
        """The rows whose values `value` is the sum of."""
        scope = self.scope
        if not all(map(scope.is_constant, names(value))):
            return None
        definitions = self.flow.definitions.get(value.name) if isinstance(value, Variable) else None
        match value, definitions:
            case Call("sum", (column,)), _ if scope.rank(column) == 1:
                return _Rows(length(scope, column), None, element(scope, column, _ROW))
            case _, [Definition(op="=", path=()) as only]:
                return self._count(only.value)
            case _, [Definition(op="=", path=()) as start, step] if start.value == ZERO:
                return self._rows(step, added) if (added := self._step(step)) else None
        return None

    def _selection(self, name: str) -> _Rows | None:
        """The rows that are copied into an array at a position that advances by one each time."""
        match self.flow.definitions.get(name):
            case [Definition(op="=") as fill] if len(indices_of(fill.target)) == 1:
                (cursor,) = indices_of(fill.target)
            case _:
                return None
        is_cursor = isinstance(cursor, Variable) and self.scope.kind(cursor) == INT
        match self.flow.definitions.get(str(root(cursor))) if is_cursor else None:
            case [Definition(op="=", path=()) as start, step] if step.path == fill.path:
                order = list(find(Statement, fill.path[-1]))
                first = ZERO if order.index(step.statement) < order.index(fill.statement) else ONE
                if start.value == first and self._step(step) == ONE:
                    return self._rows(fill, fill.value)
        return None

    def _step(self, definition: Definition) -> Expr | None:
        """What an assignment adds to its variable."""
        match definition:
            case Definition(op="+="):
                return definition.value
            case Definition(target, "=", Binary("+", left, right)) if left == target:
                return right
        return None

    def _rows(self, definition: Definition, value: Expr) -> _Rows | None:
        """The iterations of a loop in which `definition` runs."""
        loop, *branches = definition.path or (None,)
        if not isinstance(loop, For) or loop.lower != ONE or any(find(Jump, loop)):
            return None
        tests: list[Expr] = []
        for branch in branches:
            if not isinstance(branch, If):
                return None
            taken = definition.is_in(branch.then)
            tests.append(branch.condition if taken else expr("!x", x=branch.condition))
        local = declared_in(loop)
        value, *tests = (
            substitute(self.meanings.of(part, local), {loop.variable: _ROW})
            for part in (value, *tests)
        )
        read = names([value, *tests]) - {_ROW.name}
        if any(loop in d.path for name in read for d in self.flow.definitions.get(name, ())):
            return None
        test = reduce(lambda a, b: Binary("&&", a, b), tests) if tests else None
        return _Rows(loop.upper, test, value)
