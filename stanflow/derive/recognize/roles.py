"""Which variables are outcomes, and which terms are likelihood and which are prior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stanflow.derive.build import Body
from stanflow.derive.distributions import density_of
from stanflow.derive.elements import select
from stanflow.derive.flat import Flat
from stanflow.derive.flow import (
    Path,
    calls,
    expand,
    guards,
    header,
    is_check,
    located,
    loops,
    prune,
    reads,
    root,
)
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.dependence import Dependence
from stanflow.derive.recognize.variates import (
    indices_of,
    invert,
    places,
    resolve,
)
from stanflow.derive.result import RefusedError
from stanflow.derive.scope import shape
from stanflow.derive.term import Term
from stanflow.language.tree import Binary, Call, Expr, For, If, Node, Span, Variable
from stanflow.language.walk import find, names, walk

NAME_OUTCOMES = "name the observed variables with outcomes=[...] (in the shell, --outcomes)"
_NORMAL_CDFS = {"Phi", "Phi_approx", "erf", "erfc"}


class UndecidedError(RefusedError):
    """A term joins data with parameters, but which of the `candidates` is observed is not known."""

    def __init__(self, term: Term, why: str, candidates: set[str]) -> None:
        self.candidates = sorted(candidates)
        super().__init__(
            term.span,
            f"cannot tell what is observed: {why.format(' or '.join(self.candidates))}",
            f"put the observed variable alone on the left of `~`, or {NAME_OUTCOMES}",
        )


@dataclass(frozen=True)
class Roles:
    """A program whose terms know their share of the prior, or that they are likelihood."""

    flat: Flat
    dependence: Dependence
    outcomes: tuple[str, ...]
    shares: tuple[Span, ...]


def assign_roles(flat: Flat, chosen: Sequence[str] | None) -> Roles:
    known = Dependence(flat)
    live = prune(flat.body, keep=lambda s: isinstance(s, Term) or is_check(s))
    terms = [(s, path) for s, path in located(live) if isinstance(s, Term)]
    outcomes = tuple(chosen) if chosen is not None else tuple(_outcomes(known, terms))
    for declaration in filter(None, map(flat.scope.declarations.get, outcomes)):
        if declaration.type.slots or "complex" in declaration.type.name:
            raise RefusedError(
                declaration.span,
                f"the outcome '{declaration.name}' is a tuple or complex",
                "pass its parts in as variables of their own",
            )
    judge = _Judge(known, terms, outcomes, told=chosen is not None)
    likelihood = {id(term) for term, path in terms if judge.is_likelihood(term, path)}
    observing = [n for t, p in terms if id(t) in likelihood for n in (t, *guards(p))]
    rows = known.flow.sources(*observing, stop=known.summaries)
    for term in (term for term, _ in terms if id(term) not in likelihood):
        _require_no_statistic(known, term, rows, told=chosen is not None)
    for name in set(outcomes) - known.flow.sources(*observing):
        raise RefusedError(
            flat.scope.declarations[name].span if name in flat.scope.declarations else Span(),
            f"'{name}' is named as an outcome, but no term of the likelihood describes it",
            "leave it out of outcomes, or give it a distribution in the model block",
        )
    shares = list({t.span: None for t, _ in terms if id(t) not in likelihood})

    def mark(term: Term) -> Body:
        return (term if id(term) in likelihood else replace(term, share=shares.index(term.span)),)

    return Roles(flat.map(lambda body: expand(body, Term, mark)), known, outcomes, (*shares,))


def _require_no_statistic(known: Dependence, term: Term, rows: set[str], *, told: bool) -> None:
    """Refuse a seeming prior that may describe data, as `variance(y) / s^2 ~ ...` does.

    A summary of `rows`, which the likelihood reads one by one, only scales a prior.
    """
    scope = known.scope
    for variate in filter(known.varies, known.variates(term)):
        data = known.flow.sources(variate, by_value=True) & set(scope.data)
        summarised = {name for name in data if scope.rank(Variable(name))} - known.data(variate)
        for name in sorted(summarised - rows):
            raise RefusedError(
                term.span,
                f"cannot tell what is observed: the left side mixes a summary of {name} with "
                "parameters",
                f"give '{name}' or its summary a distribution of its own, alone on the left of "
                "`~`; if this is a prior, put the parameter alone there",
            )
        for ratio in () if told else find(Binary, known.feeding(variate)):
            if ratio.op == "/" and known.varies(ratio.right) and (over := known.data(ratio.left)):
                raise UndecidedError(term, "the left side divides {} by a parameter", over)


def _outcomes(known: Dependence, terms: list[tuple[Term, Path]]) -> dict[str, None]:
    found: dict[str, None] = {}
    described = set()
    for term, path in terms:
        for variate in known.variates(term):
            if not known.varies(variate):
                if name := _outcome(known, variate, term):
                    found[name] = None
                    described.add(id(path[0]) if path else id(term))
            elif mixed := known.data(variate, containers=True):
                raise UndecidedError(term, "the left side mixes {} with parameters", mixed)
    for term, path in terms:
        tail = term.tail
        if tail and not known.varies(tail.variate) and not (path and id(path[0]) in described):
            name = root(tail.variate)
            if name and known.scope.rank(Variable(name)):
                found[name] = None
    if not found:
        for term, _ in terms:
            bare = [term.value] if not term.call else []
            for value in known.variates(term) or bare:
                indices = known.flow.sources(*bare) & set(known.scope.data) - known.sizes
                if known.varies(value) and (data := known.data(value) | indices):
                    statement = (other for other, _ in terms if other.span == term.span)
                    data |= known.data(*statement, containers=True)
                    raise UndecidedError(term, "no density describes {}", data)
    return found


def _outcome(known: Dependence, variate: Expr, term: Term) -> str | None:
    """The variable that a variate with no parameter in it stands for."""
    scope = known.scope
    one = select(scope, variate, [Variable(f"<{k}>") for k in range(scope.rank(variate))])
    meaning = resolve(scope, known.flow, one)
    candidates = known.data(variate, containers=True) or known.data(variate)
    if len(candidates) == 1 and invert(scope, meaning, min(candidates), ()):
        return min(candidates)
    computed = reads([one], by_value=True) & set(scope.transformed_data)
    if root(one) in computed or (len(computed) == 1 and not candidates & reads([one])):
        return root(one) or min(computed)
    if len(candidates) > 1:
        raise RefusedError(
            term.span,
            f"cannot tell which of {', '.join(sorted(candidates))} is observed",
            NAME_OUTCOMES,
        )
    return min(candidates, default=None)


class _Judge:
    def __init__(
        self, known: Dependence, terms: list[tuple[Term, Path]], outcomes: Sequence[str], told: bool
    ) -> None:
        self.known, self.terms, self.outcomes, self.told = known, terms, set(outcomes), told
        self.plain = {id(term): self._by_variate(term, path) for term, path in terms}

    def observes(self, *values: Node) -> bool:
        known = self.known
        return bool(known.flow.sources(*values, stop=known.summaries) & self.outcomes)

    def _by_variate(self, term: Term, path: Path) -> bool | None:
        """True for a density of an outcome, False for one of a parameter or other data."""
        known = self.known
        found = known.variates(term)
        sources = known.flow.sources(*found, by_value=True, stop=known.summaries - self.outcomes)
        if sources & self.outcomes:
            return True
        if not known.varies(*found) and not (self.told and known.data(*found, containers=True)):
            return None
        if self.observes(*(test for s in path if not loops((s,)) for test in header(s))):
            raise RefusedError(
                term.span,
                "a statement about a parameter is chosen by an outcome, so it is both prior and "
                "likelihood",
                "give the outcome a distribution of its own, with the latent variable summed out",
            )
        return False

    def _with_role(self, role: bool) -> Iterator[tuple[Term, Path]]:
        return ((term, path) for term, path in self.terms if self.plain[id(term)] is role)

    def is_likelihood(self, term: Term, path: Path) -> bool:
        role = self.plain[id(term)]
        if role is not None:
            return role
        laws = {tail.law for node in walk(term.value) if (tail := density_of(node))}
        for role in (False, True):
            others = (without_glm(other).density for other, _ in self._with_role(role))
            if any(other and other.law in laws for other in others) and not (
                role is False and self.observes(term.value, *guards(path))
            ):
                return role
        if self._reads_outcome(term, path):
            return True
        beside = [
            (other, self.plain[id(other)] or self._reads_outcome(other, where))
            for other, where in self.terms
            if other.span == term.span or (loops(path) and _last(where) is _last(path))
            if self.plain[id(other)] is not None or self._reads_outcome(other, where)
        ]
        priors = [v for other, role in beside if not role for v in self.known.variates(other)]
        parameters = self.known.parameters(term.value)
        if priors and parameters <= self.known.parameters(*priors):
            return False
        if any(role for _, role in beside):
            if self._is_only_word_on_a_latent(term, path):
                raise _unsure(term)
            return True
        if parameters:
            self._require_prior(term, path, laws)
        return False

    def _is_only_word_on_a_latent(self, term: Term, path: Path) -> bool:
        """Whether a term may be the prior of a parameter that has a value for each observation."""
        counters = [Variable(loop.variable) for loop in path if isinstance(loop, For)]
        latent = {root(place) for place in places(term.value) if {*indices_of(place)} & {*counters}}
        priors = (v for other, _ in self._with_role(False) for v in self.known.variates(other))
        return bool(latent & {*self.known.scope.parameters} - self.known.parameters(*priors))

    def _reads_outcome(self, term: Term, path: Path) -> bool:
        if self.plain[id(term)] is not None:
            return False
        if not self.known.varies(term):
            return bool(self.known.flow.sources(term, *guards(path)) & self.outcomes)
        return self.observes(term, *guards(path)) or (
            not term.call and bool(self.known.flow.sources(term.value) & self.outcomes)
        )

    def _require_prior(
        self, term: Term, path: Path, laws: set[tuple[str, tuple[Expr, ...]]]
    ) -> None:
        """Refuse a bare term that may as well be a piece of the likelihood."""
        known = self.known
        observed = [t for t, p in self.terms if self.plain[id(t)] or self._reads_outcome(t, p)]
        tests = known.data(*(s.condition for s in path if isinstance(s, If)), containers=True)
        columns = known.data(term, containers=True) | tests
        declared = (known.scope.declarations[name].type for name in known.scope.parameters)
        # A density of a literal can read its data through indices alone.
        data = known.flow.sources(term, by_value=not known.variates(term), stop=known.summaries)
        data = data & set(known.scope.data) - names(map(shape, declared)) | tests
        rows = names(shape(known.scope.declarations[name].type) for name in self.outcomes)
        sized = {
            n
            for c in find(Call, term)
            if c.name in ("size", "num_elements", "rows")
            for n in names(c)
        }
        families = {d.family for t in observed if (d := without_glm(t).density)}
        by_hand = any(known.varies(t) and not known.variates(t) and not t.call for t in observed)
        residuals = known.varies(*(v for t in observed for v in known.variates(t)))
        priors = (t.call.args for t, _ in self._with_role(False) if t.call)
        # Tails with no density beside them are survival functions, which want their hazards.
        survival = any(t.tail for t in observed) and not any(map(known.variates, observed))
        hazard = survival and not known.variates(term)
        above = known.parameters(*(arg for args in priors for arg in args))
        if (
            residuals
            or (calls([term]) & _NORMAL_CDFS and known.parameters(term) - above)
            or (data and not self.told)
            or (hazard and (tests or known.flow.sources(term) & {*known.scope.data} - known.sizes))
            or columns & known.data(*observed)
            or reads([term], by_value=True) & rows
            or sized & self.outcomes
            or (term.tail and {family for family, _ in laws} & families)
            or (by_hand and not known.variates(term) and not self._inside_others(observed))
        ):
            raise _unsure(term, ask=bool(data) and not self.told)

    def _inside_others(self, observed: list[Term]) -> bool:
        """Whether the hand-written likelihood terms all stand beside a density of an outcome."""
        return any(self.plain[id(term)] for term in observed)


def _unsure(term: Term, *, ask: bool = False) -> RefusedError:
    return RefusedError(
        term.span,
        "cannot tell whether this term is part of the prior or of the likelihood",
        "write it with `~` or `T[a, b]`, or in the statement of the density that it belongs to"
        + f"; or {NAME_OUTCOMES}" * ask,
    )


def _last(path: Path) -> object:
    return next(reversed(loops(path)), None)
