"""Rewrites prior terms as distributions of a parameter itself, so that it can be drawn.

x[t] - x[t - 1] ~ normal(0, s);         x[t] ~ normal(x[t - 1], s);
target += log_mix(p, a, b);             a with weight log(p), or b with weight log1m(p)
"""

from collections.abc import Collection
from dataclasses import replace

from stanflow.derive.distributions import FAMILIES, Density, density_of
from stanflow.derive.syntax.build import ZERO, Body, negate, number, total
from stanflow.derive.syntax.flow import expand, indices_of, root
from stanflow.derive.syntax.scope import Scope
from stanflow.derive.term import Term
from stanflow.language.tree import Binary, Call, Expr, Slice
from stanflow.language.walk import find, names

_LOCATED = {"normal", "student_t", "cauchy", "double_exponential", "logistic"}


def components(term: Term) -> list[tuple[Expr, Density]]:
    """The densities that a term mixes, with their log weights: one if it is a plain density."""
    if term.density:
        return [(ZERO, term.density)]
    match term.value:
        case Call("log_mix", (share, first, second)):
            parts = [[Call("log", (share,)), first], [Call("log1m", (share,)), second]]
        case Call("log_sum_exp", (first, second)):
            parts = [_summands(first), _summands(second)]
        case _:
            return []
    mixed = []
    for part in parts:
        densities = [density for density in map(density_of, part) if density]
        if term.negative or len(densities) != 1 or densities[0].kind != "density":
            return []
        mixed.append((total(value for value in part if not density_of(value)), densities[0]))
    return mixed if mixed[0][1].variate == mixed[1][1].variate else []


def _summands(value: Expr) -> list[Expr]:
    if isinstance(value, Binary) and value.op in ("+", "-"):
        right = _summands(value.right)
        return _summands(value.left) + (right if value.op == "+" else list(map(negate, right)))
    return [value]


def with_walks(scope: Scope, body: Body, started: Collection[str] = ()) -> Body:
    """Rewrite a density of a series' differences as a random walk, if its start has a prior.

    A parameter that already has a statement for all of its elements is left as it is. The first
    elements of those in `started` are known, and need no prior.
    """
    plain = [t.density.variate for t in find(Term, body) if t.density]

    def is_start(variate: Expr) -> bool:
        """Whether some index stops at a literal, as in `x[1]`, `x[i, 1]` or `x[1:2]`."""
        ends = (i.upper if isinstance(i, Slice) else i for i in indices_of(variate))
        return any(number(end) is not None for end in ends)

    def described(name: str | None) -> list[Expr]:
        return [variate for variate in plain if root(variate) == name]

    def solved(term: Term) -> Body:
        density = term.density
        if not density or density.family not in _LOCATED or term.truncation or term.is_likelihood:
            return (term,)
        place, *rest = _summands(density.variate)
        family, name = FAMILIES[density.family], root(place)
        is_difference = name in scope.parameters and name in names(rest)
        if not is_difference or scope.overloads(family.density):
            return (term,)
        if not (described(name) or name in started) or not all(map(is_start, described(name))):
            return (term,)
        args = [
            total([arg, *map(negate, rest)]) if role == "mu" else arg
            for (_, role), arg in zip(family.arguments, density.args, strict=True)
        ]
        return (replace(term, value=Call(family.density, (place, *args))),)

    return expand(body, Term, solved)
