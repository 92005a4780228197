"""Which observation each term of the likelihood belongs to, and what else that term reads.

for (n in 2:N)
  y[n] ~ normal(b * y[n - 1], s);       belongs to y[n]; y feeds other terms
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from stanflow.derive.distributions import CONDITIONALS
from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.gather import gathered
from stanflow.derive.recognize.terms.references import ANY, Reference, References
from stanflow.derive.recognize.terms.variates import DRAW, Transform
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import Body, at
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import Flow, Path, counters_of, guards, header, loops, root
from stanflow.derive.syntax.scope import INT, Scope
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Role, Term, located_terms
from stanflow.language.tree import Binary, Expr, If, Span, Variable
from stanflow.language.walk import find, names

type Located = tuple[Term, Path]

_SPLIT_IT = "write it as one term for each observation, or define `log_lik` in generated quantities"


@dataclass(frozen=True)
class Roles:
    """The program with its terms still vectorised. `shares` locate the prior statements."""

    flat: Flat
    dependence: Dependence
    shares: tuple[Span, ...]


class Observations:
    """The model with its likelihood in scalar terms, each marked with its `owner`.

    - `empty`: the parameters that have no elements with the data at hand.
    - `conditioned_on`: the outcomes whose values enter the terms of other observations.
    - `joint`: why the likelihood has no term for each observation, if that is so.
    - `conditional`: the outcomes with one joint density, scored by each element's conditional.
    """

    def __init__(self, flat: Flat, outcomes: Sequence[str], empty: Collection[str] = ()) -> None:
        self.outcomes, self.empty = tuple(outcomes), set(empty)
        self.scope: Scope = flat.scope
        self.roles = _with_shares(flat)
        self.unit_ranks = dict.fromkeys(self.outcomes, 0)
        self.joint: Refusal | None = None
        self.conditioned_on: set[str] = set()
        self.conditional: set[str] = set()
        self._transforms: dict[str, Expr | None] = {}
        self._read(self.roles.flat.expand(Term, self._scalar))
        owners = self._find_owners()
        marked = self.flat.expand(Term, lambda t: (replace(t, owner=owners.get(id(t))),))
        self._read(marked.map(gathered))

    def _scalar(self, term: Term) -> Body:
        return scalarise(self.scope, term) if term.is_likelihood else (term,)

    def _read(self, flat: Flat) -> None:
        self.flat, self.dependence = flat, Dependence(flat)
        self.flow: Flow = self.dependence.flow
        self.references = References(self.dependence, self.outcomes)
        self.from_outcomes = self.references.from_outcomes
        self.parameter_sizes = self.references.parameter_sizes
        self.terms = [(t, path) for t, path in located_terms(flat.body) if t.is_likelihood]
        self._describing: dict[str, list[Expr]] = {name: [] for name in self.outcomes}
        for term, _ in self.terms:
            for name in self.flow.sources(term.value, by_value=True).intersection(self.outcomes):
                self._describing[name] += self.described_by(term, name)

    @property
    def priors(self) -> list[Term]:
        """The terms that are no part of the likelihood."""
        return [term for term in find(Term, self.flat.body) if not term.is_likelihood]

    def units(self, outcome: str) -> tuple[Expr, ...]:
        """The shape of an outcome's log-likelihood."""
        sizes = self.scope.shape_of(outcome)
        return sizes[: len(sizes) - self.unit_ranks[outcome]]

    def terms_of(self, outcome: str) -> list[Term]:
        """The terms of the likelihood that belong to an observation of `outcome`."""
        return [term for term, _ in self.terms if term.outcome == outcome]

    def transform(self, variate: Expr) -> Transform | None:
        return self.references.transform(variate)

    def is_observed(self, variate: Expr) -> bool:
        return self.references.is_observed(variate)

    def is_bare(self, variate: Expr) -> bool:
        return self.references.is_bare(variate)

    def described_by(self, term: Term, outcome: str) -> list[Expr]:
        """One element of each variate in a term that is `outcome` or a function of it.

        If the outcome itself is among them, its transforms are left out.
        """
        elements: list[Expr] = []
        for variate in self.dependence.direct_variates(term):
            if outcome in self.flow.sources(variate, by_value=True, stop=self.dependence.summaries):
                elements += self.references.elements(variate)
        elements = [v for v in elements if not (t := self.transform(v)) or root(t.place) == outcome]
        return list(filter(self.is_bare, elements)) or elements

    def coarsened(self, outcome: str) -> Expr | None:
        """What the model describes of an outcome, if that is only a count or a test of it."""
        variates = self._describing[outcome]
        lossy = all(self.scope.kind(v) == INT and not self.transform(v) for v in variates)
        return variates[0] if variates and lossy else None

    def transform_of(self, outcome: str) -> Expr | None:
        """The function of an outcome that the model describes, unless it is the outcome itself."""
        if outcome not in self._transforms:
            fixed = (v for v in self._describing[outcome] if not self.dependence.varies(v))
            scaled = (v for v in fixed if (t := self.transform(v)) and t.inverse != DRAW)
            self._transforms[outcome] = next(map(self.references.meaning, scaled), None)
        return self._transforms[outcome]

    def is_constant(self, term: Term) -> bool:
        """Whether a term has no parameter and no density, like a transform's Jacobian."""
        has_density = term.call or self.dependence.direct_variates(term)
        return not (has_density or self.dependence.varies(term.amount()))

    def is_jacobian(self, term: Term) -> bool:
        """Whether a term adjusts for a transformed outcome; `Layout` has the exact Jacobian."""
        if term.completes or not self.is_constant(term):
            return False
        read = self.flow.sources(term.value).intersection(self.outcomes)
        outcomes = {str(root(term.owner))} if term.owner else read or self.outcomes
        return all(map(self.transform_of, outcomes))

    def unit(self, reference: Reference) -> Expr:
        """The observation that holds an element, or as much of its index as is known."""
        kept = self.scope.rank_of(reference.name) - self.unit_ranks[reference.name]
        return at(reference.name, reference.indices[:kept])

    def _named_observations(self, term: Term, path: Path) -> set[Reference]:
        """The observations that a term refers to, by the strongest evidence that gives any."""
        references = self.references
        read = list(references.within(term.value, path))
        tests = [test for s in path if isinstance(s, If) for test in header(s)]
        within = term.within if term.within and not self.scope.rank(term.within) else None
        chance = term.chance
        end = chance and (chance.window.lower or chance.density.variate)
        for evidence in (
            (r for r in references.described(within, path) if r.described) if within else (),
            (reference for reference in read if reference.described),
            (r for r in references.described(end, path) if r.described) if end else (),
            _without_lags(read),
            (reference for test in tests for reference in references.within(test, path)),
        ):
            if named := {self._known_part(reference) for reference in evidence}:
                return named
        return set()

    def _known_part(self, reference: Reference) -> Reference:
        indices: list[Expr] = []
        for index in reference.indices:
            if ANY.name in names(index) or not self.scope.is_single(index):
                break
            indices.append(index)
        return Reference(reference.name, tuple(indices))

    def _find_owners(self) -> dict[int, Expr]:
        terms = [(term, path) for term, path in self.terms if not term.completes]
        named = {id(term): self._named_observations(term, path) for term, path in terms}
        for term in (term for term, _ in terms if self.is_constant(term)):
            named[id(term)] = {
                r for r in named[id(term)] if r.indices or not self.scope.rank_of(r.name)
            }
        for reference in (reference for candidates in named.values() for reference in candidates):
            spare = self.scope.rank_of(reference.name) - len(reference.indices)
            self.unit_ranks[reference.name] = max(self.unit_ranks[reference.name], spare)
        units = {key: set(map(self.unit, candidates)) for key, candidates in named.items()}
        lagging = {id(t): units.pop(id(t)) for t, _ in terms if self._reads_lags(t, named[id(t)])}
        units |= {key: set() for key in lagging}
        owners: dict[int, Expr] = {}
        for term, path in terms:
            candidates = units[id(term)] or _nearest(term, path, terms, units)
            candidates = candidates or lagging.get(id(term), set())
            if len(candidates) == 1:
                owners[id(term)] = owner = next(iter(candidates))
                if isinstance(owner, Variable) and self.scope.rank_of(owner.name):
                    self._score_conditionally(term, owner)
            elif not self.is_jacobian(term):
                self._refuse(term, "cannot tell which one observation this term belongs to")
            if not self.is_constant(term):
                self.conditioned_on.update(self._other_reads(term, path, owners.get(id(term))))
        return owners

    def _reads_lags(self, term: Term, named: set[Reference]) -> bool:
        """Whether a term with no density reads only lags, and so may belong to a neighbour."""
        lags = named and all(any(find(Binary, reference.indices)) for reference in named)
        return bool(lags) and not (self.dependence.variates(term) or log_chance(term.value))

    def _score_conditionally(self, term: Term, owner: Variable) -> None:
        """Score a joint normal or Student-t density by its conditionals, and refuse any other."""
        density, alone = term.density, len(self._describing[owner.name]) == 1
        has_conditionals = density and density.family in CONDITIONALS and density.variate == owner
        if has_conditionals and alone and not term.weight:
            self.conditional.add(owner.name)
        else:
            self._refuse(term, f"all of '{owner.name}' has one joint density")

    def _other_reads(self, term: Term, path: Path, owner: Expr | None) -> Iterator[str]:
        for value in (term.value, *filter(None, [term.weight, term.truncation]), *guards(path)):
            for reference in self.references.within(value, path):
                if self.unit(reference) != owner:
                    yield reference.name

    def _refuse(self, term: Term, why: str) -> None:
        reason = f"the likelihood has a total, but no term for each observation: {why}"
        self.joint = self.joint or Refusal(term.span, reason, _SPLIT_IT)


