"""The regressions, whose outcome depends on predictors."""

from typing import Any, Literal, get_args

from stanflow.errors import StanflowError
from stanflow.model import Model
from stanflow.models.arguments import ByCoefficient, Data, Values, library_model

Family = Literal["normal", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial"]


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
    return library_model("bike_regression", locals())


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
    return library_model(f"{family}_{'regression' if group is None else 'multilevel'}", arguments)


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
    return library_model("ordinal_regression", locals())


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
    return library_model("weibull_regression", locals())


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
    return library_model("autoregression", locals())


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
    return library_model("varying_slopes", locals())
