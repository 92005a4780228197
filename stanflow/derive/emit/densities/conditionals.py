"""Scoring one joint normal or Student-t density by each element's conditional, given the others.

    y ~ multi_normal(mu, K);                y_log_lik = normal_conditionals(y - mu, inverse_spd(K));

These are the terms that leave-one-out cross-validation needs (Bürkner, Gabry and Vehtari 2021).
"""

from stanflow.derive.distributions import CONDITIONALS, FAMILIES, Density
from stanflow.derive.emit.assemble import mark_helpers
from stanflow.derive.syntax.build import expr
from stanflow.language.tree import Expr
from stanflow.language.walk import substitute


def conditionals(density: Density) -> Expr:
    family = FAMILIES[density.family]
    values = family.bind(density.args)
    values["r"] = expr("to_vector(y) - to_vector(mu)", y=density.variate, mu=values["mu"])
    return substitute(mark_helpers(expr(f"to_array_1d({CONDITIONALS[family.name]})")), values)
