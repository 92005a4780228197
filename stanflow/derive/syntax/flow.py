"""Which variable depends on which, and which statements a result needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.scope import SIZE_FUNCTIONS, plain
from stanflow.language import tree
from stanflow.language.tree import (
    Assignment,
    Block,
    Call,
    CallStatement,
    Comment,
    Declaration,
    Expr,
    For,
    ForEach,
    If,
    Index,
    Jump,
    Node,
    Projection,
    Statement,
    Variable,
    While,
)
from stanflow.language.walk import Nodes, children, find, names, rewrite, walk

type Path = tuple[Statement, ...]

RESHAPING = {"segment", "head", "tail", "col", "row", "sub_col", "sub_row", "block"}


def bodies(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | ForEach | While | Block) else ()


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """The same compound statement around changed bodies."""
    if isinstance(statement, If):
        then, otherwise = map(change, bodies(statement))
        return replace(statement, then=then, otherwise=otherwise)
    if isinstance(statement, For | ForEach | While | Block):
        return replace(statement, body=change(statement.body))
    return statement


def expand[S: Statement](
    body: Body, kind: type[S], change: Callable[[S], Iterable[Statement]]
) -> Body:
    """Replace each statement of one kind, however deep, by any number of others."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, kind):
            result += change(statement)
        else:
            result.append(map_bodies(statement, lambda inner: expand(inner, kind, change)))
    return tuple(result)


def located(body: Body, path: Path = ()) -> Iterator[tuple[Statement, Path]]:
    """Every statement with the compound statements around it, outermost first."""
    for statement in body:
        yield statement, path
        for inner in bodies(statement):
            yield from located(inner, (*path, statement))


def header(statement: Statement) -> list[Expr]:
    """The expressions of a statement itself, not of those inside it."""
    return [node for node in children(statement) if isinstance(node, Expr)]


def guards(path: Path) -> list[Expr]:
    """The conditions and loop bounds that decide whether a statement at `path` runs."""
    deciding = [value for statement in path for value in header(statement)]
    return deciding + [value for loop in loops(path) for value in _exits(loop)]


def _exits(loop: Statement) -> list[Expr]:
    jumps = (inner for statement, inner in located((loop,)) if isinstance(statement, Jump))
    return [value for inner in jumps for around in inner for value in header(around)]


def loops(path: Path) -> list[Statement]:
    return [statement for statement in path if isinstance(statement, For | ForEach | While)]


def root(place: Expr) -> str | None:
    """The variable that a place such as `y[n, 2]` is part of."""
    while isinstance(place, Index | Projection):
        place = place.base
    return place.name if isinstance(place, Variable) else None


def indices_of(place: Expr) -> tuple[Expr, ...]:
    if isinstance(place, Index):
        return (*indices_of(place.base), *place.indices)
    return ()


def written(statement: Node) -> set[str]:
    """The variables that a statement itself declares or assigns."""
    if isinstance(statement, Declaration):
        return {statement.name}
    if not isinstance(statement, Assignment):
        return set()
    target = statement.target
    places = target.items if isinstance(target, tree.Collection) else (target,)
    return {name for place in places if (name := root(place))}


def all_written(nodes: Nodes) -> set[str]:
    return {name for node in walk(nodes) for name in written(node)}


def declared_in(nodes: Nodes) -> set[str]:
    return {declaration.name for declaration in find(Declaration, nodes)}


def outer_writes(nodes: Nodes) -> set[str]:
    """The variables that statements assign, other than those that they declare."""
    return all_written(nodes) - declared_in(nodes)


def counters_of(path: Iterable[Statement]) -> set[str]:
    return {loop.variable for loop in path if isinstance(loop, For)}


def calls_rng(nodes: Nodes) -> bool:
    """Whether `nodes` draw a random number."""
    return any(call.name.endswith("_rng") for call in find(Call, nodes))


def adds_to_target(call: Call) -> bool:
    return call.name.endswith(("_lp", "_jacobian"))


def uses_target(nodes: Nodes) -> bool:
    """Whether `nodes` call a function that changes the log density, or that reads it."""
    return any(call.name == "target" or adds_to_target(call) for call in find(Call, nodes))


def reads(values: Iterable[Node], *, by_value: bool = False) -> set[str]:
    """The variables whose contents matter; `by_value` also leaves out those that only index."""
    read, stack = set(), list(values)
    while stack:
        match node := stack.pop():
            case Variable(name):
                read.add(name)
            case Call(name, _) if name in SIZE_FUNCTIONS:
                pass
            case Call(name, (first, *_)) if by_value and name in RESHAPING:
                stack.append(first)
            case Index(base, _) if by_value:
                stack.append(base)
            case _:
                stack += children(node)
    return read


