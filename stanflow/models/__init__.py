"""The library's programs as typed functions. Each returns a `Model`.

Called without data, a function uses the program's example. A prior setting left at None takes
its default, which `model.explain()` and the report state. Further keywords go to `Model`, such as
`engine="stanli"` or `drop_missing=True`. A normal prior takes a standard deviation as its scale;
an exponential or gamma prior takes a rate.
"""

from stanflow.models.regressions import (
    autoregression,
    bike_regression,
    ordinal_regression,
    regression,
    varying_slopes,
    weibull_regression,
)
from stanflow.models.samples import (
    beta_binomial,
    gamma_poisson,
    gaussian_mixture,
    hierarchical_normal,
    normal,
    normal_means,
)

__all__ = [
    "autoregression",
    "beta_binomial",
    "bike_regression",
    "gamma_poisson",
    "gaussian_mixture",
    "hierarchical_normal",
    "normal",
    "normal_means",
    "ordinal_regression",
    "regression",
    "varying_slopes",
    "weibull_regression",
]
