"""Finds the weight that multiplies a log density, even one that was first stored or summed.

target += w[n] * normal_lpdf(y[n] | mu, s);     y[n] ~ normal(mu, s), with the weight w[n]
"""

from dataclasses import replace

from stanflow.derive.distributions import density_of
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.syntax.build import UNKNOWN, expr
from stanflow.derive.syntax.flow import reads, root
from stanflow.derive.term import Term
from stanflow.language.tree import Binary, Call, Expr
from stanflow.language.walk import children, walk

_ON_LOG_SCALE = ("sum", "log_sum_exp", "log_diff_exp", "log_mix", "to_")


def weight_of(model: Observations, term: Term) -> Expr | None:
    """A likelihood term's weight, if it has one. It is `UNKNOWN` if it is not a single factor."""
    return None if term.completes else unweighted(model, term)[1]


def unweighted(model: Observations, term: Term) -> tuple[Term, Expr | None]:
    """A term without its weight, as far as that is known, and the weight."""
    holds = not reads([term.value]).isdisjoint(model.dependence.holders)
    products = []
    for node in walk(model.dependence.feeding(term.value) if holds else term.value):
        match node:
            case Binary("*" | ".*" | "/" | "./", a, b) | Call("dot_product", (a, b)):
                if _is_log_density(model, a) or _is_log_density(model, b):
                    products.append(node)
    if not products:
        return replace(term, weight=None), term.weight
    match term.value:
        case Binary(op, a, b) if products == [term.value] and not term.weight:
            value, factor = (a, b) if _is_log_density(model, a) else (b, a)
            if not (model.dependence.varies(factor) or model.scope.rank(factor)):
                return replace(term, value=value), expr("inv(x)", x=factor) if "/" in op else factor
    return term, UNKNOWN


def _is_log_density(model: Observations, value: Expr) -> bool:
    stack, visited = [value], set()
    while stack:
        node = stack.pop()
        if density := density_of(node):
            if not model.dependence.varies(density.variate) or model.is_observed(density.variate):
                return True
        elif name := root(node):
            if name in model.dependence.holders and name not in visited:
                visited.add(name)
                stack += model.flow.assigned_to(name)
        elif not isinstance(node, Call) or node.name.startswith(_ON_LOG_SCALE):
            stack += (child for child in children(node) if isinstance(child, Expr))
    return False
