"""Which variables are observed: the data that reach the left side of a density.

log(y) ~ normal(b * x, s);              y is an outcome, and x is not
"""

from collections.abc import Iterator, Sequence

from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.variates import invert, parts, places
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import placeholders
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import Path, is_check, prune, reads, root
from stanflow.derive.term import Role, Term, located_terms
from stanflow.language.tree import Binary, Expr, Variable
from stanflow.language.walk import find

NAME_OUTCOMES = "name the observed variables with outcomes=[...] (in the shell, --outcomes)"


class UndecidedError(RefusedError):
    """A term joins data with parameters, but which of the `candidates` is observed is not known."""

    def __init__(self, term: Term, why: str, candidates: set[str]) -> None:
        self.candidates = sorted(candidates)
        super().__init__(
            term.span,
            f"cannot tell what is observed: {why.format(' or '.join(self.candidates))}",
            f"put the observed variable alone on the left of `~`, or {NAME_OUTCOMES}",
        )


def live_terms(flat: Flat) -> list[tuple[Term, Path]]:
    live = prune(flat.body, keep=lambda s: isinstance(s, Term) or is_check(s))
    return located_terms(live)


def find_outcomes(flat: Flat, known: Dependence, chosen: Sequence[str] | None) -> tuple[str, ...]:
    """The `chosen` outcomes or the evident ones. An interval goes by the name of its lower end."""
    terms = [(term, path) for term, path in live_terms(flat) if term.presumed != Role.PRIOR]
    found = list(_evident(known, terms) if chosen is None else chosen)
    for declaration in filter(None, map(flat.scope.declarations.get, found)):
        if declaration.type.slots or "complex" in declaration.type.name:
            why = f"the outcome '{declaration.name}' is a tuple or complex"
            raise RefusedError(declaration.span, why, "pass its parts in as variables of their own")
    for chance in (term.chance for term, _ in terms):
        if chance and chance.window.lower and chance.window.upper:
            lower, upper = root(chance.window.lower), root(chance.window.upper)
            if lower != upper and lower in found:
                found = [name for name in found if name != upper]
    return tuple(found)


def _evident(known: Dependence, terms: list[tuple[Term, Path]]) -> tuple[str, ...]:
    found: dict[str, None] = {}
    described = set()
    for term, path in terms:
        for variate in known.variates(term):
            if not known.varies(variate):
                for name in _outcomes_in(known, variate, term):
                    found[name] = None
                    described.add(id(path[0]) if path else id(term))
            elif mixed := known.data(variate, containers=True):
                raise UndecidedError(term, "the left side mixes {} with parameters", mixed)
            else:
                _require_no_ratio(known, variate, term)
    for term, path in terms:
        chance = term.chance
        if chance and not (path and id(path[0]) in described):
            end = chance.window.lower or chance.density.variate
            tables = [n for n in reads([end], by_value=True) if known.scope.rank_of(n)]
            if len(tables) == 1 and not known.varies(end):
                found[tables[0]] = None
    if not found:
        _require_no_data(known, [term for term, _ in terms])
    return tuple(name for name in found if not _restates(known, name, set(found) - {name}))


def _outcomes_in(known: Dependence, variate: Expr, term: Term) -> Iterator[str]:
    """The variables that a variate with no parameter in it stands for."""
    scope, computed = known.scope, known.flow.definitions.keys() - known.summaries
    one = select(scope, variate, placeholders(scope.rank(variate) - 1))
    if items := parts(known.meanings.of(one, computed)):
        for item in items:
            yield from _outcomes_in(known, item, term)
        return
    one = select(scope, one, [Variable("<last>")] * scope.rank(one))
    meaning = known.meanings.of(one, computed)
    candidates = known.data(variate, containers=True) or known.data(variate)
    own = {place for place in places(meaning) if root(place) in candidates}
    made = reads([one], by_value=True).intersection(scope.transformed_data) - known.summaries
    if len(own) == len(candidates) == 1 and invert(scope, meaning, own.pop(), ()):
        yield min(candidates)
    elif root(one) in scope.transformed_data or (len(made) == 1 and not candidates & reads([one])):
        yield root(one) or min(made)
    elif len(candidates) > 1:
        why = f"cannot tell which of {', '.join(sorted(candidates))} is observed"
        raise RefusedError(term.span, why, NAME_OUTCOMES)
    else:
        yield from candidates


def _restates(known: Dependence, name: str, others: set[str]) -> bool:
    """Whether a variable is computed from other outcomes alone, as `z[n] = y[n] == 0` is."""
    sources = known.flow.sources(Variable(name), stop=others) - {name}
    given = {n for n in sources if n in others or n in known.scope.data}
    tables = {n for n in given if known.scope.rank_of(n)}
    return bool(tables) and tables <= others


def _require_no_ratio(known: Dependence, variate: Expr, term: Term) -> None:
    """A given statistic over a parameter, as in `S / s^2 ~ chi_square(n)`, may be observed."""
    for ratio in find(Binary, known.feeding(variate)):
        if ratio.op == "/" and known.varies(ratio.right) and (over := known.data(ratio.left)):
            raise UndecidedError(term, "the left side divides {} by a parameter", over)


def _require_no_data(known: Dependence, terms: list[Term]) -> None:
    """With no density of data, a term that joins data and parameters may be one written by hand."""
    undecided: list[Term] = []
    candidates: set[str] = set()
    for term in terms:
        bare = [] if term.call else [term.value]
        for value in known.variates(term) or bare:
            indices = known.flow.sources(*bare).intersection(known.scope.data) - known.sizes
            if known.varies(value) and (data := known.data(value) | indices):
                statement = (other for other in terms if other.span == term.span)
                candidates |= data | known.data(*statement, containers=True)
                undecided.append(term)
    if undecided:
        raise UndecidedError(undecided[0], "no density describes {}", candidates)
