"""Each assignment of a whole variable makes a new version of it, so that a name has one meaning.

    vector[N] z = y;                        vector[N] z_2 = y;
    z -= mean(z);                           vector[N] z = z_2 - mean(z_2);
    for (t in 2:N) {                        for (t in 2:N) {
      err = y[t] - b * err;                   real err_2 = y[t] - b * err;
      err ~ normal(0, s);                     err_2 ~ normal(0, s);
    }                                         err = err_2;
                                            }

The last version keeps the name. A variable that passes from one iteration to the next, or that a
branch assigns, keeps several definitions, and no later pass substitutes it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from stanflow.derive.syntax.build import ONE, Body, at
from stanflow.derive.syntax.flow import all_written, map_bodies, rename, written
from stanflow.derive.syntax.scope import INT, Scope, is_size_call, plain, shape
from stanflow.language.tree import (
    Assignment,
    Binary,
    Conditional,
    Declaration,
    Expr,
    For,
    If,
    Index,
    Jump,
    Node,
    Statement,
    Type,
    Variable,
    While,
)
from stanflow.language.walk import declared_by, find, names, replaced, rewrite, substitute, walk

_EARLIER = "<earlier>"


def versioned(scope: Scope, body: Body) -> Body:
    """`body` with a new variable for each reassignment. These are declared in `scope` too."""
    writes = Counter(name for node in walk(body) if _assigns(node) for name in written(node))
    return _Versions(scope, writes, {}).read(body)


def _assigns(node: Node) -> bool:
    return isinstance(node, Assignment) or (isinstance(node, Declaration) and bool(node.value))


class _Versions:
    """The versions in one body. `types` are those of the variables declared around it."""

    def __init__(self, scope: Scope, writes: Counter[str], types: dict[str, Type]) -> None:
        self.scope, self.writes, self.types = scope, writes, dict(types)
        self.locals: set[str] = set()
        self.has_value: set[str] = set()
        self.was_read: set[str] = set()
        self.current: dict[str, Variable] = {}

    def read(self, body: Body) -> Body:
        last_read = {name: k for k, statement in enumerate(body) for name in names(statement)}
        leaves_early = any(find(Jump, body))
        result: list[Statement] = []
        for k, statement in enumerate(map(self._chosen, body)):
            assigned = all_written(statement) & self.types.keys()
            renewed = sorted(
                name
                for name in assigned
                if name in self.has_value
                or (name not in self.locals and not leaves_early and last_read.get(name, k) > k)
            )
            result += self._statement(statement, renewed)
            self.was_read |= names(statement) - assigned
            self.has_value |= {name for name in assigned if name in self.locals}
        return self._closed(result)

    def _chosen(self, statement: Statement) -> Statement:
        """Rewrite an `if` that only picks an integer, such as an indicator, as one assignment."""
        match statement:
            case If(test, (Assignment(target, "=", then),), (Assignment(other, "=", otherwise),)):
                pass
            case If(test, (Assignment(Variable() as target, "=", then),), ()):
                other = otherwise = target
            case _:
                return statement
        if other != target or self.scope.kind(target) != INT:
            return statement
        return Assignment(target, "=", Conditional(test, then, otherwise), span=statement.span)

    def _statement(self, statement: Statement, renewed: list[str]) -> Iterator[Statement]:
        match statement:
            case Declaration(_, name, value):
                statement = substitute(statement, self.current)
                self.locals.add(name)
                self.has_value |= {name} if value else set()
                has_fixed_size = all(self.writes[n] < 2 for n in names(shape(statement.type)))
                if has_fixed_size and not statement.type.slots:
                    self.types[name] = plain(statement.type)
                yield statement
                return
            case Assignment(Variable(name), op, value) if name in renewed:
                value = value if op == "=" else Binary(op[:-1], Variable(name), value)
                value = substitute(value, self.current)
                yield replace(self._renew(name), value=value, span=statement.span)
                return
        for name in renewed:
            if _overwrites((statement,), name):
                yield self._renew(name)
            elif name in self.locals and name in self.was_read and not shape(self.types[name]):
                before = self.current.get(name, Variable(name))
                yield replace(self._renew(name), value=before)
        for name in sorted(all_written(statement) & self.locals & self.types.keys()):
            if isinstance(statement, For) and self._maps_over(statement, name):
                earlier = self.current.get(name, Variable(name)) if name in renewed else None
                if earlier:
                    yield self._renew(name)
                statement = self._by_element(statement, name, earlier)
        yield self._inside(statement)

    def _renew(self, name: str) -> Declaration:
        declaration = self.scope.add(Declaration(self.types[name], self.scope.fresh(name)))
        self.current[name] = Variable(declaration.name)
        self.types[declaration.name] = declaration.type
        return declaration

    def _inside(self, statement: Statement) -> Statement:
        statement = substitute(statement, self.current)
        if isinstance(statement, While):
            return statement
        types = {name: self.types[name] for name in all_written(statement) & self.types.keys()}
        return map_bodies(
            statement, lambda body: _Versions(self.scope, self.writes, types).read(body)
        )

    def _maps_over(self, loop: For, name: str) -> bool:
        """Whether each iteration of a loop touches its own element of a variable, and no other."""
        if self.writes[name] < 2 or (loop.lower, (loop.upper,)) != (ONE, shape(self.types[name])):
            return False
        element = at(name, [Variable(loop.variable)])
        rest = rewrite(loop, lambda node: ONE if node == element or is_size_call(node) else None)
        return name not in names(rest) and not any(find(Jump, loop))

    def _by_element(self, loop: For, name: str, before: Expr | None) -> For:
        """Rewrite the loop to work on a scalar, which starts from the earlier version's element."""
        counter = Variable(loop.variable)
        element, scalar = at(name, [counter]), Variable(self.scope.fresh(f"{name}_{counter.name}"))
        body = tuple(replaced(s, element, scalar) for s in loop.body)
        start = None if not before or _overwrites(body, scalar.name) else Index(before, (counter,))
        kind = Type("int" if self.types[name].name == "int" else "real")
        # The earlier version must not be taken for the new one, which may come to have its name.
        start = start and rename(start, {name: _EARLIER + name})
        self.current[_EARLIER + name] = Variable(name)
        declared = self.scope.add(Declaration(kind, scalar.name, start, span=loop.span))
        stored = Assignment(element, "=", scalar, span=loop.span)
        return replace(loop, body=(declared, *body, stored))

    def _closed(self, result: list[Statement]) -> Body:
        """Give each local's name to its last version, and copy back the outer variables."""
        last = {n: version.name for n, version in self.current.items() if n in self.types}
        swaps = {a: b for n in last.keys() & self.locals for a, b in ((n, last[n]), (last[n], n))}
        first = declared_by(result)
        closed: list[Statement] = []
        for statement in result:
            if isinstance(statement, Declaration) and statement.name in swaps:
                other = first[swaps[statement.name]]
                statement = replace(statement, type=other.type)
            closed.append(rename(statement, swaps) if swaps else statement)
            if isinstance(declared := closed[-1], Declaration):
                self.scope.add(declared)
        outer = sorted(last.keys() - self.locals)
        return *closed, *(Assignment(Variable(name), "=", Variable(last[name])) for name in outer)


def _overwrites(body: Body, name: str) -> bool:
    """Whether every path gives all of a variable a value before reading it."""
    match next((statement for statement in body if name in names(statement)), None):
        case Assignment(Variable(target), "=", value):
            return target == name and name not in names(value)
        case If(test, then, otherwise):
            return name not in names(test) and all(_overwrites(b, name) for b in (then, otherwise))
    return False