@dataclass(frozen=True)
class Definition:
    """An assignment, or a declaration with a value."""

    target: Expr
    op: str
    value: Expr
    path: Path
    statement: Statement

    def is_in(self, body: Body) -> bool:
        return any(statement is self.statement for statement in find(Statement, body))


class Flow:
    """The dependence between variables, each taken as a whole.

    After `normalize.versions`, most variables have a single definition.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self.definitions: dict[str, list[Definition]] = {}
        self.declared_at: dict[str, Path] = {}
        self._all: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, set[str]] = defaultdict(set)
        deciding: dict[int, set[str]] = {}
        for statement, path in located(body):
            if isinstance(statement, Declaration):
                self.declared_at[statement.name] = path
            if not isinstance(statement, Assignment | Declaration) or statement.value is None:
                continue
            if isinstance(statement, Assignment):
                target, op = statement.target, statement.op
            else:
                target, op = Variable(statement.name), "="
            defined = Definition(target, op, statement.value, path, statement)
            if (around := id(path[-1]) if path else 0) not in deciding:
                deciding[around] = reads(guards(path))
            for name in written(statement):
                self.definitions.setdefault(name, []).append(defined)
                self._all[name] |= reads([defined.target, defined.value]) | deciding[around]
                self._values[name] |= reads([defined.value], by_value=True)

    def assigned_to(self, name: str) -> list[Expr]:
        """The values that a variable is given. Data and parameters have none."""
        return [definition.value for definition in self.definitions.get(name, ())]

    def sources(
        self, *values: Node, by_value: bool = False, stop: Collection[str] = ()
    ) -> set[str]:
        """The variables that `values` read, directly or through any but those in `stop`."""
        edges = self._values if by_value else self._all
        return _reached(reads(values, by_value=by_value), edges, stop)

    def dependants(
        self, start: Iterable[str], *, by_value: bool = False, stop: Collection[str] = ()
    ) -> set[str]:
        """`start`, and the variables that read them, directly or through any not in `stop`."""
        edges = defaultdict(set)
        for name, sources in (self._values if by_value else self._all).items():
            for source in sources if name not in stop else ():
                edges[source].add(name)
        return _reached(set(start), edges, ())


def _reached(reached: set[str], edges: dict[str, set[str]], stop: Collection[str]) -> set[str]:
    stack = list(reached)
    while stack:
        if (name := stack.pop()) not in stop:
            new = edges.get(name, set()) - reached
            reached |= new
            stack += new
    return reached


def is_check(statement: Statement) -> bool:
    """Whether a statement may reject."""
    return isinstance(statement, CallStatement) and statement.call.name != "print"


def prune(
    body: Body,
    wanted: Iterable[str] = (),
    keep: Callable[[Statement], bool] = lambda _: False,
    *,
    given: Collection[str] = (),
) -> Body:
    """Keep the statements that `keep` picks, and all that they or the `wanted` variables need.

    The variables in `given` already have their values.
    """
    # A statement is known by its number, and needs other statements and variables.
    needs: dict[str, set[str]] = defaultdict(set)
    start, around = set(wanted), list[str]()
    for k, (statement, path) in enumerate(located(body)):
        key, around = str(k), around[: len(path)]
        needs[key] = {*around[-1:], *written(statement)}
        needs[key] |= names(header(statement) if bodies(statement) else statement)
        for name in written(statement):
            needs[name].add(key)
        if isinstance(statement, Jump):
            needs[around[max(j for j, s in enumerate(path) if loops((s,)))]].add(key)
        if not bodies(statement) and keep(statement):
            start.add(key)
        around.append(key)
    needed, numbers = _reached(start, needs, given), map(str, count())

    def kept(statements: Body) -> Body:
        result = []
        for statement in statements:
            is_needed, inner = next(numbers) in needed, map_bodies(statement, kept)
            result += [inner] * (is_needed or isinstance(statement, Comment))
        return tuple(result)

    return kept(body)


def as_locals(body: Body) -> Body:
    """Top-level declarations without their constraints."""
    return tuple(replace(s, type=plain(s.type)) if isinstance(s, Declaration) else s for s in body)


def rename[N: Node](node: N, new: dict[str, str]) -> N:
    """Rename variables where they are declared and where they are used."""

    def rule(inner: Node) -> Node | None:
        if isinstance(inner, Variable) and inner.name in new:
            return replace(inner, name=new[inner.name])
        if isinstance(inner, Declaration) and inner.name in new:
            value = inner.value and rename(inner.value, new)
            return replace(inner, name=new[inner.name], type=rename(inner.type, new), value=value)
        return None

    return rewrite(node, rule)


def calls(nodes: Nodes) -> set[str]:
    """The functions that `nodes` call or pass on."""
    return {node.name for node in walk(nodes) if isinstance(node, Call | Variable)}
