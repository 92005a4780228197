"""Globe tossing.

A globe is tossed nine times, and six times the finger lands on water. How much of it is water?
Find the posterior on a grid, then approximate it by a normal curve.
"""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% A grid
# Compute prior x likelihood at 1,000 values of p, and rescale. A probability is then a sum.
model = sf.Model("globe.stan", {"water": [1, 0, 1, 1, 1, 0, 1, 0, 1]}, engine=ENGINE)
fit = model.fit("grid", points=1000, ranges={"p": (0, 1)}, draws=5000, seed=SEED)
grid = fit.tree["grid"]
below_half = float(grid["probability"].where(grid["p"] < 0.5).sum())
print(f"P(p < 0.5) = {below_half:.7f}")

# %% Draws from the grid
# With draws, a probability is a share.
p = fit.posterior["p"].values
print(f"P(0.5 < p < 0.75) = {np.mean((p > 0.5) & (p < 0.75)):.3f}")
print("10%, 80% and 90% quantiles:", np.quantile(p, [0.1, 0.8, 0.9]).round(3))

# %% The quadratic approximation
# A normal curve with the posterior's peak, and its curvature there.
quadratic = model.fit("quadratic", seed=SEED).tree["normal"]
normal = stats.norm(quadratic["mode"].item(), quadratic["sd"].item())
print(f"mean {normal.mean():.2f}, sd {normal.std():.2f}, 89%", np.round(normal.interval(0.89), 2))

figure, axes = panel("Six of nine", "p", "density")
axes.plot(grid["p"], grid["density"], label="grid")
axes.plot(grid["p"], normal.pdf(grid["p"]), label="quadratic")
axes.legend(loc="upper left")
show(figure, "With nine tosses the normal is rough: it even reaches past 1.")

# %% Two intervals for a skewed posterior
# After three waters in three tosses, the central interval leaves out the most probable value.
wet = sf.Model("globe.stan", {"water": [1, 1, 1]}, engine=ENGINE)
skewed = wet.fit("grid", points=1000, ranges={"p": (0, 1)}, draws=5000, seed=SEED)
limits = skewed.summary(ci_prob=0.5).iloc[0]
print(limits[["eti_lower", "eti_upper", "hdi_lower", "hdi_upper"]].round(3).to_string())

figure, axes = panel("Three of three", "p", "density")
axes.plot(grid["p"], skewed.tree["grid"]["density"])
axes.axvspan(limits["eti_lower"], limits["eti_upper"], color="C1", alpha=0.3, label="central")
axes.axvspan(limits["hdi_lower"], limits["hdi_upper"], color="C0", alpha=0.3, label="densest")
axes.legend(loc="upper left")
show(figure, "Each interval holds half of the probability.")
