"""Rejection sampling.

We can draw only from a uniform distribution, but want draws from Beta(11, 3). Which proposals
should we keep, and how many are wasted?
"""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735

# %% Keep a proposal with probability target / (M x proposal)
# The target need not integrate to one. M x proposal must cover it: here M is its peak, at 10/12.


def log_target(pi: float) -> float:
    return float(10 * np.log(pi) + 2 * np.log(1 - pi))


log_m = log_target(10 / 12)
sample = sf.samplers.rejection(
    log_target, stats.uniform(), log_envelope=log_m, proposals=40_000, seed=SEED
)
print(f"{sample.acceptance_rate:.1%} kept: mean {sample.draws.mean():.3f}")

# %% What was kept
pi = np.linspace(0.001, 0.999, 200)
kept = sample.acceptance_rate * stats.beta(11, 3).pdf(pi) * 40_000 / 50

figure, axes = panel("Proposals, and those that were kept", "pi", "count")
axes.hist(sample.proposed, 50, range=(0, 1), color="lightgrey", label="proposed")
axes.hist(sample.draws, 50, range=(0, 1), alpha=0.6, label="kept")
axes.plot(pi, kept, label="Beta(11, 3)")
axes.set_ylim(0, 1050)
axes.legend(ncols=3)
show(figure, "The kept draws are exact and independent. The price is the grey area.")
