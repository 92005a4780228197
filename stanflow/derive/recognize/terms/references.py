"""Which elements of the outcomes an expression describes, and which others it reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.variates import (
    DRAW,
    Transform,
    accesses,
    invert,
    parts,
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
    """Traces expressions back to the elements of the outcomes that they read.

    `from_outcomes` are the outcomes and all that is computed from them. `parameter_sizes` are the
    other variables that give the parameters their sizes.
    """

    def __init__(self, dependence: Dependence, outcomes: Sequence[str]) -> None:
        self.dependence, self.scope, self.flow = dependence, dependence.scope, dependence.flow
        self.outcomes = set(outcomes)
        declared = (self.scope.type_of(name) for name in self.scope.parameters)
        self.parameter_sizes = names(map(shape, declared)) - self.outcomes
        self.from_outcomes = self.flow.dependants(outcomes, stop=self.parameter_sizes)
        self._computed = self.from_outcomes - self.outcomes - dependence.summaries

    def meaning(self, value: Expr) -> Expr:
        """`value` in terms of the outcomes themselves, as far as that is sound."""
        return self.dependence.meanings.of(value, self._computed)

    def transform(self, variate: Expr) -> Transform | None:
        """A scalar variate as an invertible function of one element of an outcome.

        If it reads several elements, as a residual or a difference does, the latest one is taken.
        """
        meaning = self.meaning(variate)
        accessed = [place for place in accesses(meaning) if root(place) in self.outcomes]
        opaque = reads([meaning]) & self._computed
        if not accessed or (opaque and not self.dependence.varies(meaning)):
            return None
        accessed.sort(key=lambda place: any(find(Binary, indices_of(place))))
        same_outcome = [place for place in accessed if root(place) == root(accessed[0])]
        latest = max(same_outcome, key=lambda place: [self._position(i) for i in indices_of(place)])
        return invert(self.scope, meaning, latest, self.dependence.varying)

    def _position(self, index: Expr) -> float:
        """An index's value in a late iteration. A lookup such as `previous[n]` counts as a lag."""
        match index:
            case Binary("+" | "-" | "*" as op, left, right):
                a, b = self._position(left), self._position(right)
                return {"+": a + b, "-": a - b, "*": a * b}[op]
            case Index(_, (first, *_)):
                return self._position(first) - 0.5
            case Variable(name) if not self.scope.is_constant(name):
                return _FAR
        return value if (value := number(index)) is not None else _SOME_SIZE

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
        """The observation that a variate describes. A vector that is not a row gives its first."""
        variate = next(iter(parts(self.meaning(variate))), variate)
        axes = placeholders(self.scope.rank(variate))
        if transform := self.transform(select(self.scope, variate, axes)):
            indices = indices_of(transform.place)
            if axes and list(indices[-len(axes) :]) == axes:
                indices = indices[: -len(axes)]
            first = {axis.name: ONE for axis in axes}
            at_first = tuple(substitute(index, first) for index in indices)
            yield Reference(str(root(transform.place)), at_first, True)
            if not reads([transform.inverse]).isdisjoint(self._computed | self.outcomes):
                anywhere = substitute(transform.inverse, dict.fromkeys(first, ANY))
                yield from self.within(anywhere, site)
        elif self.dependence.varies(variate):
            for place in accesses(self.meaning(variate)):
                for name in self.flow.sources(place, by_value=True) & self.outcomes:
                    indices = indices_of(place) if root(place) == name else (ANY,)
                    yield Reference(name, indices, True)
        else:
            yield from (replace(read, described=True) for read in self.within(variate, site))

    def within(self, value: Expr, site: Path) -> Iterator[Reference]:
        """The reads of outcomes in `value`, through the variables that it reads, as at `site`."""
        stack: list[tuple[Expr, frozenset[str]]] = [(value, frozenset())]
        visited: set[Expr] = set()
        while stack:
            value, through = stack.pop()
            rest = list(accesses(value))
            for variate in variates(self.scope, value):
                yield from self.described(variate, site)
                for place in (place for place in accesses(variate) if place in rest):
                    rest.remove(place)
            for place in rest:
                name = str(root(place))
                if name in self.outcomes:
                    yield Reference(name, indices_of(place))
                elif name not in self.from_outcomes or place in visited:
                    continue
                elif name in through or self._is_carried(name, place, site):
                    held = variates(self.scope, self.dependence.feeding(place))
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
        around = tuple(statement for statement in definition.path if id(statement) not in shared)
        counters: dict[str, Expr] = {s.variable: ANY for s in around if isinstance(s, For)}
        written, wanted = indices_of(definition.target), indices_of(place)
        for index, read in zip(written, wanted, strict=False):
            if isinstance(index, Variable) and index.name in counters:
                counters[index.name] = read if self.scope.is_single(read) else ANY
        local = declared_in(around[:1])
        value = substitute(self.dependence.meanings.of(definition.value, local), counters)
        if all(map(self.scope.is_single, written)):
            value = select(self.scope, value, wanted[len(written) :])
        tests = [substitute(test, counters) for s in around for test in header(s)]
        return [value, *tests]

    def _is_carried(self, name: str, place: Expr, site: Path) -> bool:
        """Whether a variable may bring values from an earlier iteration of a loop around `site`."""
        inside = set(map(id, self.flow.declared_at[name]))
        for loop in (loop for loop in loops(site) if id(loop) not in inside):
            counter = loop.variable if isinstance(loop, For) else ""
            turn = {index for index in indices_of(place) if counter in names(index)}
            within = [d for d in self.flow.definitions[name] if id(loop) in map(id, d.path)]
            written = [{i for i in indices_of(d.target) if counter in names(i)} for d in within]
            if turn or any(written):
                if any(indices != turn for indices in written):
                    return True
            elif within and not _starts_afresh(name, loop):
                return True
        return False


def _starts_afresh(name: str, loop: Statement) -> bool:
    """Whether each iteration always assigns to a scratch variable before reading it."""
    first, path = next((s, path) for s, path in located((loop,)) if name in names(header(s)))
    assigns = isinstance(first, Assignment) and first.op == "=" and root(first.target) == name
    return assigns and name not in names(header(first)[1:]) and path == tuple(loops(path))
