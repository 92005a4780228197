"""Which elements of the outcomes an expression describes, and which others it reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.variates import (
    DRAW,
    Transform,
    invert,
    parts,
    places,
    variates,
)
from stanflow.derive.syntax.build import ONE, number, placeholders
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flow import (
    Definition,
    Path,
    declared_in,
    header,
    indices_of,
    located,
    loops,
    reads,
    root,
)
from stanflow.derive.syntax.scope import shape
from stanflow.language.tree import Assignment, Binary, Expr, For, Index, Statement, Variable
from stanflow.language.walk import find, names, substitute

ANY = Variable("<any>")
_FAR, _SOME_SIZE = 1e6, 100.0


@dataclass(frozen=True)
class Reference:
    """A read of an outcome; `ANY` stands for an index that cannot be followed."""

    name: str
    indices: tuple[Expr, ...]
    described: bool = False


class References:
    """`tainted` are the outcomes and all that is computed from them."""

    def __init__(self, known: Dependence, outcomes: Sequence[str]) -> None:
        self.known, self.scope, self.flow = known, known.scope, known.flow
        self.outcomes = set(outcomes)
        declared = (self.scope.type_of(name) for name in self.scope.parameters)
        self.structure = names(map(shape, declared)) - self.outcomes
        self.tainted = self.flow.dependants(outcomes, stop=self.structure)
        self._computed = self.tainted - self.outcomes - known.summaries

    def meaning(self, value: Expr) -> Expr:
        """`value` in terms of the outcomes themselves, as far as that is sound."""
        return self.known.meanings.of(value, self._computed)

    def transform(self, variate: Expr) -> Transform | None:
        """A scalar variate as an invertible function of one element of an outcome.

        A residual, or a difference, may also read others; it describes the latest.
        """
        meaning = self.meaning(variate)
        found = [place for place in places(meaning) if root(place) in self.outcomes]
        opaque = reads([meaning]) & self._computed
        if not found or (opaque and not self.known.varies(meaning)):
            return None
        found.sort(key=lambda place: any(find(Binary, indices_of(place))))
        own = [place for place in found if root(place) == root(found[0])]
        latest = max(own, key=lambda place: [self._position(i) for i in indices_of(place)])
        return invert(self.scope, meaning, latest, self.known.unknown)

    def _position(self, index: Expr) -> float:
        """An index's value far into a loop. One that is looked up, as `previous[n]`, is a lag."""
        match index:
            case Binary("+" | "-" | "*" as op, left, right):
                a, b = self._position(left), self._position(right)
                return {"+": a + b, "-": a - b, "*": a * b}[op]
            case Index(_, (first, *_)):
                return self._position(first) - 0.5
            case Variable(name) if not self.scope.is_constant(name):
                return _FAR
        return known if (known := number(index)) is not None else _SOME_SIZE

    def is_observed(self, variate: Expr) -> bool:
        return not self.flow.sources(variate, by_value=True).isdisjoint(self.outcomes)

    def is_bare(self, variate: Expr) -> bool:
        transform = self.transform(variate)
        return transform is not None and transform.inverse == DRAW

    def elements(self, variate: Expr) -> Sequence[Expr]:
        """A variate's elements if it lists them, and otherwise one that stands for them all."""
        axes = placeholders(self.scope.rank(variate))
        listed = parts(self.meaning(variate)) if len(axes) == 1 else ()
        return listed or [select(self.scope, variate, axes)]

    def described(self, variate: Expr, site: Path) -> Iterator[Reference]:
        """The outcome that a variate is; a vector that is no row counts at its first element."""
        variate = next(iter(parts(self.meaning(variate))), variate)
        axes = placeholders(self.scope.rank(variate))
        if transform := self.transform(select(self.scope, variate, axes)):
            indices = indices_of(transform.place)
            if axes and list(indices[-len(axes) :]) == axes:
                indices = indices[: -len(axes)]
            first = {axis.name: ONE for axis in axes}
            own = tuple(substitute(index, first) for index in indices)
            yield Reference(str(root(transform.place)), own, True)
            if not reads([transform.inverse]).isdisjoint(self._computed | self.outcomes):
                anywhere = substitute(transform.inverse, dict.fromkeys(first, ANY))
                yield from self.within(anywhere, site)
        elif self.known.varies(variate):
            for place in places(self.meaning(variate)):
                for name in self.flow.sources(place, by_value=True) & self.outcomes:
                    indices = indices_of(place) if root(place) == name else (ANY,)
                    yield Reference(name, indices, True)
        else:
            yield from (replace(found, described=True) for found in self.within(variate, site))

    def within(self, value: Expr, site: Path) -> Iterator[Reference]:
        """The reads of outcomes in `value`, through the variables that it reads, as at `site`."""
        stack: list[tuple[Expr, frozenset[str]]] = [(value, frozenset())]
        visited: set[Expr] = set()
        while stack:
            value, through = stack.pop()
            rest = list(places(value))
            for variate in variates(self.scope, value):
                yield from self.described(variate, site)
                for place in (place for place in places(variate) if place in rest):
                    rest.remove(place)
            for place in rest:
                name = str(root(place))
                if name in self.outcomes:
                    yield Reference(name, indices_of(place))
                elif name not in self.tainted or place in visited:
                    continue
                elif name in through or self._is_carried(name, place, site):
                    held = variates(self.scope, self.known.feeding(place))
                    described = self.flow.sources(*held, by_value=True)
                    for outcome in self.flow.sources(place) & self.outcomes:
                        yield Reference(outcome, (ANY,), outcome in described)
                else:
                    visited.add(place)
                    for definition in self.flow.definitions[name]:
                        values = self._as_read(definition, place, site)
                        stack += ((v, through | {name}) for v in values)

    def _as_read(self, definition: Definition, place: Expr, site: Path) -> list[Expr]:
        """A definition's value and conditions, with its loop counters as `place` has them."""
        shared = set(map(id, site))
        own = tuple(statement for statement in definition.path if id(statement) not in shared)
        counters: dict[str, Expr] = {s.variable: ANY for s in own if isinstance(s, For)}
        written, wanted = indices_of(definition.target), indices_of(place)
        for index, read in zip(written, wanted, strict=False):
            if isinstance(index, Variable) and index.name in counters:
                counters[index.name] = read if self.scope.is_single(read) else ANY
        local = declared_in(own[:1])
        value = substitute(self.known.meanings.of(definition.value, local), counters)
        if all(map(self.scope.is_single, written)):
            value = select(self.scope, value, wanted[len(written) :])
        tests = [substitute(test, counters) for s in own for test in header(s)]
        return [value, *tests]

    def _is_carried(self, name: str, place: Expr, site: Path) -> bool:
        """Whether a variable may bring values from an earlier turn of a loop around `site`."""
        inside = set(map(id, self.flow.declared_at[name]))
        for loop in (loop for loop in loops(site) if id(loop) not in inside):
            counter = loop.variable if isinstance(loop, For) else ""
            turn = {index for index in indices_of(place) if counter in names(index)}
            within = [d for d in self.flow.definitions[name] if id(loop) in map(id, d.path)]
            written = [{i for i in indices_of(d.target) if counter in names(i)} for d in within]
            if turn or any(written):
                if any(own != turn for own in written):
                    return True
            elif within and not _starts_afresh(name, loop):
                return True
        return False


def _starts_afresh(name: str, loop: Statement) -> bool:
    """Whether each turn assigns to a scratch variable, whatever the data, before reading it."""
    first, path = next((s, path) for s, path in located((loop,)) if name in names(header(s)))
    assigns = isinstance(first, Assignment) and first.op == "=" and root(first.target) == name
    return assigns and name not in names(header(first)[1:]) and path == tuple(loops(path))
