"""The reference values: for each example, a function of its name that takes its variables."""

from types import SimpleNamespace

from stanflow.course.references import (
    bayes_rule,
    chains,
    further,
    grids,
    hierarchies,
    monte_carlo,
    predictive,
    regression,
)
from stanflow.course.tolerance import Check

_MODULES = (bayes_rule, chains, further, grids, hierarchies, monte_carlo, predictive, regression)


def check(name: str, variables: SimpleNamespace) -> list[Check]:
    (function,) = (getattr(module, name) for module in _MODULES if hasattr(module, name))
    return list(function(variables))
