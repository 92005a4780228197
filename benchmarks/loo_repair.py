"""LOO's repair of the rows with a high Pareto k, beside refitting without each of them.

    python benchmarks/loo_repair.py

Both routes start from one fit, with its programs built. The refits use all cores.
"""

import time

import numpy as np

import stanflow as sf
from stanflow.comparison.cross_validation import psis
from stanflow.comparison.cross_validation.refit import refit_log_scores
from stanflow.comparison.cross_validation.scores import Posterior, Scores

PROGRAM = """data {{
  int N, J;
  array[N] int<lower=1, upper=J> g;
  {outcome} y;
}}
parameters {{
  real mu;
  real<lower=0> tau;
  {effects}
}}
model {{
  mu ~ normal(0, 5);
  tau ~ normal(0, 5);
  {model}
}}"""
REALS = {"outcome": "vector[N]"}
EFFECTS = {"effects": "vector[J] a;"}


def cases():
    rng, rows = np.random.default_rng(0), np.arange(100)
    y = np.r_[15, rng.normal(size=99)]
    yield "an outlier", REALS | {"effects": "", "model": "y ~ normal(mu, tau);"}, rows, y
    normal = REALS | EFFECTS | {"model": "a ~ normal(mu, tau); y ~ normal(a[g], 0.5);"}
    yield "one normal effect a row", normal, rows, rng.normal(0, 2, 100)
    counts = {"outcome": "array[N] int", "model": "a ~ normal(mu, tau); y ~ poisson_log(a[g]);"}
    y = rng.poisson(rng.lognormal(2, 1, 100))
    yield "one Poisson effect a row", counts | EFFECTS, rows, y
    groups = np.r_[np.repeat(np.arange(8), 10), 8:28]
    yield "20 groups of one", normal, groups, rng.normal(rng.normal(0, 2, 28)[groups], 0.5)


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def repair(scores):
    scores.integrate_own_effects()
    scores.match_moments()
    assert not scores.high_k.size


def main():
    for name, parts, groups, y in cases():
        data = {"g": groups + 1, "J": groups.max() + 1, "y": y}
        fit = sf.Model.from_code(PROGRAM.format(**parts), data).fit(progress=False)
        posterior = Posterior.of(fit.problem, fit.tree)
        blocks = posterior.observed.log_lik(posterior.draws)
        estimates = psis.LeftOut.join(psis.leave_out(b, posterior.r_eff)[0] for b in blocks)
        scores = Scores(posterior, estimates)
        rows = list(np.sort(scores.high_k)[:, None])
        ours = seconds(repair, scores)
        refit_log_scores(posterior.observed, fit.tree, rows[:1], None, {})
        refits = seconds(refit_log_scores, posterior.observed, fit.tree, rows, None, {})
        print(f"{name:26}{len(rows):4} rows  repair {ours:5.2f} s  refits {refits:6.2f} s")


if __name__ == "__main__":
    main()
