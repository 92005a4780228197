"""Small programs, and data sets simulated from their priors and likelihoods by NumPy."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import stanflow as sf
from stanflow.findings import Verdict
from stanflow.predictive.posterior_check import check_posterior
from stanflow.predictive.prior.check import check_prior

REGRESSION = """data {{
  int N;
  vector[N] x;
  {y} y;
}}
parameters {{
  real a;
  real b;
  {more}
}}
model {{
  a ~ normal({a});
  b ~ normal({b});
  {prior}
  y ~ {likelihood};
}}"""
GROUPED = """data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  real<lower=0> sigma;
  vector[J] theta;
}
model {
  mu ~ normal(0, 2);
  tau ~ lognormal(0.5, 0.3);
  sigma ~ lognormal(0, 0.3);
  theta ~ normal(mu, tau);
  y ~ normal(theta[g], sigma);
}"""
CENTRED_SCHOOLS = """data {
  int J;
  vector[J] y;
  vector[J] sigma;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] theta;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}"""
BIKES = """data {
  int n;
  vector[n] Y;
  vector[n] X;
}
parameters {
  real beta0;
  real beta1;
  real<lower=0> sigma;
}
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


MODES = np.array(["bus", "car", "walk"])
RANKS = ["never", "seldom", "often", "always"]
KINDS = {
    "successes": """data {
      int N;
      vector[N] x;
      array[N] int n;
      array[N] int y;
    }
    parameters {
      real a;
      real b;
    }
    model {
      a ~ normal(0, 1);
      b ~ normal(0, 1);
      y ~ binomial_logit(n, a + b * x);
    }""",
    "fraction": """data {
      int N;
      vector[N] x;
      vector<lower=0, upper=1>[N] y;
    }
    parameters {
      real a;
      real b;
      real<lower=0> kappa;
    }
    model {
      a ~ normal(0, 0.7);
      b ~ normal(0, 0.7);
      kappa ~ lognormal(3, 0.4);
      y ~ beta_proportion(inv_logit(a + b * x), kappa);
    }""",
    "nominal": """data {
      int N;
      int K;
      vector[N] x;
      array[N] int<lower=1, upper=K> y;
    }
    parameters {
      vector[K] a;
      vector[K] b;
    }
    model {
      a ~ normal(0, 0.7);
      b ~ normal(0, 1);
      for (n in 1:N) y[n] ~ categorical_logit(a + b * x[n]);
    }""",
    "ordinal": """data {
      int N;
      int K;
      vector[N] x;
      array[N] int<lower=1, upper=K> y;
    }
    parameters {
      real b;
      ordered[K - 1] c;
    }
    model {
      b ~ normal(0, 1);
      c ~ normal(0, 1.5);
      y ~ ordered_logistic(b * x, c);
    }""",
    "circular": """data {
      int N;
      vector[N] x;
      vector[N] y;
    }
    parameters {
      real<lower=0, upper=2 * pi()> mu;
      real b;
      real<lower=0> kappa;
    }
    model {
      mu ~ normal(3, 0.5);
      b ~ normal(0, 0.5);
      kappa ~ lognormal(1, 0.5);
      y ~ von_mises(mu + 2 * atan(b * x), kappa);
    }""",
}


def _choose(rng, chances):
    return (rng.uniform(size=(len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def of_kind(kind, seed, rows=150, extra=0.0):
    """The same for the other kinds. `extra` joins the linear predictor, unknown to the program."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    extra = extra(x) if callable(extra) else extra + 0 * x
    data = {"x": x}
    if kind == "successes":
        data["n"] = rng.integers(1, 30, rows)
        y = rng.binomial(data["n"], expit(rng.normal() + rng.normal() * x + extra))
    elif kind == "fraction":
        mean = expit(rng.normal(0, 0.7) + rng.normal(0, 0.7) * x + extra)
        kappa = rng.lognormal(3, 0.4)
        y = rng.beta(mean * kappa, (1 - mean) * kappa).clip(1e-12, 1 - 1e-12)
    elif kind == "nominal":
        eta = rng.normal(0, 0.7, 3) + np.outer(x, rng.normal(size=3)) + np.outer(extra, [1, 0, -1])
        y = pd.Categorical(MODES[_choose(rng, softmax(eta, axis=1))], MODES)
    elif kind == "ordinal":
        latent = rng.logistic(rng.normal() * x + extra)
        codes = np.searchsorted(np.sort(rng.normal(0, 1.5, 3)), latent)
        y = pd.Categorical.from_codes(codes, RANKS, ordered=True)
    else:
        direction = rng.normal(3, 0.5) + 2 * np.arctan(rng.normal(0, 0.5) * x) + extra
        y = rng.vonmises(direction, rng.lognormal(1, 0.5))
        y = y % (2 * np.pi) if seed % 2 else y
    return KINDS[kind], pd.DataFrame(data | {"y": y})


def model(code, data=None, **options):
    return sf.Model.from_code(code, data, engine="stanli", **options)


def fitted(code, data=None, *, seed=1, **options):
    return model(code, data, **options).fit(seed=seed, progress=False)


def warnings(findings):
    return [f for f in findings if f.verdict in (Verdict.WARNING, Verdict.FAIL)]


def misfits(fit):
    return warnings(check_posterior(fit.problem, fit.tree, seed=1).findings)


def verdict_on_fit(fit):
    return check_posterior(fit.problem, fit.tree, seed=1).findings[0]


def prior_warnings(code, data, **options):
    return warnings(check_prior(model(code, data, **options).problem, seed=1).findings)
