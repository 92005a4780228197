"""Which variables are observed: the data that reach the left side of a density.

log(y) ~ normal(b * x, s);              y is an outcome, and x is not
"""

from collections.abc import Iterator, Sequence

from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.variates import accesses, invert, parts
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


def find_outcomes(
    flat: Flat, dependence: Dependence, chosen: Sequence[str] | None
) -> tuple[str, ...]:
    """The `chosen` outcomes, or else those that the program's form shows.

    An interval-censored outcome is named after the variable that holds its lower end.
    """
    terms = [(term, path) for term, path in live_terms(flat) if term.presumed != Role.PRIOR]
    outcomes = list(_evident(dependence, terms) if chosen is None else chosen)
    for declaration in filter(None, map(flat.scope.declarations.get, outcomes)):
        if declaration.type.slots or "complex" in declaration.type.name:
            why = f"the outcome '{declaration.name}' is a tuple or complex"
            raise RefusedError(declaration.span, why, "pass its parts in as variables of their own")
    for chance in (term.chance for term, _ in terms):
        if chance and chance.window.lower and chance.window.upper:
            lower, upper = root(chance.window.lower), root(chance.window.upper)
            if lower != upper and lower in outcomes:
                outcomes = [name for name in outcomes if name != upper]
    return tuple(outcomes)


def _evident(dependence: Dependence, terms: list[tuple[Term, Path]]) -> tuple[str, ...]:
    outcomes: dict[str, None] = {}
    described = set()
    for term, path in terms:
        for variate in dependence.variates(term):
            if not dependence.varies(variate):
                for name in _outcomes_in(dependence, variate, term):
                    outcomes[name] = None
                    described.add(id(path[0]) if path else id(term))
            elif mixed := dependence.data(variate, containers=True):
                raise UndecidedError(term, "the left side mixes {} with parameters", mixed)
            else:
                _require_no_ratio(dependence, variate, term)
    for term, path in terms:
        chance = term.chance
        if chance and not (path and id(path[0]) in described):
            end = chance.window.lower or chance.density.variate
            tables = [n for n in reads([end], by_value=True) if dependence.scope.rank_of(n)]
            if len(tables) == 1 and not dependence.varies(end):
                outcomes[tables[0]] = None
    if not outcomes:
        _require_no_data(dependence, [term for term, _ in terms])
    return tuple(y for y in outcomes if not _restates(dependence, y, set(outcomes) - {y}))


def _outcomes_in(dependence: Dependence, variate: Expr, term: Term) -> Iterator[str]:
    """The variables that a variate with no parameter in it stands for."""
    scope, computed = dependence.scope, dependence.flow.definitions.keys() - dependence.summaries
    one = select(scope, variate, placeholders(scope.rank(variate) - 1))
    if items := parts(dependence.meanings.of(one, computed)):
        for item in items:
            yield from _outcomes_in(dependence, item, term)
        return
    one = select(scope, one, [Variable("<last>")] * scope.rank(one))
    meaning = dependence.meanings.of(one, computed)
    candidates = dependence.data(variate, containers=True) or dependence.data(variate)
    accessed = {place for place in accesses(meaning) if root(place) in candidates}
    derived = reads([one], by_value=True) & {*scope.transformed_data} - dependence.summaries
    is_one_derived = len(derived) == 1 and not candidates & reads([one])
    if len(accessed) == len(candidates) == 1 and invert(scope, meaning, accessed.pop(), ()):
        yield min(candidates)
    elif root(one) in scope.transformed_data or is_one_derived:
        yield root(one) or min(derived)
    elif len(candidates) > 1:
        why = f"cannot tell which of {', '.join(sorted(candidates))} is observed"
        raise RefusedError(term.span, why, NAME_OUTCOMES)
    else:
        yield from candidates


def _restates(dependence: Dependence, name: str, others: set[str]) -> bool:
    """Whether a variable is computed from other outcomes alone, as `z[n] = y[n] == 0` is."""
    sources = dependence.flow.sources(Variable(name), stop=others) - {name}
    given = {n for n in sources if n in others or n in dependence.scope.data}
    tables = {n for n in given if dependence.scope.rank_of(n)}
    return bool(tables) and tables <= others


def _require_no_ratio(dependence: Dependence, variate: Expr, term: Term) -> None:
    """A given statistic over a parameter, as in `S / s^2 ~ chi_square(n)`, may be observed."""
    for ratio in find(Binary, dependence.feeding(variate)):
        is_over_parameter = ratio.op == "/" and dependence.varies(ratio.right)
        if is_over_parameter and (over := dependence.data(ratio.left)):
            raise UndecidedError(term, "the left side divides {} by a parameter", over)


def _require_no_data(dependence: Dependence, terms: list[Term]) -> None:
    """Refuse a term that mixes data and parameters in a program with no density of data.

    It may be a likelihood written by hand.
    """
    undecided: list[Term] = []
    candidates: set[str] = set()
    for term in terms:
        bare = [] if term.call else [term.value]
        for value in dependence.variates(term) or bare:
            indices = dependence.data_read(*bare)
            if dependence.varies(value) and (data := dependence.data(value) | indices):
                statement = (other for other in terms if other.span == term.span)
                candidates |= data | dependence.data(*statement, containers=True)
                undecided.append(term)
    if undecided:
        raise UndecidedError(undecided[0], "no density describes {}", candidates)
