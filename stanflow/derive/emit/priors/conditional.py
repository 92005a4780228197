"""The prior of some parameters, given fixed values of the others.

tau ~ exponential(1);                   given `tau`, draw `theta` forward;
theta ~ normal(0, tau);                 given `theta` alone, `tau` has a posterior, so refuse
"""

from collections.abc import Collection
from dataclasses import dataclass

from stanflow.derive.emit.densities.log_densities import prior_only
from stanflow.derive.emit.priors.forward_prior import ForwardPrior
from stanflow.derive.recognize import propriety
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.result import RefusedError
from stanflow.derive.term import Term
from stanflow.language.walk import find
from stanflow.wording import listed


@dataclass(frozen=True)
class ConditionalPrior:
    """The programs that draw the free parameters, count their statements and give their density."""

    draws: str
    coverage: str
    density: str


def conditional_prior(model: Observations, prefix: str, fixed: Collection[str]) -> ConditionalPrior:
    """Refuses unless the statements about the fixed parameters say nothing of the free ones."""
    free = [name for name in model.scope.parameters if name not in fixed]
    dependence = model.roles.dependence
    declared = (model.scope.declarations[name] for name in fixed)
    links = [
        (d.span, {d.name}, dependence.parameters(*filter(None, (d.type.lower, d.type.upper))))
        for d in declared
    ]
    for term in (term for term in find(Term, model.roles.flat.body) if not term.is_likelihood):
        read = dependence.parameters(term)
        links.append((term.span, dependence.parameters(*dependence.variates(term)) or read, read))
    for span, described, read in links:
        if (given := described & {*fixed}) and (parents := [n for n in free if n in read]):
            raise RefusedError(
                span,
                f"cannot draw '{parents[0]}' from its prior: this line ties it to '{min(given)}', "
                "whose value is given",
                f"give {listed(parents, 8)} too, or leave out {min(given)}",
            )
    try:
        if free:
            propriety.require_proper(model, fixed)
        forward = ForwardPrior(model, prefix, free)
        return ConditionalPrior(forward.program(), forward.coverage(), prior_only(model, fixed))
    except RefusedError as error:
        span, reason, remedy = error.refusal.span, error.refusal.reason, error.refusal.remedy
        raise RefusedError(span, reason, f"{remedy}. Or fix it at a value") from None
