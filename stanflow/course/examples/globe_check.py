"""Checking the globe tosses.

The tosses came out W L W W W L W L W. The model says that they are independent. Would it often
give a run as long as theirs, or switch between water and land as often?
"""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Fit the model
model = sf.Model("globe.stan", {"water": [1, 0, 1, 1, 1, 0, 1, 0, 1]}, engine=ENGINE)
fit = model.fit("grid", draws=5000, seed=SEED)

# %% Set two statistics against their replicates
# For each draw of p, `check` simulates nine new tosses and computes the same statistic.


def longest_run(y: NDArray[np.int_]) -> int:
    return max(len(list(run)) for _, run in groupby(y))


def switches(y: NDArray[np.int_]) -> int:
    return int(np.sum(y[1:] != y[:-1]))


runs = fit.check(longest_run, seed=SEED)
changes = fit.check(switches, seed=SEED)

for check, title, caption in [
    (runs, "Longest run", "A run of three is just what the model expects."),
    (changes, "Switches", "Six switches are more than usual, but one time in ten is no alarm."),
]:
    print(f"{title}: {check.observed:.0f}; {check.p_upper:.0%} of replicates have as much or more")
    figure, axes = panel(title, "in nine tosses", "replicates")
    axes.bar(*np.unique(check.replicated, return_counts=True), alpha=0.5)
    axes.bar(check.observed, np.sum(check.replicated == check.observed), label="observed")
    axes.legend()
    show(figure, caption)
