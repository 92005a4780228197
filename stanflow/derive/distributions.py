"""What is known about Stan's distributions: arguments, support, how to draw, and the mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stanflow.derive.syntax.build import ZERO, expr
from stanflow.language.tree import Call, Expr
from stanflow.language.walk import rewrite

_RANKS = {"int": 0, "real": 0, "vector": 1, "matrix": 2}
_SUFFIX = re.compile(r"(\w+?)_(lu?p[dm]f|lcdf|lccdf)")


@dataclass(frozen=True)
class Family:
    """One of Stan's distributions. Its templates are Stan expressions in its arguments' names.

    `support` is written `lower:upper`. `draw` uses only generators that both engines have. It may
    also name `size` (the variate's length) and `trials` (its sum), and call a function of
    `generators.stan`.

    `most` is the number of trials or of categories; there, `size` is the last argument's length.
    `log_total` is the log of the density's integral, where that is not one.

    `ratio` is P(k) / P(k - 1) for a count. Sums over counts use it, because evaluating a mass
    function at a count that is not known beforehand slows stanli a hundredfold.
    """

    name: str
    signature: str
    support: str = ":"
    mean: str | None = None
    draw: str | None = None
    discrete: bool = False
    rank: int = 0
    has_cdf: bool = True
    most: str | None = None
    log_total: str | None = None
    ratio: str | None = None

    @property
    def arguments(self) -> tuple[tuple[str, str], ...]:
        """The type and name of each argument."""
        words = (argument.split() for argument in self.signature.split(", ") if argument)
        return tuple((" ".join(w[:-1]) or "real", w[-1]) for w in words)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The rank of the variate and of each argument, for one observation."""
        return (self.rank, *(_RANKS[kind] for kind, _ in self.arguments))

    @property
    def density(self) -> str:
        return self.name + ("_lpmf" if self.discrete else "_lpdf")

    def bind(self, args: Sequence[Expr]) -> dict[str, Expr]:
        """The arguments of a call, by the names that the templates use."""
        return dict(zip((name for _, name in self.arguments), args, strict=True))

    def fill(self, template: str, args: Sequence[Expr], **extra: Expr) -> Expr:
        return expr(template, **self.bind(args), **extra)

    def limits(self, args: Sequence[Expr]) -> tuple[Expr | None, Expr | None]:
        lower, upper = (self.fill(end, args) if end else None for end in self.support.split(":"))
        return lower, upper


def _counts(*row: str | None, has_cdf: bool = True, ratio: str | None = None) -> Family:
    family = Family(*row, discrete=True, has_cdf=has_cdf)  # type: ignore[arg-type, misc]
    return replace(family, ratio=ratio, most="n" if family.support == "0:n" else None)


def _categories(name: str, signature: str, most: str, draw: str | None = None) -> Family:
    """A categorical family. It has no mean; each category's probability is predicted instead."""
    return replace(_counts(name, signature, "1:", "not_a_number()", draw, has_cdf=False), most=most)


def _joint(
    name: str, signature: str, rank: int, draw: str | None, mean: str | None = None
) -> Family:
    return Family(name, signature, ":", mean, draw, "multinomial" in name, rank, has_cdf=False)


_EULER = "0.5772156649015329"
_T = "to_vector(mu) + {} * standard_normals_rng(size) * sqrt(nu / chi_square_rng(nu))"
_T_MEAN = "mu * (nu > 1 ? 1.0 : not_a_number())"
_WISHART = "multiply_lower_tri_self_transpose"

# fmt: off
_ALL = (
    Family("beta", "a, b", "0:1", "a * inv(a + b)"),
    Family("beta_proportion", "mu, kappa", "0:1", "mu", "beta_rng(mu * kappa, (1 - mu) * kappa)"),
    Family("cauchy", "mu, sigma"),
    Family("chi_square", "nu", "0:", "nu"),
    Family("double_exponential", "mu, sigma", ":", "mu"),
    Family("exp_mod_normal", "mu, sigma, rate", ":", "mu + inv(rate)",
           "normal_rng(mu, sigma) + exponential_rng(rate)"),
    Family("exponential", "rate", "0:", "inv(rate)"),
    Family("frechet", "a, sigma", "0:", "a > 1 ? sigma * tgamma(1 - inv(a)) : positive_infinity()",
           "sigma * inv(weibull_rng(a, 1))"),
    Family("gamma", "a, rate", "0:", "a * inv(rate)"),
    Family("gumbel", "mu, sigma", ":", f"mu + sigma * {_EULER}"),
    Family("inv_chi_square", "nu", "0:", "nu > 2 ? inv(nu - 2) : positive_infinity()",
           "inv(chi_square_rng(nu))"),
    Family("inv_gamma", "a, b", "0:", "a > 1 ? b * inv(a - 1) : positive_infinity()"),
    Family("logistic", "mu, sigma", ":", "mu"),
    Family("loglogistic", "a, b", "0:",
           "b > 1 ? a * pi() / b / sin(pi() / b) : positive_infinity()",
           "exp(logistic_rng(log(a), inv(b)))", has_cdf=False),
    Family("lognormal", "mu, sigma", "0:", "exp(mu + square(sigma) / 2)"),
    Family("normal", "mu, sigma", ":", "mu"),
    Family("pareto", "least, a", "least:", "a > 1 ? a * least * inv(a - 1) : positive_infinity()",
           "least * exp(exponential_rng(a))"),
    Family("pareto_type_2", "mu, scale, a", "mu:",
           "a > 1 ? mu + scale * inv(a - 1) : positive_infinity()",
           "mu + scale * expm1(exponential_rng(a))"),
    Family("rayleigh", "sigma", "0:", "sigma * sqrt(pi() / 2)", "weibull_rng(2, sigma * sqrt(2))"),
    Family("scaled_inv_chi_square", "nu, s", "0:",
           "nu > 2 ? nu * square(s) / (nu - 2) : positive_infinity()",
           "nu * square(s) / chi_square_rng(nu)"),
    Family("skew_double_exponential", "mu, sigma, tau", ":",
           "mu + sigma * (inv(tau) - inv(1 - tau)) / 2",
           "mu + sigma * (exponential_rng(2 * tau) - exponential_rng(2 * (1 - tau)))"),
    Family("skew_normal", "xi, omega, a", ":", "xi + omega * a / hypot(1, a) * sqrt(2 / pi())",
           "xi + omega * (a * abs(std_normal_rng()) + std_normal_rng()) / hypot(1, a)"),
    Family("std_normal", "", ":", "0"),
    Family("student_t", "nu, mu, sigma", ":", "nu > 1 ? mu : not_a_number()"),
    Family("uniform", "a, b", "a:b", "(a + b) / 2.0"),
    Family("von_mises", "mu, kappa", ":", "mu", "circular_rng(mu, kappa)"),
    Family("weibull", "a, sigma", "0:", "sigma * tgamma(1 + inv(a))"),
    _counts("bernoulli", "p", "0:1", "p"),
    _counts("bernoulli_logit", "eta", "0:1", "inv_logit(eta)", has_cdf=False),
    _counts("beta_binomial", "int n, a, b", "0:n", "n * a * inv(a + b)",
            ratio="(n - k + 1) / k * (a + k - 1) / (b + n - k)"),
    _counts("beta_neg_binomial", "r, a, b", "0:",
            "a > 1 ? r * b * inv(a - 1) : positive_infinity()",
            "poisson_rng(gamma_rng(r, 1) * gamma_rng(b, 1) / gamma_rng(a, 1))"),
    _counts("binomial", "int n, p", "0:n", "n * p", ratio="(n - k + 1) / k * p / (1 - p)"),
    _counts("binomial_logit", "int n, eta", "0:n", "n * inv_logit(eta)",
            "binomial_rng(n, inv_logit(eta))", has_cdf=False, ratio="(n - k + 1) / k * exp(eta)"),
    _categories("categorical", "vector p", "size"),
    _categories("categorical_logit", "vector eta", "size"),
    _counts("discrete_range", "int a, int b", "a:b", "(a + b) / 2.0",
            "floor(uniform_rng(a, b + 1))"),
    _counts("hypergeometric", "int n, int a, int b", "0:n", "n * a * inv(a + b)",
            "urn_rng(n, a, b)", has_cdf=False),
    _counts("neg_binomial", "a, b", "0:", "a * inv(b)", "neg_binomial_2_rng(a * inv(b), a)",
            ratio="(a + k - 1) / k / (1 + b)"),
    _counts("neg_binomial_2", "mu, phi", "0:", "mu", ratio="(phi + k - 1) / k * mu / (mu + phi)"),
    _counts("neg_binomial_2_log", "eta, phi", "0:", "exp(eta)", has_cdf=False,
            ratio="(phi + k - 1) / k * inv_logit(eta - log(phi))"),
    _categories("ordered_logistic", "eta, vector c", "size + 1", "logit_category_rng(eta, c)"),
    _categories("ordered_probit", "eta, vector c", "size + 1", "probit_category_rng(eta, c)"),
    _counts("poisson", "rate", "0:", "rate", ratio="rate / k"),
    _counts("poisson_log", "eta", "0:", "exp(eta)", has_cdf=False, ratio="exp(eta) / k"),
    _counts("yule_simon", "a", "1:", "a > 1 ? a * inv(a - 1) : positive_infinity()",
            "ceil(log(uniform_rng(0, 1)) / log1m_exp(-exponential_rng(a)))"),
    _joint("dirichlet", "vector a", 1, "dirichlet_rng(to_vector(a))", "a / sum(a)"),
    _joint("dirichlet_multinomial", "vector a", 1, "dirichlet_tally_rng(a, trials)",
           "trials * a / sum(a)"),
    _joint("multinomial", "vector p", 1, "tally_rng(p, trials)", "trials * p"),
    _joint("multinomial_logit", "vector eta", 1, "tally_rng(softmax(eta), trials)",
           "trials * softmax(eta)"),
    _joint("multi_normal", "vector mu, matrix S", 1, "multi_normal_rng(to_vector(mu), S)", "mu"),
    _joint("multi_normal_cholesky", "vector mu, matrix L", 1,
           "multi_normal_cholesky_rng(to_vector(mu), L)", "mu"),
    _joint("multi_normal_prec", "vector mu, matrix P", 1,
           "to_vector(mu) + cholesky_decompose(P)' \\ standard_normals_rng(size)", "mu"),
    _joint("multi_student_t", "nu, vector mu, matrix S", 1,
           _T.format("cholesky_decompose(S)"), _T_MEAN),
    _joint("multi_student_t_cholesky", "nu, vector mu, matrix L", 1,
           _T.format("L"), _T_MEAN),
    _joint("multi_gp", "matrix S, vector w", 2, "gp_rows_rng(cholesky_decompose(S), w)"),
    _joint("multi_gp_cholesky", "matrix L, vector w", 2, "gp_rows_rng(L, w)"),
    _joint("lkj_corr", "eta", 2, "correlation_rng(size, eta)"),
    _joint("lkj_corr_cholesky", "eta", 2, "correlation_factor_rng(size, eta)"),
    # Stan's density lacks the Jacobian from sds and correlations, the product of 2 sd^size. That
    # factor moves each log sd up by size * sigma^2.
    replace(
        _joint("lkj_cov", "vector mu, vector sigma, eta", 2,
               "quad_form_diag(correlation_rng(size, eta),"
               " exp(mu + sigma .* (size * sigma + standard_normals_rng(size))))"),
        log_total="sum(rep_vector(log(2), size) + size * mu + square(size * sigma) / 2.0)"),
    _joint("wishart", "nu, matrix S", 2,
           f"{_WISHART}(cholesky_decompose(S) * bartlett_rng(size, nu))", "nu * S"),
    _joint("wishart_cholesky", "nu, matrix L", 2, "L * bartlett_rng(size, nu)"),
    _joint("inv_wishart", "nu, matrix S", 2, "inverse_wishart_rng(nu, cholesky_decompose(S))"),
    _joint("inv_wishart_cholesky", "nu, matrix L", 2,
           "cholesky_decompose(inverse_wishart_rng(nu, L))"),
)
# fmt: on
FAMILIES = {family.name: family for family in _ALL}

# Vectorised like the families above, but with no way to draw: the Wiener density is that of one
# boundary only, so it does not integrate to one.
UNDRAWN = {"wiener"}

# A generalised linear model is a plain family on a linear predictor: its name, the arguments
# as Stan takes them, and the plain family's arguments.
GLMS = {
    "bernoulli_logit_glm": ("bernoulli_logit", "X a b", ("a + X * b",)),
    "binomial_logit_glm": ("binomial_logit", "n X a b", ("n", "a + X * b")),
    "categorical_logit_glm": ("categorical_logit", "X a b", ("a + (X * b)'",)),
    "neg_binomial_2_log_glm": ("neg_binomial_2_log", "X a b phi", ("a + X * b", "phi")),
    "normal_id_glm": ("normal", "X a b sigma", ("a + X * b", "sigma")),
    "ordered_logistic_glm": ("ordered_logistic", "X b c", ("X * b", "c")),
    "poisson_log_glm": ("poisson_log", "X a b", ("a + X * b",)),
}

# Families on a link scale have no distribution function in Stan; their plain twins do.
_UNLINKED = {
    "bernoulli_logit": ("bernoulli", "inv_logit(eta)"),
    "binomial_logit": ("binomial", "n", "inv_logit(eta)"),
    "neg_binomial_2_log": ("neg_binomial_2", "exp(eta)", "phi"),
    "poisson_log": ("poisson", "exp(eta)"),
}

# The log density of each element given the others, from the residuals r. See `generators.stan`.
CONDITIONALS = {
    "multi_normal": "normal_conditionals(r, inverse_spd(S))",
    "multi_normal_cholesky": "normal_conditionals(r, precision_of(L))",
    "multi_normal_prec": "normal_conditionals(r, P)",
    "multi_student_t": "student_conditionals(r, inverse_spd(S), nu)",
    "multi_student_t_cholesky": "student_conditionals(r, precision_of(L), nu)",
}


@dataclass(frozen=True)
class Density:
    """A call of a log density ("density") or of a log tail probability ("lcdf", "lccdf")."""

    family: str
    kind: str
    variate: Expr
    args: tuple[Expr, ...]

    @property
    def law(self) -> tuple[str, tuple[Expr, ...]]:
        """Equal for two calls on the same distribution."""
        return self.family, self.args


def density_of(value: object) -> Density | None:
    if isinstance(value, Call) and value.args and (match := _SUFFIX.fullmatch(value.name)):
        kind = match[2] if match[2].endswith("cdf") else "density"
        return Density(match[1], kind, value.args[0], value.args[1:])
    return None


def without_densities(value: Expr) -> Expr:
    """`value` with zero in place of each log density and log tail probability."""
    return rewrite(value, lambda node: ZERO if density_of(node) else None)


def with_cdf(density: Density) -> Density:
    """The same distribution, from a family that has a distribution function if there is one."""
    if density.family not in _UNLINKED:
        return density
    family, *templates = _UNLINKED[density.family]
    args = (FAMILIES[density.family].fill(template, density.args) for template in templates)
    return replace(density, family=family, args=tuple(args))


def is_discrete(family: str) -> bool:
    """Whether one of Stan's own distributions has a mass function."""
    plain = FAMILIES.get(GLMS[family][0] if family in GLMS else family)
    return plain is not None and plain.discrete
