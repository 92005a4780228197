"""The program with its priors all but removed, whose mode is near the likelihood's own.

mu ~ student_t(3, 0, 1);                target += 0.01 * student_t_lpdf(mu | 3, 0, 1);
y ~ normal(mu, sigma);                  target += normal_lpdf(y | mu, sigma);

It only proposes a place from which to search, so its reading of the terms need not be exact.
"""

from dataclasses import replace

from stanflow.derive.emit.assemble import assemble, block
from stanflow.derive.normalize.flatten import flatten
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.syntax.build import Body, expr
from stanflow.derive.syntax.flow import expand
from stanflow.derive.term import Term
from stanflow.language.tree import Increment, Program


def with_weak_priors(program: Program) -> str:
    """A density of parameters alone keeps a hundredth of its weight. Truncations are left out."""
    flat = flatten(program)
    dependence = Dependence(flat)

    def add(term: Term) -> Body:
        variates = dependence.variates(term)
        is_prior = dependence.varies(*variates) and not dependence.data(*variates)
        amount = replace(term, truncation=None).amount()
        return (Increment("target", expr("0.01 * x", x=amount) if is_prior else amount),)

    model = block(expand(flat.body, Term, add))
    return assemble(flat, "weak priors", parameters=program.parameters, model=model)
