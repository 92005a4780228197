"""The library's programs as typed functions. Each returns a `Model`.

Called without data, a function uses the program's own example. A prior setting left at None takes
its default, which `model.explain()` and the report state. Further keywords go to `Model`, such as
`engine="stanli"` or `drop_missing=True`. A normal prior takes a standard deviation as its scale;
an exponential or gamma prior takes a rate.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args

from stanflow.errors import StanflowError
from stanflow.model import Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pandas import DataFrame

__all__ = [
    "beta_binomial",
    "bike_regression",
    "gamma_poisson",
    "gaussian_mixture",
    "hierarchical_normal",
    "normal",
    "normal_means",
    "regression",
]

type Data = DataFrame | Mapping[str, Any] | str | os.PathLike[str] | None
type Values = str | ArrayLike | None
"""The name of a column of `data`, or the values themselves."""
type ByCoefficient = ArrayLike | Mapping[str, float] | None

Family = Literal["normal", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial"]


def _model(name: str, arguments: Mapping[str, Any]) -> Model:
    """A library model from a wrapper's arguments, which are named as the program's data are."""
    given = {key: value for key, value in arguments.items() if value is not None}
    data, options = given.pop("data", None), given.pop("options")
    return Model(name, data, bind=given | dict(options.pop("bind", None) or {}), **options)


def beta_binomial(
    Y: int | None = None,
    n: int | None = None,
    *,
    pi_alpha: float | None = None,
    pi_beta: float | None = None,
    **options: Any,
) -> Model:
    """`Y` successes in `n` trials, with `pi ~ beta(pi_alpha, pi_beta)`; by default Beta(2, 2).

    Its own data are 9 of 10.
    """
    return _model("beta_binomial", locals())


def gamma_poisson(
    data: Data = None,
    *,
    Y: Values = None,
    lambda_shape: float | None = None,
    lambda_rate: float | None = None,
    **options: Any,
) -> Model:
    """Counts `Y` with one rate, `lambda ~ gamma(lambda_shape, lambda_rate)`.

    Its own data are the counts 2 and 8, under Gamma(3, 1).
    """
    return _model("gamma_poisson", locals())


def normal(
    data: Data = None,
    *,
    y: Values = None,
    mu_location: float | None = None,
    mu_scale: float | None = None,
    sigma_rate: float | None = None,
    **options: Any,
) -> Model:
    """A sample `y` with unknown mean `mu` and standard deviation `sigma`.

    Its own data are Newcomb's measurements of the speed of light.
    """
    return _model("normal", locals())


def bike_regression(
    data: Data = None,
    *,
    Y: Values = None,
    X: Values = None,
    beta0_location: float | None = None,
    beta0_scale: float | None = None,
    beta1_location: float | None = None,
    beta1_scale: float | None = None,
    sigma_rate: float | None = None,
    **options: Any,
) -> Model:
    """Rides `Y` against temperature `X`, with the data and priors of Bayes Rules!, chapter 9.

    The prior on `beta0` applies at the mean of `X`. The defaults suit bike rides only: for other
    data, use `regression`.
    """
    return _model("bike_regression", locals())


def hierarchical_normal(
    data: Data = None,
    *,
    y: Values = None,
    group: Values = None,
    mu_location: float | None = None,
    mu_scale: float | None = None,
    tau_rate: float | None = None,
    sigma_rate: float | None = None,
    **options: Any,
) -> Model:
    """`y ~ normal(theta[group], sigma)` with `theta ~ normal(mu, tau)`, named by group.

    Its own data are coagulation times under four diets.
    """
    return _model("hierarchical_normal", locals())


def normal_means(
    data: Data = None,
    *,
    y: Values = None,
    sigma: Values = None,
    mu_location: float | None = None,
    mu_scale: float | None = None,
    tau_rate: float | None = None,
    **options: Any,
) -> Model:
    """Estimates `y` with known standard errors `sigma`, of effects `theta ~ normal(mu, tau)`.

    Its own data are the eight schools.
    """
    return _model("normal_means", locals())


def gaussian_mixture(
    data: Data = None,
    *,
    y: Values = None,
    K: int | None = None,
    weight_concentration: float | None = None,
    mu_location: float | None = None,
    mu_scale: float | None = None,
    sigma_median: float | None = None,
    sigma_log_scale: float | None = None,
    **options: Any,
) -> Model:
    """A mixture of `K` normals (two by default) with `weight`, ordered `mu`, and `sigma`.

    Its own data are the waiting times of Old Faithful.
    """
    return _model("gaussian_mixture", locals())


def regression(
    formula: str,
    data: Data,
    *,
    family: Family = "normal",
    group: Values = None,
    offset: Values = None,
    trials: Values = None,
    intercept_location: float | None = None,
    intercept_scale: float | None = None,
    beta_location: ByCoefficient = None,
    beta_scale: ByCoefficient = None,
    sigma_rate: float | None = None,
    nu_shape: float | None = None,
    nu_rate: float | None = None,
    dispersion_rate: float | None = None,
    tau_rate: float | None = None,
    **options: Any,
) -> Model:
    """A regression with an `intercept` and coefficients `beta`, named and on the data's scale.

    Parameters
    ----------
    formula
        Such as `"reviews ~ rating + room_type"`.
    family
        The outcome's distribution. Bernoulli and binomial use the logit link, counts the log.
    group
        The column by which the intercept varies: `group_effect ~ normal(0, tau)`.
    offset
        Added to the linear predictor: a column, or an expression such as `"log(exposure)"`.
    trials
        The binomial's number of trials: a column or a number.
    intercept_location, intercept_scale
        The normal prior on the intercept at the mean of the predictors.
    beta_location, beta_scale
        The normal priors on the coefficients: one number, one for each, or some by name.
    """
    arguments = dict(locals())
    if family not in get_args(Family):
        raise StanflowError(f"unknown family {family!r}; choose {', '.join(get_args(Family))}.")
    del arguments["family"]
    return _model(f"{family}_{'regression' if group is None else 'multilevel'}", arguments)