def _without_lags(read: list[Reference]) -> list[Reference]:
    """Drop the lags: a term in `y[n]` and `y[n - 1]` belongs to `y[n]`. `measure` checks that."""
    latest = [reference for reference in read if not any(find(Binary, reference.indices))]
    return latest if latest and len({reference.name for reference in read}) == 1 else read


def _with_shares(flat: Flat) -> Roles:
    spans = dict.fromkeys(term.span for term in find(Term, flat.body) if term.role == Role.PRIOR)
    shares = {span: k for k, span in enumerate(spans)}

    def mark(term: Term) -> Body:
        return (replace(term, share=shares[term.span] if term.role == Role.PRIOR else None),)

    flat = flat.expand(Term, mark)
    return Roles(flat, Dependence(flat), tuple(shares))


def _nearest(
    term: Term, path: Path, terms: list[Located], units: dict[int, set[Expr]]
) -> set[Expr]:
    """The observations of the nearest terms, going no further out than the loop around `term`."""
    counters = counters_of(path)
    for depth in range(len(path), -1, -1):
        near = [(t, p) for t, p in terms if list(map(id, p[:depth])) == list(map(id, path[:depth]))]
        for group in ([(t, p) for t, p in near if t.span == term.span], near):
            nearby: set[Expr] = set()
            for other, where in group:
                inner = counters_of(where) - counters
                nearby |= {ANY if names(unit) & inner else unit for unit in units[id(other)]}
            if nearby:
                return set() if ANY in nearby else nearby
        if depth and loops(path[depth - 1 : depth]):
            break
    return set()
