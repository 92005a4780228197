"""Programs as people write them, each with its terms and its distribution from SciPy."""

from dataclasses import dataclass, field, replace

import derived
import numpy as np
from scipy import signal, stats
from scipy.special import expit, logsumexp, softmax

norm, poisson = stats.norm, stats.poisson
X = np.array([-1.0, 0.5, 2.0, 0.3])
Y = np.array([0.4, 1.7, 3.1, 0.9])
K = np.array([0, 3, 0, 7])
G = np.array([1, 2, 2, 1])
W = np.array([0.5, 1.0, 2.0, 3.0])
FLAG = np.array([0, 1, 0, 0])
M = np.array([[0.3, 1.2], [2.0, -0.4], [1.1, 0.9], [0.0, 0.5]])
a, b, s, p = 0.6, 0.8, 1.3, 0.3
MU, RATE = a + b * X, np.exp(a + b * X)
POINT = {"a": a, "b": b, "s": s, "p": p}
PRIOR = norm.logpdf(a) + norm.logpdf(b, 0, 2) - s + stats.beta.logpdf(p, 2, 3)
DATA = {"N": 4, "x": X, "y": Y, "k": K, "g": G, "w": W, "flag": FLAG, "m": M}
SIGMA = np.array([[s, 0.4], [0.4, 1]])


@dataclass
class Case:
    """`cdf(values, n)` is the distribution of the n-th element of the first outcome."""

    model: str
    log_lik: dict
    cdf: object = None
    mean: object = None
    functions: str = ""
    setup: str = ""
    parameters: str = ""
    transformed: str = ""
    point: dict = field(default_factory=dict)
    prior: float = 0.0
    data: dict = field(default_factory=dict)
    outcomes: object = None
    engine: str = "stanli"

    def problem(self):
        code = f"""
            functions {{
              {self.functions}
            }}
            data {{
              int N;
              vector[N] x;
              vector[N] y;
              array[N] int k;
              array[N] int g;
              vector[N] w;
              array[N] int flag;
              matrix[N, 2] m;
            }}
            transformed data {{
              {self.setup}
            }}
            parameters {{
              real a;
              real b;
              real<lower=0> s;
              real<lower=0, upper=1> p;
              {self.parameters}
            }}
            transformed parameters {{
              vector[N] mu = a + b * x;
              {self.transformed}
            }}
            model {{
              a ~ std_normal();
              b ~ normal(0, 2);
              s ~ exponential(1);
              p ~ beta(2, 3);
              {self.model}
            }}
        """
        return derived.problem(code, DATA | self.data, outcomes=self.outcomes, engine=self.engine)


def normal(model, **options):
    def cdf(v, n):
        return norm.cdf(v, MU[n], s)

    return Case(model, {"y": norm.logpdf(Y, MU, s)}, cdf, MU, **options)


def truncated(model, low=-np.inf, high=np.inf):
    law = stats.truncnorm((low - MU) / s, (high - MU) / s, MU, s)
    return Case(model, {"y": law.logpdf(Y)}, lambda v, n: law.cdf(v[:, None])[:, n], law.mean())


def mixture(model, **options):
    each = [np.log(p) + norm.logpdf(Y, MU, s), np.log1p(-p) + norm.logpdf(Y, 5, 0.5)]

    def cdf(v, n):
        return p * norm.cdf(v, MU[n], s) + (1 - p) * norm.cdf(v, 5, 0.5)

    return Case(model, {"y": logsumexp(each, axis=0)}, cdf, p * MU + (1 - p) * 5, **options)


def inflated(model, **options):
    terms = np.log(p * (K == 0) + (1 - p) * poisson.pmf(K, RATE))

    def cdf(v, n):
        return p + (1 - p) * poisson.cdf(v, RATE[n])

    return Case(model, {"k": terms}, cdf, (1 - p) * RATE, **options)


def hurdle(model, **options):
    positive = poisson.sf(0, RATE)
    terms = np.log(np.where(K == 0, p, (1 - p) * poisson.pmf(K, RATE) / positive))

    def cdf(v, n):
        return 1 - (1 - p) * poisson.sf(v, RATE[n]) / positive[n]

    return Case(model, {"k": terms}, cdf, (1 - p) * RATE / positive, **options)


def logged(model, jacobian=0, **options):
    def cdf(v, n):
        return norm.cdf(np.log(v), MU[n], s)

    terms = {"y": norm.logpdf(np.log(Y), MU, s) + jacobian}
    return Case(model, terms, cdf, np.exp(MU + s**2 / 2), **options)


