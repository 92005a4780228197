"""Statements about parameters that may be a likelihood in disguise."""

from collections import Counter

from stanflow.derive.distributions import FAMILIES, Density
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import is_linear
from stanflow.derive.syntax.flow import root
from stanflow.derive.term import Role, Term
from stanflow.language.tree import Declaration, Expr, Variable
from stanflow.language.walk import find


def imputed(seen: Observations) -> Declaration | None:
    """A parameter that may stand for censored data.

    Its density depends on other parameters and is not renormalised over its range, so it integrates
    to the probability of that range. That is taken for a likelihood if no other density reads the
    parameter, if the data give its limit, or if observed values share its distribution.
    """
    known, terms = seen.known, [without_glm(term) for term in find(Term, seen.flat.body)]
    given = [t for t in terms if t.is_likelihood or (not t.density and known.variates(t))]
    read = known.parameters(*given, *(a for t in terms if t.density for a in t.density.args))
    observed = {_distribution(seen, t.density) for t in terms if t.is_likelihood and t.density}
    for term in terms:
        density = term.density
        if term.is_likelihood or term.presumed == Role.PRIOR or term.truncation or not density:
            continue
        for name in sorted(known.parameters(density.variate) - seen.empty):
            declaration = seen.scope.declarations[name]
            sources = known.flow.sources(term, declaration.type).intersection(seen.scope.data)
            if known.parameters(term) == {name} or not (
                seen.outcomes or any(map(seen.scope.rank_of, sources))
            ):
                continue
            ends = _declared_ends(declaration, density)
            bent = not all(is_linear(v, known.unknown) for v in known.feeding(density.variate))
            limits = ends + _transformed_ends(seen, name)
            like_data = known.data(density.variate) or _distribution(seen, density) in observed
            if (name not in read and (ends or bent)) or known.data(*limits):
                return declaration
            if limits and like_data and not bent:
                return declaration
    return None


def _distribution(seen: Observations, density: Density) -> tuple[str, frozenset[str]]:
    """Its family, and the parameters that its arguments read."""
    return density.family, frozenset(seen.known.parameters(*density.args))


def _declared_ends(declaration: Declaration, density: Density) -> list[Expr]:
    """A parameter's bounds, without those that its distribution has anyway."""
    ends = [declaration.type.lower, declaration.type.upper]
    if root(density.variate) == declaration.name and density.family in FAMILIES:
        support = FAMILIES[density.family].limits(density.args)
        ends = [end for end, limit in zip(ends, support, strict=True) if end != limit]
    return [end for end in ends if end]


def _transformed_ends(seen: Observations, parameter: str) -> list[Expr]:
    """The bounds of the transformed parameters that are linear in this parameter and no other."""
    known, ends = seen.known, []
    for name in seen.scope.transformed:
        if known.parameters(Variable(name)) == {parameter} and all(
            is_linear(value, known.unknown) for value in known.feeding(Variable(name))
        ):
            ends += [seen.scope.declarations[name].type.lower]
            ends += [seen.scope.declarations[name].type.upper]
    return [end for end in ends if end]


def measured(seen: Observations) -> Term | None:
    """A second density of a parameter that is centred on a column, as in `a ~ normal(y, se)`.

    It has the value of `y ~ normal(a, se)`, so its form does not show it to be a prior.
    """
    known = seen.roles.dependence
    priors = [(t, t.density) for t in find(Term, seen.roles.flat.body) if not t.is_likelihood]
    times = Counter(density.variate for _, density in priors if density)
    for term, density in priors:
        if not density or times[density.variate] < 2 or term.presumed:
            continue
        if known.data(*density.args, containers=True) and not known.varies(*density.args):
            return term
    return None
