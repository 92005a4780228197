"""Small programs, and data sets simulated from their priors and likelihoods by NumPy."""

import numpy as np
from scipy.special import expit

import stanflow as sf

REGRESSION = """data {{ int N; vector[N] x; {y} y; }}
parameters {{ real a; real b; {more} }}
model {{
  a ~ normal({a});
  b ~ normal({b}); {prior}
  y ~ {likelihood};
}}"""
GROUPED = """data { int N; int J; array[N] int<lower=1, upper=J> g; vector[N] y; }
parameters {
  real mu; real<lower=0> tau; real<lower=0> sigma;
  vector[J] theta;
}
model {
  mu ~ normal(0, 2);
  tau ~ lognormal(0.5, 0.3);
  sigma ~ lognormal(0, 0.3);
  theta ~ normal(mu, tau);
  y ~ normal(theta[g], sigma);
}"""
CENTRED_SCHOOLS = """data { int J; vector[J] y; vector[J] sigma; }
parameters { real mu; real<lower=0> tau; vector[J] theta; }
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}"""
BIKES = """data { int n; vector[n] Y; vector[n] X; }
parameters { real beta0; real beta1; real<lower=0> sigma; }
model {
  beta0 ~ normal(-2000, 1000);
  beta1 ~ normal(100, 40);
  sigma ~ exponential(0.0008);
  Y ~ normal(beta0 + beta1 * X, sigma);
}"""


def regression(kind, a="1, 1", b="0, 1"):
    scale = {"more": "real<lower=0> sigma;", "prior": "sigma ~ lognormal(0, 0.5);"}
    whole = {"y": "array[N] int<lower=0>", "more": "", "prior": ""}
    parts = {
        "normal": {"y": "vector[N]", "likelihood": "normal(a + b * x, sigma)", **scale},
        "count": {"likelihood": "poisson_log(a + b * x)", **whole},
        "binary": {"likelihood": "bernoulli_logit(a + b * x)", **whole},
    }
    return REGRESSION.format(a=a, b=b, **parts[kind])


def simulated(kind, seed, rows=150):
    """The program of a kind, and data that it really generated."""
    rng = np.random.default_rng(seed)
    if kind == "grouped":
        g = np.arange(rows) % 10
        theta = rng.normal(rng.normal(0, 2), rng.lognormal(0.5, 0.3), 10)
        return GROUPED, {"g": g + 1, "J": 10, "y": rng.normal(theta[g], rng.lognormal(0, 0.3))}
    x = rng.uniform(-1, 1, rows)
    eta = rng.normal(1, 1) + rng.normal() * x
    draw = {
        "normal": lambda: rng.normal(eta, rng.lognormal(0, 0.5)),
        "count": lambda: rng.poisson(np.exp(eta)),
        "binary": lambda: rng.binomial(1, expit(eta)),
    }
    return regression(kind), {"x": x, "y": draw[kind]()}


def model(code, data=None, **options):
    return sf.Model.from_code(code, data, engine="stanli", **options)


def fitted(code, data=None, *, seed=1, **options):
    return model(code, data, **options).fit(seed=seed, progress=False)
