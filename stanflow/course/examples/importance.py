"""Importance sampling.

Instead of throwing proposals away, weigh each by target / proposal. When does that give the
posterior Beta(11, 3), and how can we tell when it does not?
"""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735


def log_target(pi: float) -> float:
    return float(10 * np.log(pi) + 2 * np.log(1 - pi))


# %% A proposal that covers the target
# Draw from the prior, Beta(2, 2). Each weight is then the likelihood.
good = sf.samplers.importance(log_target, stats.beta(2, 2), proposals=20_000, seed=SEED)
print(f"mean {good.mean():.3f}, effective size {good.effective_size:.0f}")

# %% A proposal that misses it
# A few draws take all the weight. A Pareto k above 0.7 says so.
poor = sf.samplers.importance(log_target, stats.beta(2, 30), proposals=20_000, seed=SEED)
print(f"mean {poor.mean():.3f}, effective size {poor.effective_size:.0f}")

# %% Before and after weighting
pi = np.linspace(0, 1, 200)
for title, sample, caption in [
    ("Proposal Beta(2, 2)", good, "The weights turn the proposal into the target."),
    ("Proposal Beta(2, 30)", poor, "No weight can put mass where there are no draws."),
]:
    figure, axes = panel(title, "pi", "density")
    bins = np.linspace(0, 1, 41).tolist()
    axes.hist(sample.proposed, bins, density=True, color="lightgrey", label="proposed")
    axes.hist(sample.proposed, bins, weights=40 * sample.weights, alpha=0.6, label="weighted")
    axes.plot(pi, stats.beta(11, 3).pdf(pi), label="target")
    axes.legend(loc="best")
    show(figure, caption)
