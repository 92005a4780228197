"""The means of truncated continuous distributions, in closed form.

y ~ lognormal(mu, s) T[a, ];    exp(mu + s^2 / 2 + lognormal_lccdf(a | mu + s^2, s)
                                                 - lognormal_lccdf(a | mu, s))
"""

from stanflow.derive.distributions import FAMILIES, Density
from stanflow.derive.syntax.build import ZERO, expr
from stanflow.derive.term import log_mass
from stanflow.language.tree import Call, Expr, Slice
from stanflow.language.walk import map_children

# The density that is proportional to x f(x), with its variate as a function of x.
_SIZE_BIASED = {
    "beta": "beta_lpdf(x | a + 1, b)",
    "chi_square": "chi_square_lpdf(x | nu + 2)",
    "exponential": "gamma_lpdf(x | 2, rate)",
    "gamma": "gamma_lpdf(x | a + 1, rate)",
    "lognormal": "lognormal_lpdf(x | mu + square(sigma), sigma)",
    "rayleigh": "gamma_lpdf(square(x * inv(sigma)) / 2 | 1.5, 1)",
    "weibull": "gamma_lpdf(pow(x * inv(sigma), a) | 1 + inv(a), 1)",
}
# The log of the integral of (t - mu) f(t) from x upward, where z is |x - mu| / sigma.
_EXCESS = {
    "double_exponential": "log(sigma * (1 + z) / 2) - z",
    "logistic": "log(sigma * (log1p_exp(-z) + z * inv_logit(-z)))",
    "normal": "normal_lpdf(x | mu, sigma) + 2 * log(sigma)",
    "student_t": "student_t_lpdf(x | nu, mu, sigma) + 2 * log(sigma)"
    " + log((nu + square(z)) / (nu - 1))",
}
# Between two ends a Student-t has a mean for any nu. This is the same integral, up to a constant.
_STUDENT_T_BETWEEN = (
    "exp(student_t_lpdf(mu | nu, mu, sigma) + 2 * log(sigma) - mass) * nu"
    " * (nu == 1 ? -log1p(square(z)) / 2 : pow(1 + square(z) / nu, (1 - nu) / 2.0) / (nu - 1))"
)


def truncated_mean(density: Density, window: Slice) -> Expr | None:
    """`window` has only ends that lie inside the support."""
    family, args = FAMILIES[density.family], density.args
    mass = log_mass(Call(family.density, (density.variate, *args)), window)
    if family.name in _SIZE_BIASED and family.mean:

        def biased(x: Expr) -> Call:
            call = family.fill(_SIZE_BIASED[family.name], args, x=x)
            assert isinstance(call, Call)
            return call

        ends = map_children(window, lambda end: biased(end).args[0])
        share = expr("exp(a - b)", a=log_mass(biased(density.variate), ends), b=mass)
        return expr("mean * share", mean=family.fill(family.mean, args), share=share)
    if family.name not in _EXCESS:
        return None

    def excess(x: Expr) -> Expr:
        z = family.fill("abs(x - mu) * inv(sigma)", args, x=x)
        if family.name == "student_t" and window.lower and window.upper:
            return family.fill(_STUDENT_T_BETWEEN, args, z=z, mass=mass)
        return expr("exp(a - b)", a=family.fill(_EXCESS[family.name], args, x=x, z=z), b=mass)

    above, beyond = (excess(end) if end else ZERO for end in (window.lower, window.upper))
    return family.fill("mu + (above - beyond)", args, above=above, beyond=beyond)