def counts(model, **options):
    terms = {"k": poisson.logpmf(K, RATE)}
    return Case(model, terms, lambda v, n: poisson.cdf(v, RATE[n]), RATE, **options)


def tobit(model):
    terms = np.where(Y0 == 0, norm.logcdf(0, MU, s), norm.logpdf(Y0, MU, s))
    mean = MU * norm.cdf(MU / s) + s * norm.pdf(MU / s)
    return Case(model, {"y": terms}, lambda v, n: norm.cdf(v, MU[n], s), mean, data={"y": Y0})


def two_parts(model, **options):
    terms = np.log(np.where(Y0 == 0, p, (1 - p) * stats.gamma.pdf(Y0, 2, scale=1 / s)))

    def cdf(v, n):
        return p + (1 - p) * stats.gamma.cdf(v, 2, scale=1 / s)

    return Case(model, {"y": terms}, cdf, (1 - p) * 2 / s, data={"y": Y0}, **options)


Y0 = np.array([0, 1.7, 0, 0.9])
ERRORS = signal.lfilter([1], [1, b], Y - a)
AR = np.r_[0, norm.logpdf(Y[1:], a + b * Y[:-1], s)]
CHOICE = softmax(np.c_[MU, -MU], axis=1)
ZIP = """
    real zip_lpmf(int k, real eta, real zi) {
      if (k == 0) {
        return log_sum_exp(bernoulli_lpmf(1 | zi), bernoulli_lpmf(0 | zi)
            + poisson_log_lpmf(0 | eta));
      }
      return bernoulli_lpmf(0 | zi) + poisson_log_lupmf(k | eta);
    }
"""

