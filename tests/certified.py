"""Programs with data that NumPy draws from them, and a way to plant faults in their fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import derived
import numpy as np
from scipy import stats
from scipy.special import expit, softmax

import stanflow as sf
from stanflow.quantities.certificates.results import Result
from stanflow.quantities.draws import to_tree

POINT = {"a": 0.4, "b": 0.9, "s": 0.6, "p": 0.3}


@dataclass(frozen=True)
class Case:
    """A model with its simulator: `draw(rng, variables)` returns `y`, or a dict of all the data."""

    model: str
    draw: Callable
    data: str = "vector[N] y;"
    setup: str = ""
    functions: str = ""

    def fit(self, rows=40, *, seed=0, point=POINT):
        """A fit to simulated data, with artificial draws that are spread around `point`."""
        rng = np.random.default_rng(seed)
        x = rng.normal(size=rows)
        simulated = self.draw(rng, SimpleNamespace(x=x, mu=point["a"] + point["b"] * x, **point))
        code = f"""
        functions {{
          {self.functions}
        }}
        data {{
          int N;
          vector[N] x;
          {self.data}
        }}
        transformed data {{
          {self.setup}
        }}
        parameters {{
          real a;
          real b;
          real<lower=0> s;
          real<lower=0, upper=1> p;
        }}
        model {{
          vector[N] mu = a + b * x;
          a ~ normal(0, 5);
          b ~ normal(0, 2);
          s ~ exponential(1);
          p ~ beta(2, 3);
          {self.model}
        }}
        """
        data = simulated if isinstance(simulated, dict) else {"y": simulated}
        problem = derived.problem(code, {"N": rows, "x": x} | data)
        spread = 0.5 / np.sqrt(rows + 8)
        draws = {k: v * np.exp(spread * rng.normal(size=(1, 100))) for k, v in point.items()}
        draws["p"] = np.minimum(draws["p"], 0.99)
        return sf.Fit(problem, to_tree(problem, draws, {}, method="nuts", seed=1, info={}))


def planted(fit, *faults, **facts):
    """The fit with text replaced in its derived programs. A fault is (program, right, wrong)."""
    derivation = replace(fit.problem.derivation, **facts)
    for program, right, wrong in faults:
        code = getattr(derivation, program)
        assert right in code, code
        derivation = replace(derivation, **{program: code.replace(right, wrong)})
    return sf.Fit(fit.problem.with_derivation(derivation), fit.tree)


def withheld(fit):
    """The programs that were derived, and that a certificate then took away."""
    before, after = fit.problem.derivation.programs(), fit._certified(*Result).derivation.programs()
    return {name for name in before if before[name] != after[name]}


def _series(rng, v, spread=lambda last: 1):
    y = np.zeros(len(v.x))
    for n in range(len(y)):
        y[n] = rng.normal(v.a + v.p * y[n - 1], v.s * spread(y[n - 1]))
    return y


def _flagged(rng, v):
    times, ends = np.exp(v.mu) * rng.weibull(1 + v.s, len(v.x)), rng.exponential(4, len(v.x))
    ends[0] = np.inf
    return {"y": np.minimum(times, ends), "out": (times > ends).astype(int)}


def _trials(rng, v):
    trials = rng.integers(1, 30, len(v.x))
    return {"y": rng.binomial(trials, expit(v.mu)), "trials": trials}


def _mediated(rng, v):
    z = rng.normal(v.mu, 1)
    return {"z": z, "y": rng.poisson(np.exp(v.p * np.tanh(z)))}


def _mixed(rng, v, scale):
    return rng.normal(v.mu, np.where(rng.random(len(v.x)) < v.p, v.s * scale, v.s))


def _rows(rng, v):
    noise = rng.multivariate_normal([0, 0], [[1 + v.s, v.p], [v.p, 1]], len(v.x))
    return np.c_[v.mu, -v.mu] + noise


COUNTS = "array[N] int<lower=0> y;"
CASES = {
    "normal": Case("y ~ normal(mu, s);", lambda rng, v: rng.normal(v.mu, v.s)),
    "known scale": Case("y ~ normal(mu, 1.5);", lambda rng, v: rng.normal(v.mu, 1.5)),
    "cauchy": Case("y ~ cauchy(mu, s);", lambda rng, v: v.mu + v.s * rng.standard_cauchy(len(v.x))),
    "student": Case(
        "y ~ student_t(1 + s, mu, 1);", lambda rng, v: v.mu + rng.standard_t(1 + v.s, len(v.x))
    ),
    "lognormal": Case("y ~ lognormal(mu, 2 * s);", lambda rng, v: rng.lognormal(v.mu, 2 * v.s)),
    "gamma with a pole": Case(
        "y ~ gamma(p, exp(-mu));", lambda rng, v: rng.gamma(v.p, np.exp(v.mu))
    ),
    "beta with poles": Case(
        "y ~ beta(0.3 + p, 0.3 + s);", lambda rng, v: rng.beta(0.3 + v.p, 0.3 + v.s, len(v.x))
    ),
    "moving support": Case(
        "y ~ uniform(-s, 2 * s);", lambda rng, v: rng.uniform(-v.s / 2, v.s, len(v.x))
    ),
    "pareto": Case(
        "y ~ pareto(s / 2, 1 + p);", lambda rng, v: v.s * (1 + rng.pareto(1 + v.p, len(v.x)))
    ),
    "rounded": Case(
        "y ~ exponential(s);", lambda rng, v: rng.exponential(1 / v.s, len(v.x)).round()
    ),
    "misfit": Case("y ~ normal(mu, s);", lambda rng, v: 3 + 10 * rng.standard_t(2, len(v.x))),
    "truncated": Case(
        "y ~ normal(mu, s) T[0, ];",
        lambda rng, v: stats.truncnorm.rvs(-v.mu / v.s, np.inf, v.mu, v.s, random_state=rng),
    ),
    "declared bounds": Case(
        "y ~ normal(mu, s);", lambda rng, v: np.abs(rng.normal(v.mu, v.s)), "vector<lower=0>[N] y;"
    ),
    "angles": Case(
        "y ~ von_mises(mu, 1 / s);", lambda rng, v: rng.vonmises(v.mu, 1 / v.s, len(v.x))
    ),
    "counts": Case("y ~ poisson_log(mu);", lambda rng, v: rng.poisson(np.exp(v.mu)), COUNTS),
    "large counts": Case(
        "y ~ neg_binomial_2_log(9 + mu, 1 + s);",
        lambda rng, v: rng.poisson(rng.gamma(1 + v.s, np.exp(9 + v.mu) / (1 + v.s))),
        COUNTS,
    ),
    "rare events": Case(
        "y ~ bernoulli_logit(mu - 4);", lambda rng, v: rng.binomial(1, expit(v.mu - 4)), COUNTS
    ),
    "trials": Case(
        "y ~ binomial_logit(trials, mu);",
        _trials,
        f"""
        {COUNTS}
        array[N] int trials;
        """,
    ),
    "ranks": Case(
        "y ~ ordered_logistic(mu, [-s, s]');",
        lambda rng, v: 1 + np.digitize(rng.logistic(v.mu), [-v.s, v.s]),
        "array[N] int<lower=1, upper=3> y;",
    ),
    "zero-inflated": Case(
        """
        for (n in 1:N)
          if (y[n] == 0)
            target += log_mix(p, 0, poisson_log_lpmf(0 | mu[n]));
          else
            target += log1m(p) + poisson_log_lpmf(y[n] | mu[n]);
        """,
        lambda rng, v: rng.poisson(np.exp(v.mu)) * (rng.random(len(v.x)) > v.p),
        COUNTS,
    ),
    "hurdle": Case(
        """
        for (n in 1:N)
          if (y[n] == 0)
            target += log(p);
          else
            target += log1m(p) + lognormal_lpdf(y[n] | mu[n], 2 * s);
        """,
        lambda rng, v: rng.lognormal(v.mu, 2 * v.s) * (rng.random(len(v.x)) > v.p),
    ),
    "spike and slab": Case(
        """
        for (n in 1:N)
          target += log_mix(p, normal_lpdf(y[n] | mu[n], s / 1000), normal_lpdf(y[n] | mu[n], s));
        """,
        lambda rng, v: _mixed(rng, v, 1e-3),
    ),
    "censored at a limit": Case(
        """
        for (n in 1:N)
          if (y[n] <= 0)
            target += normal_lcdf(0 | mu[n], s);
          else
            y[n] ~ normal(mu[n], s);
        """,
        lambda rng, v: np.maximum(rng.normal(v.mu, v.s), 0),
    ),
    "censored by a flag": Case(
        """
        for (n in 1:N)
          if (out[n])
            target += weibull_lccdf(y[n] | 1 + s, exp(mu[n]));
          else
            y[n] ~ weibull(1 + s, exp(mu[n]));
        """,
        _flagged,
        """
        vector[N] y;
        array[N] int out;
        """,
    ),
    "weighted": Case(
        "for (n in 1:N) target += w[n] * normal_lpdf(y[n] | mu[n], s);",
        lambda rng, v: {"y": rng.normal(v.mu, v.s), "w": (1 + np.arange(len(v.x))) % 4 / 2},
        """
        vector[N] y;
        vector[N] w;
        """,
    ),
    "own density": Case(
        "for (n in 1:N) y[n] ~ bell(mu[n], s);",
        lambda rng, v: rng.normal(v.mu, v.s),
        functions="""
        real bell_lpdf(real y, real m, real s) {
          return -square((y - m) / s) / 2 - log(s * sqrt(2 * pi()));
        }
        real bell_rng(real m, real s) {
          return normal_rng(m, s);
        }
        """,
    ),
    "series": Case("for (n in 2:N) y[n] ~ normal(a + p * y[n - 1], s);", _series),
    "volatile series": Case(
        "for (n in 2:N) y[n] ~ normal(a + p * y[n - 1], s * (1 + inv_logit(y[n - 1])));",
        lambda rng, v: _series(rng, v, lambda last: 1 + expit(last)),
    ),
    "mediated": Case(
        """
        z ~ normal(mu, 1);
        y ~ poisson_log(p * tanh(z));
        """,
        _mediated,
        f"""
        vector[N] z;
        {COUNTS}
        """,
    ),
    "centred on its mean": Case(
        "y ~ normal(mean(y) + b * x, s);", lambda rng, v: rng.normal(v.mu, v.s)
    ),
    "prior scaled by it": Case(
        """
        y ~ normal(mu, s);
        s ~ normal(0, sd(y));
        """,
        lambda rng, v: rng.normal(v.mu, v.s),
    ),
    "logged": Case("log(y) ~ normal(mu, s);", lambda rng, v: rng.lognormal(v.mu, v.s)),
    "own Jacobian": Case(
        """
        log(y) ~ normal(mu, s);
        target += -log(y);
        """,
        lambda rng, v: rng.lognormal(v.mu, v.s),
    ),
    "root": Case("sqrt(y) ~ normal(mu, s);", lambda rng, v: rng.normal(v.mu, v.s) ** 2),
    "standardised": Case(
        "z ~ normal(mu, s);",
        lambda rng, v: 40 + 7 * rng.normal(v.mu, v.s),
        setup="vector[N] z = (y - mean(y)) / sd(y);",
    ),
    "rows": Case(
        "for (n in 1:N) y[n] ~ multi_normal([mu[n], -mu[n]]', [[1 + s, p], [p, 1]]);",
        _rows,
        "array[N] vector[2] y;",
    ),
    "two columns": Case(
        "for (n in 1:N) [y[n], z[n]]' ~ multi_normal([mu[n], -mu[n]]', [[1 + s, p], [p, 1]]);",
        lambda rng, v: dict(zip("yz", _rows(rng, v).T, strict=True)),
        """
        vector[N] y;
        vector[N] z;
        """,
    ),
    "tallies": Case(
        "for (n in 1:N) y[n] ~ multinomial_logit([mu[n], s, 0]');",
        lambda rng, v: rng.multinomial(
            rng.integers(1, 9, len(v.x)), softmax(np.c_[v.mu, v.s + 0 * v.x, 0 * v.x], axis=1)
        ),
        "array[N, 3] int y;",
    ),
}
