"""A bioassay.

Five animals get each of four doses, and 0, 1, 3 and 5 of them die. What dose kills half? Two
parameters are few enough to see the joint, marginal and conditional densities on a grid.
"""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The joint density, and its quadratic approximation
model = sf.Model("bioassay.stan", "bioassay.csv", engine=ENGINE)
ranges = {"alpha": (-6, 14), "beta": (-10, 80)}
fit = model.fit("grid", ranges=ranges, points={"alpha": 201, "beta": 451}, draws=5000, seed=SEED)
joint = fit.tree["grid"]["density"]

quadratic = model.fit("quadratic", seed=SEED)
peak = quadratic.tree["normal"].to_dataset()
mode, sd, correlation = peak["mode"].values, peak["sd"].values, peak["correlation"].values
print("mode", mode.round(2), "sd", sd.round(2))
print(quadratic.diagnose().headline)

normal = stats.multivariate_normal(mode, correlation * np.outer(sd, sd))
alpha, beta = np.meshgrid(joint["alpha"], joint["beta"])
figure, axes = panel("Joint density: grid (filled) and quadratic", "alpha", "beta")
axes.contourf(alpha, beta, joint.T / joint.max(), [0.05, 0.2, 0.4, 0.6, 0.8, 1], cmap="Blues")
height = normal.pdf(np.dstack([alpha, beta])) / normal.pdf(mode)
axes.contour(alpha, beta, height, [0.05, 0.4, 0.8], colors="C1", linewidths=1)
axes.set(xlim=(-3, 6), ylim=(-8, 35))
show(figure, "The posterior is skewed, so no ellipse fits it, and the diagnosis says so.")

# %% Marginal and conditional densities
# A marginal adds up over the other parameter. A conditional is one slice, rescaled.
marginal = joint.integrate("beta")
figure, axes = panel("Densities of alpha", "alpha", "density")
axes.plot(joint["alpha"], marginal, color="black", label="marginal")
for slope in (5, 20):
    conditional = joint.sel(beta=slope, method="nearest")
    conditional = conditional / conditional.integrate("alpha")
    axes.plot(joint["alpha"], conditional, label=f"given beta = {slope}")
axes.set_xlim(-3, 7)
axes.legend()
show(figure, "The marginal is a mixture of the conditionals, each weighted by its beta.")

# %% The dose that kills half
# It is -alpha / beta, which means something only if the dose does harm.
a, b = fit.posterior["alpha"].values, fit.posterior["beta"].values
ld50 = -a[b > 0] / b[b > 0]
print(f"P(beta > 0) = {np.mean(b > 0):.4f}")
print("LD50 at 2.5%, 50% and 97.5%:", np.quantile(ld50, [0.025, 0.5, 0.975]).round(3))

figure, axes = panel("LD50", "log dose", "density")
axes.hist(ld50, 30, range=(-0.5, 0.4), density=True, alpha=0.6)
show(figure, "Any function of the draws is a draw of that function.")
