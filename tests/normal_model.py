"""A model whose posterior and leave-one-out densities have closed forms."""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.quantities.draws import to_tree


class Normal:
    """y ~ normal(mu, 1) with mu ~ normal(0, scale), and variations on its program."""

    @staticmethod
    def code(likelihood="y ~ normal(mu, 1);", *, data="vector[N] y;", prior="normal(0, 3)", **more):
        return f"""data {{
          int N;
          {data}
        }}
        transformed data {{
          {more.get("transformed", "")}
        }}
        parameters {{
          real{more.get("bounds", "")} mu;
        }}
        model {{
          mu ~ {prior};
          {likelihood}
        }}
        generated quantities {{
          {more.get("generated", "")}
        }}"""

    @staticmethod
    def posterior(y, scale=3.0):
        variance = 1 / (np.size(y) + scale**-2)
        return variance * np.sum(y), np.sqrt(variance)

    @classmethod
    def predictive(cls, kept, scale=3.0):
        mean, sd = cls.posterior(kept, scale)
        return stats.norm(mean, np.hypot(1, sd))

    @classmethod
    def exact_loo(cls, y, scale=3.0):
        return np.array([cls.predictive(np.delete(y, i), scale).logpdf(v) for i, v in enumerate(y)])

    @classmethod
    def fit(cls, data, code=None, *, values=None, scale=3.0, seed=0, **options):
        """A fit with independent exact draws; `values` are the outcome on the model's scale."""
        data = data if hasattr(data, "keys") else {"y": data}
        mean, sd = cls.posterior(data["y"] if values is None else values, scale)
        mu = np.random.default_rng(seed).normal(mean, sd, (4, 1000))
        return with_draws(code or cls.code(), data, {"mu": mu}, **options)


def with_draws(code, data, draws, **options):
    problem = sf.Model.from_code(code, data, engine="stanli", **options).problem
    return sf.Fit(problem, to_tree(problem, draws, {}, method="gibbs", seed=1, info={}))
