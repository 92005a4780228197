"""The programs without predictors: one sample, or the means of groups."""

from typing import Any

from stanflow.model import Model
from stanflow.models.arguments import Data, Values, library_model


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
    return library_model("beta_binomial", locals())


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
    return library_model("gamma_poisson", locals())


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
    return library_model("normal", locals())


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
    return library_model("hierarchical_normal", locals())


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
    return library_model("normal_means", locals())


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
    return library_model("gaussian_mixture", locals())
