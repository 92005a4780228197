"""Twenty trials.

Twenty trials give 1 1 0 0 0 0 0 1 1 1 1 1 0 0 0 0 0 0 0 0. A model of independent trials estimates
the chance of a one without complaint. Can it explain why the ones come in clumps?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Fit the model
model = sf.Model("switches.stan", "switches.csv", engine=ENGINE)
fit = model.fit("grid", draws=5000, seed=SEED)

# %% Count the switches, in the data and in replicates
# Ties count on both sides, so the two shares add to more than one.
check = fit.check(lambda y: np.sum(y[1:] != y[:-1]), seed=SEED)
print(f"observed: {check.observed:.0f}")
print(f"as many or more: {check.p_upper:.3f}; as few or fewer: {check.p_lower:.3f}")

figure, axes = panel("Switches between 0 and 1", "in twenty trials", "replicates")
axes.bar(*np.unique(check.replicated, return_counts=True), alpha=0.5)
axes.bar(check.observed, np.sum(check.replicated == check.observed), label="observed")
axes.legend()
show(figure, "Independent trials seldom switch so little: the model misses the clumps.")
