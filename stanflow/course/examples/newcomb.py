"""Newcomb's speed of light.

In 1882 Simon Newcomb timed light 66 times, and two of his results lie far below the rest. Is a
normal model good enough? The answer depends on what we ask of it.
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The posterior, from Stan and exactly
# The modern value, 33.0, is outside the interval: no model can mend a biased experiment.
model = sf.Model("newcomb.stan", "newcomb.csv", engine=ENGINE)
fit = model.fit(draws=5000, seed=SEED)
exact = sf.conjugate.normal_unknown_variance(model.data["time"])
print(fit)
print("\nexact 95% interval of mu:", np.round(exact.posterior.interval(0.95), 2))

figure, axes = panel("The measurements", "nanoseconds over 24,800", "count")
axes.hist(model.data["time"], 42, range=(-44, 40), alpha=0.6)
show(figure, "Two measurements are far too low for a normal distribution.")

# %% Three checks
# A statistic may depend on the parameters too. The last one asks whether the middle 80% of the
# data reach as far above mu as below it.
smallest = fit.check("min", seed=SEED)
variance = fit.check(lambda y: y.var(ddof=1), seed=SEED)
asymmetry = fit.check(
    lambda y, p: abs(np.sort(y)[60] - p.mu) - abs(np.sort(y)[5] - p.mu), seed=SEED
)

for check, title, caption in [
    (smallest, "Minimum", "No replicate comes near: the model fails in the tail."),
    (variance, "Variance", "The variance is fitted, so this check says nothing."),
    (asymmetry, "Asymmetry", "The middle of the data is symmetric enough."),
]:
    print(f"{title}: {check.p_upper:.1%} of replicates are as large as the data's")
    figure, axes = panel(title, "replicate minus data", "replicates", width=3, height=2.4)
    axes.hist(check.replicated - check.observed, 40, alpha=0.6)
    axes.axvline(0, color="C1")
    show(figure, caption)