CASES = {
    "vectorised": normal("y ~ normal(mu, s);"),
    "unnormalised increment": normal("target += normal_lupdf(y | a + x * b, s);"),
    "loop with a local": normal("""
        for (n in 1:N) {
          real c = a + b * x[n];
          y[n] ~ normal(c, s);
        }
    """),
    "ragged": normal(
        """
        int at = 1;
        for (j in 1:2) {
          int n = 2 * j - 1;
          segment(y, at, n) ~ normal(segment(mu, at, n), s);
          at += n;
        }
        """
    ),
    "multiple indexes": normal("""
        y[{4, 1}] ~ normal(mu[{4, 1}], s);
        y[2:3] ~ normal(mu[2:3], s);
    """),
    "glm": normal("y ~ normal_id_glm(to_matrix(x), a, [b]', s);"),
    "profile": normal("""
        profile("fit") {
          y ~ normal(mu, s);
        }
    """),
    "lp function": normal(
        "fit_lp(y, mu, s);",
        functions="""
            void fit_lp(vector y, vector m, real s) {
              y ~ normal(m, s);
            }
        """,
    ),
    "reduce_sum": normal(
        "target += reduce_sum(part_lupdf, to_array_1d(y), 1, mu, s);",
        functions="""
            real part_lpdf(array[] real z, int i, int j, vector m, real s) {
              return normal_lupdf(z | m[i:j], s);
            }
        """,
    ),
    "own log_lik summed": normal(
        "target += sum(log_lik);",
        transformed="""
            vector[N] log_lik;
            for (n in 1:N) {
              log_lik[n] = normal_lpdf(y[n] | mu[n], s);
            }
        """,
    ),
    "colliding names": normal(
        "for (i in 1:N) y[i] ~ normal(y_rep[i], y_log_lik);",
        transformed="""
            vector[N] y_rep = mu;
            real y_log_lik = s;
            real n = 1;
            real log_weight = 2;
        """,
    ),
    "residual, outcome named": normal("y - mu ~ normal(0, s);", outcomes=["y"]),
    "own density and generator": normal(
        "for (n in 1:N) y[n] ~ bell(mu[n], s);",
        functions="""
            real bell_lpdf(real y, real m, real s) {
              return -0.5 * square((y - m) / s) - log(s * sqrt(2 * pi()));
            }
            real bell_rng(real m, real s) {
              return m + s * std_normal_rng();
            }
        """,
    ),
    "brms": Case(
        """
        if (!flag[1]) {
          target += normal_lpdf(y | mu + u[g], t);
        }
        target += lprior;
        """,
        {"y": norm.logpdf(Y, MU + np.array([0.2, -0.1])[G - 1], 0.7)},
        parameters="""
            real<lower=0> t;
            vector[2] u;
        """,
        transformed="""
            real lprior = 0;
            lprior += normal_lpdf(u | 0, 1);
            lprior += student_t_lpdf(t | 3, 0, 2.5) - 1 * student_t_lccdf(0 | 3, 0, 2.5);
        """,
        point={"t": 0.7, "u": [0.2, -0.1]},
        prior=norm.logpdf([0.2, -0.1]).sum() + stats.t.logpdf(0.7, 3, 0, 2.5) + np.log(2),
    ),
    "jacobian increment": normal(
        """
        t ~ gamma(2, 1);
        y ~ normal(mu, s);
        """,
        parameters="real u;",
        transformed="""
            real t = exp(u);
            jacobian += u;
        """,
        point={"u": 0.4},
        engine="cmdstan",
        prior=stats.gamma.logpdf(np.exp(0.4), 2) + 0.4,
    ),
    "truncated below": truncated("y ~ normal(mu, s) T[0, ];", low=0),
    "truncated above": truncated("for (n in 1:N) y[n] ~ normal(mu[n], s) T[, 3.5];", high=3.5),
    "truncated both": truncated("y ~ normal(mu, s) T[0.3, 3.2];", 0.3, 3.2),
    "truncated by hand": truncated(
        "target += normal_lpdf(y | mu, s) - normal_lccdf(0 | mu, s);", low=0
    ),
    "truncated by hand, both": truncated(
        """
        for (n in 1:N) {
          y[n] ~ normal(mu[n], s);
          target += -log_diff_exp(normal_lcdf(4 | mu[n], s), normal_lcdf(0 | mu[n], s));
        }
        """,
        0,
        4,
    ),
    "truncated count": Case(
        "k ~ poisson(exp(mu)) T[2, 9];",
        {"k": np.log(poisson.pmf(K + 2, RATE) / (poisson.cdf(9, RATE) - poisson.cdf(1, RATE)))},
        lambda v, n: (
            np.diff(poisson.cdf([0 * v + 1, v], RATE[n]), axis=0)[0]
            / (poisson.cdf(9, RATE[n]) - poisson.cdf(1, RATE[n]))
        ),
        data={"k": K + 2},
    ),
    "censored by a flag": Case(
        """
        for (n in 1:N) {
          if (flag[n]) {
            target += weibull_lccdf(y[n] | s, exp(mu[n]));
          } else {
            y[n] ~ weibull(s, exp(mu[n]));
          }
        }
        """,
        {"y": np.where(FLAG, -((Y / RATE) ** s), stats.weibull_min.logpdf(Y, s, scale=RATE))},
        lambda v, n: stats.weibull_min.cdf(v, s, scale=RATE[n]),
    ),
    "censored at a limit": tobit(
        "for (n in 1:N) target += y[n] <= 0 ? normal_lcdf(0 | mu[n], s)"
        " : normal_lpdf(y[n] | mu[n], s);"
    ),
    "censored and counted": Case(
        """
        y ~ normal(a, s);
        target += C * normal_lccdf(4 | a, s);
        """,
        {"y": norm.logpdf(Y, a, s), "y_censored": np.full(3, norm.logsf(4, a, s))},
        setup="int C = 3;",
    ),
    "weighted": Case(
        "for (n in 1:N) target += w[n] * normal_lpdf(y[n] | mu[n], s);",
        {"y": W * norm.logpdf(Y, MU, s)},
        lambda v, n: norm.cdf(v, MU[n], s),
    ),
    "log_mix": mixture(
        "for (n in 1:N)"
        " target += log_mix(p, normal_lpdf(y[n] | mu[n], s), normal_lpdf(y[n] | 5, 0.5));"
    ),
    "log_sum_exp": mixture(
        """
        for (n in 1:N) {
          vector[2] lp = log([p, 1 - p]');
          for (j in 1:2) {
            lp[j] += normal_lpdf(y[n] | {mu[n], 5}[j], {s, 0.5}[j]);
          }
          target += log_sum_exp(lp);
        }
        """
    ),
    "mixture from another loop": mixture(
        "for (i in 1:N) target += log_sum_exp(lp[i]);",
        transformed="""
            matrix[N, 2] lp;
            for (n in 1:N) {
              lp[n, 1] = log(p) + normal_lpdf(y[n] | mu[n], s);
              lp[n, 2] = log1m(p) + normal_lpdf(y[n] | 5, 0.5);
            }
        """,
    ),
    "zero-inflated": inflated(
        """
        for (n in 1:N) {
          if (k[n] == 0) {
            target += log_sum_exp(log(p), log1m(p) + poisson_log_lpmf(k[n] | mu[n]));
          } else {
            target += log1m(p);
            k[n] ~ poisson_log(mu[n]);
          }
        }
        """
    ),
    "zero-inflated function": inflated("for (n in 1:N) k[n] ~ zip(mu[n], p);", functions=ZIP),
    "hurdle": hurdle(
        """
        for (n in 1:N) {
          if (k[n] == 0) {
            1 ~ bernoulli(p);
            continue;
          }
          0 ~ bernoulli(p);
          k[n] ~ poisson(exp(mu[n])) T[1, ];
        }
        """
    ),
    "hurdle normalised by hand": hurdle(
        """
        for (n in 1:N) {
          if (k[n] > 0) {
            target += log1m(p) + poisson_log_lpmf(k[n] | mu[n]) - log1m_exp(-exp(mu[n]));
          } else {
            target += log(p);
          }
        }
        """
    ),
    "hurdle in two statements": hurdle(
        """
        for (n in 1:N) {
          (k[n] == 0) ~ bernoulli(p);
          if (k[n] > 0) {
            k[n] ~ poisson(exp(mu[n])) T[1, ];
          }
        }
        """
    ),
    "continuous hurdle": two_parts(
        """
        for (n in 1:N) {
          if (y[n] == 0) {
            target += log(p);
          } else {
            target += log1m(p) + gamma_lpdf(y[n] | 2, s);
          }
        }
        """
    ),
    "scratch variables": normal(
        """
        real c;
        real d;
        for (n in 1:N) {
          c = a;
          d = b * x[n];
          c += d;
          d = s;
          y[n] ~ normal(c, d);
        }
        """
    ),
    "residual": normal("y - mu ~ normal(0, s);"),
    "standardised residual": (
        normal("""
            (y - mu) / s ~ std_normal();
            target += -N * log(s);
        """)
    ),
    "normal by hand": (
        normal(
            """
            target += -0.5 * N * log(2 * pi());
            for (n in 1:N) {
              target += -log(s);
            }
            for (n in 1:N) {
              real z = (y[n] - mu[n]) / s;
              target += -z^2 / 2;
            }
            """
        )
    ),
    "own density without a generator": (
        normal(
            "for (n in 1:N) y[n] ~ bell(mu[n], s);",
            functions="""
                real bell_lpdf(real y, real m, real s) {
                  return -0.5 * square((y - m) / s) - log(s * sqrt(2 * pi()));
                }
            """,
        )
    ),
    "own density of a logarithm": replace(
        logged(
            "for (n in 1:N) z[n] ~ bell(mu[n], s);",
            setup="vector[N] z = log(y);",
            functions="""
                real bell_lpdf(real y, real m, real s) {
                  return -0.5 * square((y - m) / s) - log(s * sqrt(2 * pi()));
                }
                real bell_rng(real m, real s) {
                  return m + s * std_normal_rng();
                }
            """,
        ),
        mean=None,
    ),
    "censored at a limit, by hand": Case(
        "for (n in 1:N) target += y[n] == 0.4 ? log1m_exp(-0.4 * s) : log(s) - s * y[n];",
        {"y": np.where(Y == 0.4, np.log(-np.expm1(-0.4 * s)), np.log(s) - s * Y)},
        lambda v, n: np.where(v < 0.4, 0, -np.expm1(-s * v)),
        0.4 + np.exp(-0.4 * s) / s,
    ),
    "Laplace by hand": Case(
        "for (n in 1:N) target += -log(2 * s) - abs(y[n] - mu[n]) / s;",
        {"y": stats.laplace.logpdf(Y, MU, s)},
        lambda v, n: stats.laplace.cdf(v, MU[n], s),
    ),
    "Cauchy by hand": Case(
        "for (n in 1:N) target += -log(pi() * s * (1 + square((y[n] - mu[n]) / s)));",
        {"y": stats.cauchy.logpdf(Y, MU, s)},
        lambda v, n: stats.cauchy.cdf(v, MU[n], s),
    ),
    "gamma by hand": Case(
        """
        for (n in 1:N) {
          target += (p - 1) * log(y[n]) - s * y[n];
        }
        target += N * (p * log(s) - lgamma(p));
        """,
        {"y": stats.gamma.logpdf(Y, p, scale=1 / s)},
        lambda v, n: stats.gamma.cdf(v, p, scale=1 / s),
    ),
    "geometric": Case(
        "for (n in 1:N) target += log((1 - p)^(k[n] - 1) * p);",
        {"k": stats.geom.logpmf(K + 1, p)},
        lambda v, n: stats.geom.cdf(v, p),
        1 / p,
        data={"k": K + 1},
    ),
    "binomial by hand": Case(
        "for (n in 1:N) target += lchoose(g[n], k[n]) + k[n] * log(p) + (g[n] - k[n]) * log1m(p);",
        {"k": stats.binom.logpmf(K, K + G, p)},
        lambda v, n: stats.binom.cdf(v, (K + G)[n], p),
        (K + G) * p,
        data={"g": K + G},
        outcomes=["k"],
    ),
    "rounded": Case(
        """
        for (n in 1:N) {
          target += log(Phi((k[n] + 0.5 - mu[n]) / s) - Phi((k[n] - 0.5 - mu[n]) / s));
        }
        """,
        {"k": np.log(norm.cdf(G + 0.5, MU, s) - norm.cdf(G - 0.5, MU, s))},
        lambda v, n: norm.cdf(v + 0.5, MU[n], s),
        MU,
        data={"k": G},
    ),
    "top-coded count": Case(
        """
        for (n in 1:N) {
          if (k[n] < 3) {
            k[n] ~ poisson(s);
          } else {
            target += poisson_lccdf(2 | s);
          }
        }
        """,
        {"k": np.where(K < 3, poisson.logpmf(K, s), poisson.logsf(2, s))},
        lambda v, n: np.where(v < 3, poisson.cdf(v, s), 1),
        poisson.sf([0, 1, 2], s).sum(),
        data={"k": np.minimum(K, 3)},
    ),
    "normaliser in its own loop": truncated(
        """
        y ~ normal(mu, s);
        for (i in 1:N) {
          target += -log(Phi(mu[i] / s));
        }
        """,
        low=0,
    ),
    "normaliser summed, at a limit of its own": truncated(
        """
        target += -sum(log(Phi((3.5 - mu) / s)));
        y ~ normal(mu, s);
        """,
        high=3.5,
    ),
    "half-normal constant": Case(
        """
        y ~ normal(0, s);
        target += N * log(2);
        target += -log(s);
        """,
        {"y": stats.halfnorm.logpdf(Y, scale=s)},
        lambda v, n: stats.halfnorm.cdf(v, scale=s),
        s * np.sqrt(2 / np.pi),
        prior=-np.log(s),
    ),
    "zero-truncated, normaliser counted": Case(
        """
        k ~ poisson_log(a);
        target += -size(k) * log1m_exp(-exp(a));
        """,
        {"k": poisson.logpmf(K + 1, np.exp(a)) - poisson.logsf(0, np.exp(a))},
        lambda v, n: 1 - poisson.sf(v, np.exp(a)) / poisson.sf(0, np.exp(a)),
        np.exp(a) / poisson.sf(0, np.exp(a)),
        data={"k": K + 1},
    ),
    "mixture with its weights apart": Case(
        """
        for (n in 1:N) {
          target += log_sum_exp(normal_lpdf(y[n] | a, s), normal_lpdf(y[n] | 5, s));
        }
        target += -N * log(2);
        """,
        {"y": np.log(norm.pdf(Y, a, s) / 2 + norm.pdf(Y, 5, s) / 2)},
        mean=(a + 5) / 2,
    ),
    "tobit with Phi": tobit(
        """
        for (n in 1:N) {
          if (y[n] == 0) {
            target += log(Phi(-mu[n] / s));
          } else {
            y[n] ~ normal(mu[n], s);
          }
        }
        """
    ),
    "tobit in two loops": tobit(
        """
        for (n in 1:N) {
          if (y[n] > 0) {
            y[n] ~ normal(mu[n], s);
          }
        }
        for (i in 1:N) {
          if (y[i] <= 0) {
            target += normal_lcdf(y[i] | mu[i], s);
          }
        }
        """
    ),
    "tobit by hand": (
        tobit(
            """
            for (n in 1:N) {
              if (y[n] == 0) {
                target += log1m(Phi(mu[n] / s));
              } else {
                target += -0.5 * square((y[n] - mu[n]) / s) - log(s * sqrt(2 * pi()));
              }
            }
            """
        )
    ),
    "two limits": Case(
        """
        for (n in 1:N) {
          if (y[n] <= 0) {
            target += normal_lcdf(0 | mu[n], s);
          } else if (y[n] >= 1.7) {
            target += normal_lccdf(1.7 | mu[n], s);
          } else {
            y[n] ~ normal(mu[n], s);
          }
        }
        """,
        {
            "y": np.select(
                [Y0 == 0, Y0 == 1.7],
                [norm.logcdf(0, MU, s), norm.logsf(1.7, MU, s)],
                norm.logpdf(Y0, MU, s),
            )
        },
        lambda v, n: np.where(v < 1.7, norm.cdf(v, MU[n], s), 1),
        data={"y": Y0},
    ),
    "two parts": two_parts(
        """
        z ~ bernoulli(p);
        for (n in 1:N) {
          if (y[n] > 0) {
            y[n] ~ gamma(2, s);
          }
        }
        """,
        setup="""
            array[N] int z;
            for (n in 1:N) {
              z[n] = y[n] == 0;
            }
        """,
    ),
    "two parts, indicator by a branch": two_parts(
        """
        for (n in 1:N) {
          if (z[n] == 1) {
            y[n] ~ gamma(2, s);
          }
        }
        z ~ bernoulli(1 - p);
        """,
        setup="""
            array[N] int z = rep_array(0, N);
            for (n in 1:N) {
              if (y[n] > 0) {
                z[n] = 1;
              }
            }
        """,
    ),
    "two parts as products": Case(
        """
        for (n in 1:N) {
          target += (y[n] == 0) * log(p) + (y[n] > 0) * (log1m(p) + exponential_lpdf(y[n] | s));
        }
        """,
        {"y": np.log(np.where(Y0 == 0, p, (1 - p) * stats.expon.pdf(Y0, scale=1 / s)))},
        mean=(1 - p) / s,
        data={"y": Y0},
    ),
    "censored by a flag, with delayed entry": Case(
        """
        for (n in 1:N) {
          if (flag[n]) {
            target += weibull_lccdf(y[n] | s, 2);
          } else {
            y[n] ~ weibull(s, 2);
          }
          target += -weibull_lccdf(w[n] | s, 2);
        }
        """,
        {
            "y": np.where(FLAG, -((Y / 2) ** s), stats.weibull_min.logpdf(Y, s, scale=2))
            + (W / 20) ** s
        },
        lambda v, n: -np.expm1((W[n] / 20) ** s - (v / 2) ** s),
        data={"w": W / 10},
    ),
    "censored in intervals": Case(
        "for (n in 1:N) target += log(normal_cdf(w[n] | mu[n], s) - normal_cdf(y[n] | mu[n], s));",
        {"y": np.log(norm.cdf(Y + W, MU, s) - norm.cdf(Y, MU, s))},
        lambda v, n: norm.cdf(v, MU[n], s),
        data={"w": Y + W},
    ),
    "successes and failures": Case(
        "k ~ binomial(trials, p);",
        {"k": stats.binom.logpmf(K, K + G, p)},
        mean=(K + G) * p,
        setup="""
            array[N] int trials;
            for (n in 1:N) {
              trials[n] = k[n] + g[n];
            }
        """,
    ),
    "standardised in place": Case(
        "z ~ normal(mu, s);",
        {"y": norm.logpdf((Y - Y.mean()) / Y.std(ddof=1), MU, s)},
        mean=Y.mean() + Y.std(ddof=1) * MU,
        setup="""
            real c = mean(y);
            vector[N] z = y;
            for (n in 1:N) {
              z[n] -= c;
            }
            c = sd(z);
            z /= c;
            c = 9;
        """,
    ),
    "penalty in the data's loop": normal(
        """
        u[1] ~ std_normal();
        for (n in 1:N) {
          if (n > 1) {
            target += -0.5 * square(u[n] - u[n - 1]);
          }
          y[n] ~ normal(mu[n], s);
        }
        """,
        parameters="vector[N] u;",
        point={"u": X},
        prior=norm.logpdf(X[0]) - 0.5 * np.sum(np.diff(X) ** 2),
    ),
    "a prior's Jacobian in the data's loop": normal(
        """
        for (n in 1:N) {
          log(u[n]) ~ std_normal();
          y[n] ~ normal(mu[n], s);
          target += -log(u[n]);
        }
        """,
        parameters="vector<lower=0>[N] u;",
        point={"u": W},
        prior=stats.lognorm.logpdf(W, 1).sum(),
    ),
    "autoregression with a running error": Case(
        """
        real e = y[1] - a;
        e ~ normal(0, s);
        for (n in 2:N) {
          e = y[n] - a - b * e;
          e ~ normal(0, s);
        }
        """,
        {"y": norm.logpdf(ERRORS, 0, s)},
        mean=Y - ERRORS,
    ),
    "autoregression with a vector of errors": Case(
        """
        vector[N] nu;
        vector[N] e;
        nu[1] = a;
        e[1] = y[1] - nu[1];
        for (n in 2:N) {
          nu[n] = a + b * e[n - 1];
          e[n] = y[n] - nu[n];
        }
        e ~ normal(0, s);
        """,
        {"y": norm.logpdf(ERRORS, 0, s)},
        mean=Y - ERRORS,
    ),
    "hurdle by counts and selections": hurdle(
        """
        target += Z * log(p) + C * log1m(p);
        k[kept] ~ poisson_log(mu[kept]);
        target += -sum(log1m_exp(-exp(mu[kept])));
        """,
        setup="""
            int C = 0;
            int Z = 0;
            for (n in 1:N) {
              C += k[n] > 0;
              if (k[n] == 0) {
                Z += 1;
              }
            }
            array[C] int kept;
            int i = 1;
            for (n in 1:N) {
              if (k[n] > 0) {
                kept[i] = n;
                i += 1;
              }
            }
        """,
    ),
    "zero-inflated, zeros counted": Case(
        """
        target += Z * log_mix(p, 0, -s);
        for (n in 1:N) {
          if (k[n] > 0) {
            target += log1m(p) + poisson_lpmf(k[n] | s);
          }
        }
        """,
        {"k": np.log(p * (K == 0) + (1 - p) * poisson.pmf(K, s))},
        lambda v, n: p + (1 - p) * poisson.cdf(v, s),
        (1 - p) * s,
        setup="""
            int Z = 0;
            for (n in 1:N) {
              Z += k[n] == 0;
            }
        """,
    ),
    "terms handed over by a scratch variable": inflated(
        """
        real term;
        for (n in 1:N) {
          if (k[n] == 0) {
            term = log_mix(p, 0, -exp(mu[n]));
            target += term;
          } else {
            term = log1m(p) + poisson_log_lpmf(k[n] | mu[n]);
            target += term;
          }
        }
        """
    ),
    "standardised by a function": Case(
        "z ~ normal(mu, s);",
        {"y": norm.logpdf((Y - Y.mean()) / Y.std(ddof=1), MU, s)},
        mean=Y.mean() + Y.std(ddof=1) * MU,
        functions="""
            vector scaled(vector v) {
              return (v - mean(v)) / sd(v);
            }
        """,
        setup="vector[N] z = scaled(y);",
    ),
    "autoregression by hand": Case(
        """
        for (n in 2:N) {
          target += -square((y[n] - a - b * y[n - 1]) / s) / 2 - log(s * sqrt(2 * pi()));
        }
        """,
        {"y": AR},
    ),
    "own mass function": counts(
        "for (n in 1:N) k[n] ~ tally(exp(mu[n]));",
        functions="""
            real tally_lpmf(int k, real r) {
              return k * log(r) - r - lgamma(k + 1);
            }
        """,
    ),
    "poisson glm": counts("k ~ poisson_log_glm(to_matrix(x), a, [b]');"),
    "categorical glm": Case(
        "g ~ categorical_logit_glm(to_matrix(x), [a, -a]', [[b, -b]]);",
        {"g": np.log(CHOICE[np.arange(4), G - 1])},
        lambda v, n: np.cumsum(CHOICE[n])[v.astype(int) - 1],
    ),
    "outcome as an index": Case(
        """
        for (n in 1:N) {
          vector[2] q = softmax([mu[n], -mu[n]]');
          target += log(q[g[n]]);
        }
        """,
        {"g": np.log(CHOICE[np.arange(4), G - 1])},
        lambda v, n: np.cumsum(CHOICE[n])[v.astype(int) - 1],
        outcomes=["g"],
    ),
    "two outcomes": Case(
        """
        y ~ normal(mu, s);
        flag ~ bernoulli_logit(mu);
        """,
        {"y": norm.logpdf(Y, MU, s), "flag": stats.bernoulli.logpmf(FLAG, expit(MU))},
    ),
    "matrix of outcomes": Case(
        "to_vector(m) ~ normal(append_row(mu, -mu), s);",
        {"m": norm.logpdf(M, np.c_[MU, -MU], s)},
        mean=np.c_[MU, -MU],
    ),
    "rows of a multivariate normal": Case(
        "for (n in 1:N) m[n] ~ multi_normal([mu[n], a], [[s + 1, 0.4], [0.4, 1]]);",
        {
            "m": stats.multivariate_normal.logpdf(
                M - np.c_[MU, [a] * 4], cov=SIGMA + np.diag([1, 0])
            )
        },
        mean=np.c_[MU, [a] * 4],
    ),
    "under a condition": Case(
        """
        for (n in 1:N) {
          if (g[n] == 1) {
            y[n] ~ normal(a, s);
          } else {
            y[n] ~ logistic(b, s);
          }
        }
        """,
        {"y": np.where(G == 1, norm.logpdf(Y, a, s), stats.logistic.logpdf(Y, b, s))},
        lambda v, n: norm.cdf(v, a, s) if G[n] == 1 else stats.logistic.cdf(v, b, s),
    ),
    "change point": Case(
        """
        for (n in 1:N) {
          if (x[n] < p + 0.1) {
            y[n] ~ normal(a, s);
          } else {
            y[n] ~ normal(5, s);
          }
        }
        """,
        {"y": norm.logpdf(Y, np.where(p + 0.1 > X, a, 5), s)},
        mean=np.where(p + 0.1 > X, a, 5),
    ),
    "log on the left": logged("log(y) ~ normal(mu, s);"),
    "log with its Jacobian": logged(
        """
        log(y) ~ normal(mu, s);
        target += -log(y);
        """,
        -np.log(Y),
    ),
    "Jacobian within a function": logged(
        "for (n in 1:N) y[n] ~ skewed(mu[n], s);",
        -np.log(Y),
        functions="""
            real skewed_lpdf(real y, real m, real s) {
              return normal_lpdf(log(y) | m, s) - log(y);
            }
        """,
    ),
    "truncated by row": truncated(
        "target += normal_lpdf(y | mu, s) - normal_lccdf(0.1 * w | mu, s);", low=0.1 * W
    ),
    "ragged by sizes in the data": normal(
        """
        int at = 1;
        for (j in 1:2) {
          segment(y, at, g[j + 1]) ~ normal(segment(mu, at, 2), s);
          at += 2;
        }
        """
    ),
    "log in transformed data": logged(
        "z ~ normal(mu, s);",
        setup="""
            vector[N] z;
            for (i in 1:N) {
              z[i] = log(y[i]);
            }
        """,
    ),
    "standardised": Case(
        "z ~ normal(mu, s);",
        {"y": norm.logpdf((Y - Y.mean()) / Y.std(ddof=1), MU, s)},
        lambda v, n: norm.cdf((v - Y.mean()) / Y.std(ddof=1), MU[n], s),
        Y.mean() + Y.std(ddof=1) * MU,
        setup="vector[N] z = (y - mean(y)) / sd(y);",
    ),
    "missing values": Case(
        "full ~ normal(append_row(b, mu), s);",
        {"y": norm.logpdf(Y, MU, s)},
        lambda v, n: norm.cdf(v, MU[n], s),
        parameters="vector[1] lost;",
        transformed="""
            vector[N + 1] full;
            full[{1}] = lost;
            full[2:] = y;
        """,
        point={"lost": [0.2]},
        prior=norm.logpdf(0.2, b, s),
    ),
    "measurement error": Case(
        """
        y ~ normal(b * z, s);
        x ~ normal(z, 0.5);
        z ~ normal(a, 1);
        """,
        {"y": norm.logpdf(Y, b * W, s), "x": norm.logpdf(X, W, 0.5)},
        parameters="vector[N] z;",
        point={"z": W},
        prior=norm.logpdf(W, a).sum(),
    ),
    "autoregression": Case("for (n in 2:N) y[n] ~ normal(a + b * y[n - 1], s);", {"y": AR}),
    "autoregression in slices": Case("y[2:N] ~ normal(a + b * y[1:N - 1], s);", {"y": AR}),
    "differential equation": Case(
        """
        array[N] vector[1] z = ode_rk45_tol(decay, [a]', 0, to_array_1d(w), 1e-11, 1e-11, 10000, p);
        y ~ normal(z[:, 1], s);
        """,
        {"y": norm.logpdf(Y, a * np.exp(-p * W), s)},
        mean=a * np.exp(-p * W),
        functions="""
            vector decay(real t, vector z, real rate) {
              return -rate * z;
            }
        """,
    ),
}
