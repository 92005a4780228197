"""Programs whose log evidence is known, by formula or by one-dimensional quadrature."""

import math

import numpy as np
from scipy import integrate, stats
from scipy.special import betaln, gammaln

import stanflow as sf

RNG = np.random.default_rng(7)
Y = np.array([1.2, 0.3, 2.4, 1.9, -0.4, 1.1])
POSITIVE = np.exp(Y)
COUNTS = np.array([3, 0, 4, 2, 7, 1])
X = RNG.normal(size=(80, 50))
RESPONSE = X @ RNG.normal(0, 0.5, 50) + RNG.normal(size=80)
REALS = "int N; vector[N] y;"


def program(data, parameters, model):
    return f"""data {{
      {data}
    }}
    parameters {{
      {parameters}
    }}
    model {{
      {model}
    }}"""


def model(code, data=None, **options):
    return sf.Model.from_code(code, data or {}, **{"engine": "stanli"} | options)


def normal(y, covariance):
    return stats.multivariate_normal.logpdf(y, cov=covariance)


def log_integral(function, lower, upper):
    return math.log(integrate.quad(function, lower, upper, epsabs=0)[0])


def hierarchical(tau):
    return math.exp(normal(Y, (1 + tau**2) * np.eye(6) + 4)) * stats.halfnorm.pdf(tau)


def likelihood(mean):
    return stats.norm.pdf(Y, mean).prod()


CASES = {
    "beta-binomial": (
        program(
            "int y;",
            "real<lower=0, upper=1> p;",
            """
        p ~ beta(2, 5);
        y ~ binomial(20, p);
        """,
        ),
        {"y": 9},
        stats.betabinom.logpmf(9, 20, 2, 5),
    ),
    "gamma-Poisson": (
        program(
            "int N; array[N] int y;",
            "real<lower=0> r;",
            """
        r ~ gamma(2, 1);
        y ~ poisson(r);
        """,
        ),
        {"y": COUNTS},
        gammaln(19) - 19 * math.log(7) - gammaln(COUNTS + 1).sum(),
    ),
    "normal-inverse-gamma": (
        program(
            REALS,
            "real m; real<lower=0> v;",
            """
            v ~ inv_gamma(3, 2);
            m ~ normal(0, sqrt(v));
            y ~ normal(m, sqrt(v));
            """,
        ),
        {"y": Y},
        stats.multivariate_t.logpdf(Y, np.zeros(6), 2 / 3 * (np.eye(6) + 1), df=6),
    ),
    "fifty coefficients": (
        program(
            f"{REALS} int K; matrix[N, K] X;",
            "vector[K] b;",
            """
            b ~ normal(0, 0.5);
            y ~ normal(X * b, 1);
            """,
        ),
        {"y": RESPONSE, "X": X},
        normal(RESPONSE, np.eye(80) + 0.25 * X @ X.T),
    ),
    "hierarchical": (
        program(
            REALS,
            "real m; real<lower=0> tau; vector<offset=m, multiplier=tau>[N] t;",
            """
            m ~ normal(0, 2);
            tau ~ std_normal();
            t ~ normal(m, tau);
            y ~ normal(t, 1);
            """,
        ),
        {"y": Y},
        log_integral(hierarchical, 0, 20),
    ),
    "hierarchical counts": (
        program(
            "int N; array[N] int y;",
            "real<lower=0> b; vector<lower=0>[N] r;",
            """
            b ~ gamma(4, 4);
            r ~ gamma(3, b);
            y ~ poisson(r);
            """,
        ),
        {"y": COUNTS},
        log_integral(
            lambda b: (
                stats.nbinom.pmf(COUNTS, 3, b / (1 + b)).prod() * stats.gamma.pdf(4 * b, 4) * 4
            ),
            0,
            30,
        ),
    ),
    "bounds cut the prior": (
        program(
            REALS,
            "real<lower=1, upper=3> m;",
            """
        m ~ normal(0, 2);
        y ~ normal(m, 1);
        """,
        ),
        {"y": Y},
        log_integral(lambda m: likelihood(m) * stats.truncnorm.pdf(m, 0.5, 1.5, 0, 2), 1, 3),
    ),
    "truncated prior and likelihood": (
        program(
            REALS,
            "real<lower=0> m;",
            """
        m ~ normal(1, 2) T[0, ];
        y ~ normal(m, 1) T[-1, ];
        """,
        ),
        {"y": Y},
        log_integral(
            lambda m: (
                likelihood(m) / stats.norm.sf(-1, m) ** 6 * stats.truncnorm.pdf(m, -0.5, 99, 1, 2)
            ),
            0,
            20,
        ),
    ),
    "flat on an interval": (
        program(REALS, "real<lower=-2, upper=5> m;", "y ~ normal(m, 1);"),
        {"y": Y},
        log_integral(likelihood, -2, 5) - math.log(7),
    ),
    "a bound that depends on a parameter": (
        program(
            REALS,
            "real a; real<lower=a> m;",
            """
            a ~ normal(1, 1);
            m ~ std_normal();
            y ~ normal(m, 1);
            """,
        ),
        {"y": Y},
        log_integral(lambda m: likelihood(m) * stats.norm.pdf(m) * stats.norm.cdf(m - 1), -9, 9)
        - stats.norm.logcdf(-1 / math.sqrt(2)),
    ),
    "Dirichlet-multinomial": (
        program(
            "array[6] int y;",
            "simplex[6] p;",
            """
            p ~ dirichlet(rep_vector(2, 6));
            y ~ multinomial(p);
            """,
        ),
        {"y": COUNTS},
        stats.dirichlet_multinomial.logpmf(COUNTS, np.full(6, 2), 17),
    ),
    "a transformed outcome": (
        program(
            REALS,
            "real m;",
            """
        m ~ normal(0, 2);
        log(y) ~ normal(m, 1);
        """,
        ),
        {"y": POSITIVE},
        normal(Y, np.eye(6) + 4) - Y.sum(),
    ),
    "a prior without its constant": (
        program(
            "int y;",
            "real<lower=0, upper=1> p;",
            """
            target += 2 * log(p) + log1m(p);
            y ~ binomial(20, p);
            """,
        ),
        {"y": 9},
        math.log(math.comb(20, 9)) + betaln(12, 13) - betaln(3, 2),
    ),
    "a mixture": (
        program(
            REALS,
            "real<lower=0, upper=1> w;",
            "for (v in y) target += log_mix(w, normal_lpdf(v | 0, 1), normal_lpdf(v | 2, 1));",
        ),
        {"y": Y},
        log_integral(
            lambda w: (w * stats.norm.pdf(Y) + (1 - w) * stats.norm.pdf(Y, 2)).prod(), 0, 1
        ),
    ),
    "a direction": (
        program(REALS, "unit_vector[3] u;", "y ~ normal(2 * u[1], 1);"),
        {"y": Y},
        log_integral(likelihood, -2, 2) - math.log(4),
    ),
    "effects that sum to zero": (
        program(
            REALS,
            "sum_to_zero_vector[N] a;",
            """
        a ~ std_normal();
        y ~ normal(a, 1);
        """,
        ),
        {"y": Y},
        normal(Y, 2 * np.eye(6) - 1 / 6),
    ),
}
