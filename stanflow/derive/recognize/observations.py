"""Which observation each term of the likelihood belongs to, and what else that term reads."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from stanflow.derive.build import ONE, Body, at
from stanflow.derive.elements import select
from stanflow.derive.flow import (
    Definition,
    Flow,
    Path,
    all_written,
    bodies,
    expand,
    guards,
    header,
    located,
    loops,
    map_bodies,
    reads,
    root,
)
from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.recognize.dependence import Dependence
from stanflow.derive.recognize.roles import Roles
from stanflow.derive.recognize.variates import (
    DRAW,
    Transform,
    indices_of,
    invert,
    places,
    resolve,
    variates,
)
from stanflow.derive.result import Refusal
from stanflow.derive.scope import INT, Scope, shape
from stanflow.derive.term import Term
from stanflow.language.tree import Expr, For, If, Statement, Variable
from stanflow.language.walk import find, names, substitute

ANY = Variable("<any>")


@dataclass(frozen=True)
class Reference:
    """A read of an outcome; `ANY` stands for an index that cannot be followed."""

    name: str
    indices: tuple[Expr, ...]
    described: bool = False


class Observations:
    """The model with its likelihood in scalar terms, each marked with its `owner`."""

    def __init__(self, roles: Roles, empty: Collection[str] = ()) -> None:
        """`empty` are the parameters that have no elements with the data at hand."""
        self.roles, self.outcomes = roles, roles.outcomes
        self.scope: Scope = roles.flat.scope
        transformed, model = (
            expand(body, Term, lambda t: scalarise(self.scope, t) if t.is_likelihood else (t,))
            for body in (roles.flat.transformed, roles.flat.model)
        )
        self.flat = replace(roles.flat, transformed=transformed, model=model)
        self.known = Dependence(self.flat)
        self.flow: Flow = self.known.flow
        declared = (self.scope.declarations[name].type for name in self.scope.parameters)
        self.structure = names(map(shape, declared)) - set(self.outcomes)
        self.empty = set(empty)
        self.tainted = {
            name
            for name in (*self.flow.definitions, *self.outcomes)
            if self.flow.sources(Variable(name), stop=self.structure) & set(self.outcomes)
        }
        self.unit_ranks = dict.fromkeys(self.outcomes, 0)
        self.joint: Refusal | None = None
        self.feeding: set[str] = set()
        self._find_owners()

    @property
    def terms(self) -> list[tuple[Term, Path]]:
        """The terms of the likelihood."""
        every = located(self.flat.body)
        return [(s, path) for s, path in every if isinstance(s, Term) and s.is_likelihood]

    def rank(self, outcome: str) -> int:
        return self.scope.rank(Variable(outcome))

    def transform(self, variate: Expr) -> Transform | None:
        """A scalar variate as an invertible function of one element of an outcome."""
        meaning = resolve(self.scope, self.flow, variate, self.outcomes)
        found = reads([meaning], by_value=True) & set(self.outcomes)
        if len(found) != 1:
            return None
        others = reads([meaning]) & self.tainted - found - self.known.summaries
        return None if others else invert(self.scope, meaning, found.pop(), self.known.unknown)

    def is_observed(self, variate: Expr) -> bool:
        return bool(self.flow.sources(variate, by_value=True) & set(self.outcomes))

    def is_bare(self, variate: Expr) -> bool:
        transform = self.transform(variate)
        return transform is not None and transform.inverse == DRAW

    def before(self, first: Statement) -> Body:
        """The statements that precede `first` within the loop around it."""
        path = next(path for statement, path in located(self.flat.body) if statement is first)
        chain = (*path[max(0, len(path) - 1 - _depth_in_loop(path)) :], first) if path else ()
        earlier: list[Statement] = []
        for outer, inner in pairwise(chain):
            (body,) = (b for b in bodies(outer) if any(s is inner for s in b))
            earlier += takewhile(lambda s, inner=inner: s is not inner, body)  # type: ignore[misc]
        return tuple(earlier)

    def described(self, outcome: str) -> Iterator[Expr]:
        """One element of each variate that is an outcome, or a function of it."""
        for term, _ in self.terms:
            yield from self.described_by(term, outcome)

    def described_by(self, term: Term, outcome: str) -> list[Expr]:
        """The same for one term. If it holds a density of the bare outcome, that is its scale."""
        found = []
        for variate in variates(self.scope, self.known.feeding(term.value)):
            if outcome in self.flow.sources(variate, by_value=True, stop=self.known.summaries):
                axes = [Variable(f"<{k}>") for k in range(self.scope.rank(variate))]
                found.append(select(self.scope, variate, axes))
        return list(filter(self.is_bare, found)) or found

    def coarsened(self, outcome: str) -> Expr | None:
        """What the model describes of an outcome, if that is only a count or a test of it."""
        found = list(self.described(outcome))
        lossy = all(self.scope.kind(v) == INT and not self.transform(v) for v in found)
        return found[0] if found and lossy else None

    def transform_of(self, outcome: str) -> Expr | None:
        """The function of an outcome that the model describes, unless it is the outcome itself."""
        for variate in self.described(outcome):
            transform = self.transform(variate)
            if transform and transform.inverse != DRAW and not self.known.varies(variate):
                return resolve(self.scope, self.flow, variate, self.outcomes)
        return None

    def is_constant(self, term: Term) -> bool:
        """Whether a term has no parameter and no density, like a transform's Jacobian."""
        return not (self.known.varies(term.amount()) or term.call or self.known.own_variates(term))

    def is_jacobian(self, term: Term) -> bool:
        """Whether a term adjusts for a transformed outcome; `Layout` has the exact Jacobian."""
        if not self.is_constant(term):
            return False
        return (
            bool(self.transform_of(str(root(term.owner)))) if term.owner else self.all_transformed
        )

    def _described(self, variate: Expr, site: Path) -> Iterator[Reference]:
        """The outcome that a variate is; a vector that is no row counts at its first element."""
        axes = [Variable(f"<{k}>") for k in range(self.scope.rank(variate))]
        if transform := self.transform(select(self.scope, variate, axes)):
            indices = indices_of(transform.place)
            if axes and list(indices[-len(axes) :]) == axes:
                indices = indices[: -len(axes)]
            first = {axis.name: ONE for axis in axes}
            yield Reference(
                str(root(transform.place)), tuple(substitute(i, first) for i in indices), True
            )
        elif self.known.varies(variate):
            for name in self.flow.sources(variate, by_value=True) & set(self.outcomes):
                yield Reference(name, (ANY,), True)
        else:
            for reference in self.references(variate, site):
                yield replace(reference, described=True)

    def references(
        self, value: Expr, site: Path, seen: tuple[Expr, ...] = ()
    ) -> Iterator[Reference]:
        """The reads of outcomes in `value`, through the variables that it reads, as at `site`."""
        described = list(variates(self.scope, value))
        for variate in described:
            yield from self._described(variate, site)
        rest = list(places(value))
        for place in (place for variate in described for place in places(variate)):
            if place in rest:
                rest.remove(place)
        for place in dict.fromkeys(rest):
            name = str(root(place))
            if name in self.outcomes:
                yield Reference(name, indices_of(place))
            elif name not in self.tainted or place in seen:
                continue
            elif name in map(root, seen) or self._carries(name, place, site):
                reached = self.known.feeding(place)
                for outcome in self.flow.sources(place) & set(self.outcomes):
                    kept = self.flow.sources(*variates(self.scope, reached), by_value=True)
                    yield Reference(outcome, (ANY,), outcome in kept)
            else:
                for definition in self.flow.definitions[name]:
                    for meaning in self._as_read(definition, place, site):
                        yield from self.references(meaning, site, (*seen, place))

    def _as_read(self, definition: Definition, place: Expr, site: Path) -> list[Expr]:
        """A definition's value and conditions, with its loop counters as `place` has them."""
        shared = set(map(id, site))
        own = tuple(statement for statement in definition.path if id(statement) not in shared)
        counters: dict[str, Expr] = {s.variable: ANY for s in own if isinstance(s, For)}
        written, wanted = indices_of(definition.target), indices_of(place)
        for index, read in zip(written, wanted, strict=False):
            if isinstance(index, Variable) and index.name in counters:
                counters[index.name] = read if self.scope.is_single(read) else ANY
        value = substitute(definition.value, counters)
        if all(map(self.scope.is_single, written)):
            value = select(self.scope, value, wanted[len(written) :])
        tests = [substitute(test, counters) for s in own for test in header(s)]
        return [value, *tests]

    def _carries(self, name: str, place: Expr, site: Path) -> bool:
        """Whether a variable may bring values from an earlier turn of a loop around `site`."""
        inside = set(map(id, self.flow.declared_at[name]))
        for loop in (loop for loop in loops(site) if id(loop) not in inside):
            within = [d for d in self.flow.definitions[name] if id(loop) in map(id, d.path)]
            if not within:
                continue
            counter = loop.variable if isinstance(loop, For) else ""
            if any(counter in names(target) for target in (place, *(d.target for d in within))):
                turn = {i for i in indices_of(place) if counter in names(i)}
                if any(
                    {i for i in indices_of(d.target) if counter in names(i)} != turn for d in within
                ):
                    return True
                continue
            order = [s for s, _ in located((loop,)) if isinstance(s, Term) or not bodies(s)]
            first = next(s for s in order if name in reads(header(s)))
            tested = any(isinstance(s, If) for s in within[0].path[len(site) :])
            if isinstance(first, Term) or name not in all_written(first) or tested:
                return True
            if within[0].op != "=" or name in reads([within[0].value]):
                return True
        return False

    def _own(self, term: Term, path: Path) -> set[Reference]:
        """The observations that a term itself names, by the most telling evidence there is."""
        read = list(self.references(term.value, path))
        tests = [test for s in path if isinstance(s, If) for test in header(s)]
        scalar_within = term.within is not None and not self.scope.rank(term.within)
        for found in (
            self._described(term.within, path) if term.within and scalar_within else (),
            (reference for reference in read if reference.described),
            self._described(term.tail.variate, path) if term.tail else (),
            read,
            (reference for test in tests for reference in self.references(test, path)),
        ):
            if own := {self._known_part(reference) for reference in found}:
                return own
        return set()

    def _known_part(self, reference: Reference) -> Reference:
        indices: list[Expr] = []
        for index in reference.indices:
            if ANY.name in names(index) or not self.scope.is_single(index):
                break
            indices.append(index)
        return Reference(reference.name, tuple(indices))

    def _find_owners(self) -> None:
        terms = self.terms
        own = {id(term): self._own(term, path) for term, path in terms}
        constants = {id(t) for t, _ in terms if self.is_constant(t)}
        for key in constants:
            own[key] = {r for r in own[key] if r.indices or not self.rank(r.name)}
        for reference in (reference for found in own.values() for reference in found):
            spare = self.rank(reference.name) - len(reference.indices)
            self.unit_ranks[reference.name] = max(self.unit_ranks[reference.name], spare)
        units = {key: {self._unit(reference) for reference in found} for key, found in own.items()}
        owners: dict[int, Expr] = {}
        for term, path in terms:
            found = units[id(term)] or _beside(term, path, terms, units)
            if len(found) == 1:
                owners[id(term)] = next(iter(found))
            elif not (id(term) in constants and self.all_transformed):
                self._refuse(term, "cannot tell which one observation this term belongs to")
        for term, path in terms:
            owner = owners.get(id(term))
            others = {owners.get(id(t), owner) for t, _ in terms if t.span == term.span} - {owner}
            bare = not (term.call or term.within or self.known.variates(term))
            if owner and bare and {root(other) for other in others if other} - {root(owner)}:
                self._refuse(term, "this statement describes several outcomes together")
            if isinstance(owner, Variable) and self.rank(owner.name):
                self._refuse(term, f"all of '{owner.name}' has one joint density")
            for value in (term.value, *filter(None, [term.weight, term.truncation]), *guards(path)):
                for reference in self.references(value, path):
                    if not self.is_constant(term) and self._unit(reference) != owner:
                        self.feeding.add(reference.name)

        def mark(term: Term) -> Body:
            return (replace(term, owner=owners[id(term)]) if id(term) in owners else term,)

        self.flat = self.flat.map(lambda b: expand(b, Term, mark))
        self.known = Dependence(self.flat)
        self.flow = self.known.flow

    @property
    def all_transformed(self) -> bool:
        """Whether every density is of a transform of its outcome, whose Jacobian is then known."""
        return all(map(self.transform_of, self.outcomes))

    def _unit(self, reference: Reference) -> Expr:
        kept = self.rank(reference.name) - self.unit_ranks[reference.name]
        return at(reference.name, reference.indices[:kept])

    def _refuse(self, term: Term, why: str) -> None:
        self.joint = self.joint or Refusal(
            term.span,
            f"the likelihood has a total, but no term for each observation: {why}",
            "write it as one term for each observation, or define `log_lik` in generated "
            "quantities",
        )

    def rewrite_sites(self, body: Body, emit: Callable[[Expr, Body], Body]) -> Body:
        """Replace, by `emit(owner, statements)`, the statements that describe each observation.

        These run from the first to the last that holds its terms, in the innermost block that
        holds them all.
        """
        owners = [self._sole_owner(statement) for statement in body]
        result: list[Statement] = []
        k = 0
        while k < len(body):
            owner, last = owners[k], k
            for later in range(k + 1, len(body) if owner else 0):
                if names(owner) & all_written(body[later]):
                    break
                if owners[later] == owner:
                    last = later
            site = body[k : last + 1]
            if owner is None or (last == k and self._only_selects(body[k])):
                result.append(map_bodies(body[k], lambda inner: self.rewrite_sites(inner, emit)))
            else:
                mine = [owners[j] == owner or not _likelihood(body[j]) for j in range(k, last + 1)]
                result += emit(owner, tuple(s for s, own in zip(site, mine, strict=True) if own))
                others = tuple(s for s, own in zip(site, mine, strict=True) if not own)
                result += self.rewrite_sites(others, emit)
            k = last + 1
        return tuple(result)

    def _sole_owner(self, statement: Statement) -> Expr | None:
        terms = _likelihood(statement)
        if all(self.is_jacobian(term) for term in terms):
            return None
        owners = {term.owner for term in terms}
        owner = owners.pop() if len(owners) == 1 else None
        inner = all_written(statement) | {loop.variable for loop in find(For, statement)}
        return None if names(owner) & inner else owner

    def _only_selects(self, statement: Statement) -> bool:
        """Whether a compound statement picks among ways to observe, by other data alone."""
        if not bodies(statement):
            return False
        tests = header(statement)
        censors = isinstance(statement, If) and any(t.tail for t in _likelihood(statement))
        return not (reads(tests) & self.tainted or self.known.varies(*tests) or censors)


def _depth_in_loop(path: Path) -> int:
    return len(list(takewhile(lambda statement: not loops((statement,)), reversed(path))))


def _likelihood(statement: Statement) -> list[Term]:
    return [term for term in find(Term, statement) if term.is_likelihood]


def _beside(
    term: Term, path: Path, terms: list[tuple[Term, Path]], units: dict[int, set[Expr]]
) -> set[Expr]:
    """The observations of the nearest terms, going no further out than the loop around `term`."""
    counters = {loop.variable for loop in path if isinstance(loop, For)}
    for depth in range(len(path), -1, -1):
        near = [(t, p) for t, p in terms if list(map(id, p[:depth])) == list(map(id, path[:depth]))]
        for group in ([(t, p) for t, p in near if t.span == term.span], near):
            found: set[Expr] = set()
            for other, where in group:
                inner = {loop.variable for loop in where if isinstance(loop, For)} - counters
                found |= {ANY if names(unit) & inner else unit for unit in units[id(other)]}
            if found:
                return set() if ANY in found else found
        if depth and loops(path[depth - 1 : depth]):
            break
    return set()
