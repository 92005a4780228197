"""The library's programs as typed functions. Each returns a `Model`.

Called without data, a function uses the program's example. A prior setting left at None takes
its default, which `model.explain()` and the report state. Further keywords go to `Model`, such as
`engine="stanli"` or `drop_missing=True`. A normal prior takes a standard deviation as its scale;
an exponential or gamma prior takes a rate.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from stanflow.errors import StanflowError
from stanflow.model import Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pandas import DataFrame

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

type Table = DataFrame | Mapping[str, Any] | str | os.PathLike[str]
type Data = Table | Sequence[Table] | None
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
    """A binomial count with a beta prior on the probability of success, `pi`.

    Parameters
    ----------
    Y, n
        The number of successes and the number of trials. Without them, the example is 9 of 10.
    pi_alpha, pi_beta
        The shapes of the prior `pi ~ beta(pi_alpha, pi_beta)`. Both default to 2.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> model = sf.models.beta_binomial(14, 20, pi_alpha=1, pi_beta=1)
    >>> fit = model.fit(seed=1)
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
    """Poisson counts with one rate, `lambda`, which has a gamma prior.

    The example is the counts 2 and 8, under a Gamma(3, 1) prior.

    Parameters
    ----------
    data
        A DataFrame, a mapping or the path of a file. If no data are given, the example is used.
    Y
        The counts: the name of a column, or the values.
    lambda_shape, lambda_rate
        The prior `lambda ~ gamma(lambda_shape, lambda_rate)`. By default the shape is 1 and the
        prior mean is the mean count, or 1 if that is larger.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> model = sf.models.gamma_poisson(Y=[6, 2, 2, 1], lambda_shape=10, lambda_rate=2)
    >>> fit = model.fit(seed=1)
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
    """A normal sample with unknown mean `mu` and standard deviation `sigma`.

    The example is Newcomb's measurements of the speed of light.

    Parameters
    ----------
    data
        A DataFrame, a mapping or the path of a file. If no data are given, the example is used.
    y
        The observations: the name of a column, or the values.
    mu_location, mu_scale
        The normal prior on `mu`. The defaults are `mean(y)` and `2.5 * sd(y)`.
    sigma_rate
        The rate of the exponential prior on `sigma`. The default is `1 / sd(y)`.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> model = sf.models.normal(y=[1.64, 1.70, 1.72, 1.74, 1.82], mu_location=1.9, mu_scale=1)
    >>> fit = model.fit(seed=1)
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
    """Bike rides against temperature, with the data and priors of Bayes Rules!, chapter 9.

    The defaults suit bike rides only. For other data, use `regression`.

    Parameters
    ----------
    data
        A DataFrame, a mapping or the path of a file. If no data are given, the example is used.
    Y, X
        The rides and the temperatures: names of columns, or the values. The default columns are
        `rides` and `temp_feel`.
    beta0_location, beta0_scale
        The normal prior on the intercept at the mean of `X`. The defaults are 5000 and 1000.
    beta1_location, beta1_scale
        The normal prior on the slope. The defaults are 100 and 40.
    sigma_rate
        The rate of the exponential prior on `sigma`. The default is `0.0008`.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> model = sf.models.bike_regression(X="temp_actual", beta1_scale=20)
    >>> fit = model.fit(seed=1)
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
    """Partially pooled group means: `y ~ normal(theta[group], sigma)`, `theta ~ normal(mu, tau)`.

    The example is coagulation times under four diets.

    Parameters
    ----------
    data
        A DataFrame, a mapping or the path of a file. If no data are given, the example is used.
    y
        The observations: the name of a column, or the values.
    group
        Each observation's group: the name of a column, or the labels. They label `theta`.
    mu_location, mu_scale
        The normal prior on `mu`. The defaults are `mean(y)` and `2.5 * sd(y)`.
    tau_rate
        The rate of the exponential prior on `tau`. The default is `1 / sd(y)`.
    sigma_rate
        The rate of the exponential prior on `sigma`. The default is `1 / sd(y)`.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> data = {"time": [62, 60, 63, 67, 68, 66], "diet": ["A", "A", "B", "B", "C", "C"]}
    >>> model = sf.models.hierarchical_normal(data, y="time", group="diet")
    >>> fit = model.fit(seed=1)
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
    """Estimates with known standard errors, of effects `theta ~ normal(mu, tau)`.

    The example is the eight schools.

    Parameters
    ----------
    data
        A DataFrame, a mapping or the path of a file. If no data are given, the example is used.
    y, sigma
        The estimates and their standard errors: names of columns, or the values.
    mu_location, mu_scale
        The normal prior on `mu`. The defaults are `mean(y)` and 2.5 times the spread of the data,
        which is the larger of `sd(y)` and `mean(sigma)`.
    tau_rate
        The rate of the exponential prior on `tau`. The default is 1 over that spread.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> model = sf.models.normal_means(y=[28, 8, -3, 7], sigma=[15, 10, 16, 11])
    >>> fit = model.fit(seed=1)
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
    """A mixture of normals with weights `weight`, ordered means `mu` and scales `sigma`.

    The example is the waiting times of Old Faithful.

    Parameters
    ----------
    data
        A DataFrame, a mapping or the path of a file. If no data are given, the example is used.
    y
        The observations: the name of a column, or the values.
    K
        The number of components. The default is 2.
    weight_concentration
        The concentration of the symmetric Dirichlet prior on `weight`. The default is 2.
    mu_location, mu_scale
        The normal prior on `mu`. The defaults are `mean(y)` and `2 * sd(y)`.
    sigma_median, sigma_log_scale
        The lognormal prior on `sigma`: its median, and the standard deviation of its logarithm.
        The defaults are `sd(y) / K` and 1.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> model = sf.models.gaussian_mixture(y="eruptions", K=2)
    >>> fit = model.fit(seed=1)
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

    The default priors depend on the family and the data. `model.explain()` states them.

    Parameters
    ----------
    formula
        Such as `"reviews ~ rating + room_type"`.
    data
        A DataFrame, a mapping or the path of a file, or a list of tables.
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
    sigma_rate
        The rate of the exponential prior on `sigma`, for the normal and Student-t families.
    nu_shape, nu_rate
        The gamma prior on the Student-t's degrees of freedom, `nu`.
    dispersion_rate
        The rate of the exponential prior on the negative binomial's `dispersion`.
    tau_rate
        The rate of the exponential prior on `tau`, if `group` is given.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> data = {"dose": [-0.86, -0.30, -0.05, 0.73], "deaths": [0, 1, 3, 5]}
    >>> model = sf.models.regression("deaths ~ dose", data, family="binomial", trials=5)
    >>> fit = model.fit(seed=1)
    """
    arguments = dict(locals())
    if family not in get_args(Family):
        raise StanflowError(f"unknown family {family!r}; choose {', '.join(get_args(Family))}.")
    del arguments["family"]
    return _model(f"{family}_{'regression' if group is None else 'multilevel'}", arguments)


def ordinal_regression(
    formula: str,
    data: Data,
    *,
    share_concentration: float | None = None,
    beta_location: ByCoefficient = None,
    beta_scale: ByCoefficient = None,
    **options: Any,
) -> Model:
    """Ordered logistic regression. A positive `beta` moves the outcome to higher categories.

    Parameters
    ----------
    formula
        Such as `"rating ~ age + treated"`. The outcome holds ranks from 1, or is an ordered
        Categorical.
    data
        A DataFrame, a mapping or the path of a file, or a list of tables.
    share_concentration
        The concentration of the symmetric Dirichlet prior on `share`, the categories'
        probabilities at the mean of the predictors. The default is 1.
    beta_location, beta_scale
        The normal priors on the coefficients: one number, one for each, or some by name.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> data = {"dose": [0, 0, 1, 1, 2, 2], "relief": [1, 2, 1, 3, 2, 3]}
    >>> model = sf.models.ordinal_regression("relief ~ dose", data)
    >>> fit = model.fit(seed=1)
    """
    return _model("ordinal_regression", locals())


def weibull_regression(
    formula: str,
    data: Data,
    *,
    event: Values = None,
    intercept_location: float | None = None,
    intercept_scale: float | None = None,
    beta_location: ByCoefficient = None,
    beta_scale: ByCoefficient = None,
    shape_median: float | None = None,
    shape_log_scale: float | None = None,
    **options: Any,
) -> Model:
    """Weibull regression for right-censored times, in which `exp(beta)` is a ratio of times.

    Parameters
    ----------
    formula
        Such as `"months ~ age + treated"`.
    data
        A DataFrame, a mapping or the path of a file, or a list of tables.
    event
        1 where the event was seen, and 0 where the time is censored: a column, the values, or a
        formula such as `"~I(status == 2)"`. The default is the column `event`.
    intercept_location, intercept_scale
        The normal prior on the log of the Weibull's scale at the mean of the predictors.
    beta_location, beta_scale
        The normal priors on the coefficients: one number, one for each, or some by name.
    shape_median, shape_log_scale
        The lognormal prior on `shape`: its median, and the standard deviation of its logarithm.
        Both default to 1.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> data = {"dose": [0, 0, 1, 1], "months": [3, 7, 9, 12], "died": [1, 1, 1, 0]}
    >>> model = sf.models.weibull_regression("months ~ dose", data, event="died")
    >>> fit = model.fit(seed=1)
    """
    return _model("weibull_regression", locals())


def autoregression(
    formula: str,
    data: Data,
    *,
    P: int | None = None,
    intercept_location: float | None = None,
    intercept_scale: float | None = None,
    beta_location: ByCoefficient = None,
    beta_scale: ByCoefficient = None,
    partial_scale: float | None = None,
    sigma_rate: float | None = None,
    **options: Any,
) -> Model:
    """A stationary series, regressed on its last `P` values by `phi` and on predictors by `beta`.

    Parameters
    ----------
    formula
        Such as `"sales ~ price"`, or `"sales ~ 1"` for no predictors. The lags are not written.
    data
        A DataFrame, a mapping or the path of a file, or a list of tables.
        Its rows are equal steps of time, in order.
    P
        The order. The default is 1.
    intercept_location, intercept_scale
        The normal prior on the next value's mean, with the predictors and the lags at their means.
    beta_location, beta_scale
        The normal priors on the coefficients: one number, one for each, or some by name.
    partial_scale
        The scale of the normal prior on each partial autocorrelation, which is centred on 0 and
        cut at -1 and 1. The default is 1.
    sigma_rate
        The rate of the exponential prior on `sigma`. The default is `1 / sd(y)`.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> data = {"level": [5.1, 5.6, 5.9, 5.4, 4.8, 4.6, 5.0, 5.5]}
    >>> model = sf.models.autoregression("level ~ 1", data, P=2)
    >>> fit = model.fit(seed=1)
    """
    return _model("autoregression", locals())


def varying_slopes(
    formula: str,
    data: Data,
    *,
    group: Values = None,
    slopes: str | None = None,
    intercept_location: float | None = None,
    intercept_scale: float | None = None,
    beta_location: ByCoefficient = None,
    beta_scale: ByCoefficient = None,
    sigma_rate: float | None = None,
    tau_rate: ByCoefficient = None,
    correlation_shape: float | None = None,
    **options: Any,
) -> Model:
    """Linear regression in which each group has its own intercept and slopes, partially pooled.

    `group_effect` holds each group's departures from the common line. That of the intercept is
    taken at the mean of the predictors, as are its `tau` and `correlation`.

    Parameters
    ----------
    formula
        Such as `"log_radon ~ floor + uranium"`.
    data
        A DataFrame, a mapping or the path of a file, or a list of tables.
    group
        Each observation's group: the name of a column, or the labels.
    slopes
        The terms of the formula whose slopes vary, such as `"floor"`. The default is all of them.
    intercept_location, intercept_scale
        The normal prior on the common intercept at the mean of the predictors.
    beta_location, beta_scale
        The normal priors on the coefficients: one number, one for each, or some by name.
    sigma_rate
        The rate of the exponential prior on `sigma`. The default is `1 / sd(y)`.
    tau_rate
        The rates of the exponential priors on `tau`: one number, one for each, or some by name.
    correlation_shape
        The shape of the LKJ prior on `correlation`. The default is 2.
    **options
        Passed to `Model`, such as `engine="stanli"`.

    Examples
    --------
    >>> import stanflow as sf
    >>> data = {"day": [0, 1, 2] * 3, "rat": [*"aaabbbccc"], "mass": [4, 6, 7, 5, 8, 12, 3, 4, 6]}
    >>> model = sf.models.varying_slopes("mass ~ day", data, group="rat")
    >>> fit = model.fit(seed=1)
    """
    return _model("varying_slopes", locals())
