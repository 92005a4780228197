"""Statements about parameters that may be a likelihood in disguise."""

from collections import Counter

from stanflow.derive.distributions import FAMILIES
from stanflow.derive.flow import root
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.variates import is_linear
from stanflow.derive.term import Role, Term
from stanflow.language.tree import Declaration, Expr
from stanflow.language.walk import find


def imputed(seen: Observations) -> Declaration | None:
    """A parameter that stands for censored data: no other density reads it, and it has a range.

    Its statement then integrates to the probability of that range, which is a likelihood.
    """
    known, terms = seen.known, list(find(Term, seen.flat.body))
    given = [t for t in terms if t.is_likelihood or not t.density]
    given = [t for t in given if t.is_likelihood or known.variates(t)]
    read = known.parameters(*given, *(a for t in terms if t.density for a in t.density.args))
    for term in terms:
        density = without_glm(term).density
        if term.is_likelihood or term.presumed == Role.PRIOR or term.truncation or not density:
            continue
        for name in sorted(known.parameters(density.variate) - read - seen.empty):
            declared = seen.scope.declarations[name].type
            ends: list[Expr | None] = [declared.lower, declared.upper]
            if root(density.variate) == name and density.family in FAMILIES:
                own = FAMILIES[density.family].limits(density.args)
                ends = [end for end, limit in zip(ends, own, strict=True) if end != limit]
            bent = not all(is_linear(v, known.unknown) for v in known.feeding(density.variate))
            sources = known.flow.sources(term, declared).intersection(seen.scope.data)
            observes = seen.outcomes or any(map(seen.rank, sources))
            if (any(ends) or bent) and known.parameters(term) - {name} and observes:
                return seen.scope.declarations[name]
    return None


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
