"""Finds statements about parameters that look like priors but may be part of the likelihood."""

from collections import Counter

from stanflow.derive.distributions import FAMILIES, Density
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import is_linear
from stanflow.derive.syntax.flow import root
from stanflow.derive.term import Role, Term, located_terms
from stanflow.language.tree import Declaration, Expr, If, Variable
from stanflow.language.walk import children, find


def imputed(model: Observations) -> Declaration | None:
    """A parameter that may stand for censored data.

    Its density depends on other parameters and is not renormalised over its range, so it integrates
    to the probability of that range. That is taken for a likelihood if no other density reads the
    parameter, if the data give its limit, or if observed values share its distribution.
    """
    dependence, terms = (
        model.dependence,
        [without_glm(term) for term in find(Term, model.flat.body)],
    )
    given = [t for t in terms if t.is_likelihood or (not t.density and dependence.variates(t))]
    read = dependence.parameters(*given, *(a for t in terms if t.density for a in t.density.args))
    observed = {_distribution(model, t.density) for t in terms if t.is_likelihood and t.density}
    for term in terms:
        density = term.density
        if term.is_likelihood or term.presumed == Role.PRIOR or term.truncation or not density:
            continue
        for name in sorted(dependence.parameters(density.variate) - model.empty):
            declaration = model.scope.declarations[name]
            sources = dependence.flow.sources(term, declaration.type).intersection(model.scope.data)
            if dependence.parameters(term) == {name} or not (
                model.outcomes or any(map(model.scope.rank_of, sources))
            ):
                continue
            ends = _declared_ends(declaration, density)
            bent = not all(
                is_linear(v, dependence.varying) for v in dependence.feeding(density.variate)
            )
            limits = ends + _transformed_ends(model, name)
            like_data = (
                dependence.data(density.variate) or _distribution(model, density) in observed
            )
            if (name not in read and (ends or bent)) or dependence.data(*limits):
                return declaration
            if limits and like_data and not bent:
                return declaration
    return None


def _distribution(model: Observations, density: Density) -> tuple[str, frozenset[str]]:
    """Its family, and the parameters that its arguments read."""
    return density.family, frozenset(model.dependence.parameters(*density.args))


def _declared_ends(declaration: Declaration, density: Density) -> list[Expr]:
    """A parameter's bounds, without those that its distribution has anyway."""
    ends = [declaration.type.lower, declaration.type.upper]
    if root(density.variate) == declaration.name and density.family in FAMILIES:
        support = FAMILIES[density.family].limits(density.args)
        ends = [end for end, limit in zip(ends, support, strict=True) if end != limit]
    return [end for end in ends if end]


def _transformed_ends(model: Observations, parameter: str) -> list[Expr]:
    """The bounds of the transformed parameters that are linear in this parameter and no other."""
    dependence, ends = model.dependence, []
    for name in model.scope.transformed:
        if dependence.parameters(Variable(name)) == {parameter} and all(
            is_linear(value, dependence.varying) for value in dependence.feeding(Variable(name))
        ):
            ends += [model.scope.declarations[name].type.lower]
            ends += [model.scope.declarations[name].type.upper]
    return [end for end in ends if end]


def measured(model: Observations) -> Term | None:
    """A density among the priors that may be the likelihood of a single measurement.

    Its left side is a constant, as in `7 ~ binomial(10, p)`. Or it is a second density of a
    parameter and reads data, as `a ~ normal(y, se)` and `y - a ~ normal(0, se)` do: those have the
    value of `y ~ normal(a, se)`.
    """
    dependence = model.roles.dependence
    priors = [
        (term, term.density, any(isinstance(around, If) for around in path))
        for term, path in located_terms(model.roles.flat.body)
        if term.density and not term.is_likelihood
    ]
    times = Counter(density.variate for _, density, _ in priors)
    always = Counter(density.variate for _, density, in_branch in priors if not in_branch)
    for term, density, _ in (prior for prior in priors if not prior[0].presumed):
        variate, has_unknowns = density.variate, dependence.varies(*density.args)
        if has_unknowns and not dependence.varies(variate):
            return term
        reads_a_column = times[variate] > 1 and dependence.data(*density.args, containers=True)
        reads_data = always[variate] > 1 and dependence.data(*density.args)
        if (reads_a_column or reads_data) and not has_unknowns:
            return term
        if dependence.data(variate) and any(always[part] for part in find(Expr, children(variate))):
            return term
    return None
