"""Data augmentation: Old Faithful.

If we knew which waits were short and which long, the mixture would be two easy samples. We do not,
so can we draw those labels too?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The model has no labels
model = sf.Model("mixture.stan", "faithful.csv", engine=ENGINE)
y = model.data["waiting"]

# %% The sampler adds them
# `short` holds a label for each wait. Given the labels, every conditional is a familiar one. They
# ignore the priors' bounds, which are more than twenty posterior sds away.
conditionals = {
    "short": lambda rng, v: (
        rng.logistic(size=len(y))
        < np.log(v["w"] / (1 - v["w"]))
        + ((y - v["mu2"]) ** 2 - (y - v["mu1"]) ** 2) / (2 * v["sigma"] ** 2)
    ),
    "w": lambda rng, v: rng.beta(1 + v["short"].sum(), 1 + (~v["short"]).sum()),
    "mu1": lambda rng, v: rng.normal(y[v["short"]].mean(), v["sigma"] / v["short"].sum() ** 0.5),
    "mu2": lambda rng, v: rng.normal(
        y[~v["short"]].mean(), v["sigma"] / (~v["short"]).sum() ** 0.5
    ),
    "sigma": lambda rng, v: np.sqrt(
        np.sum((y - np.where(v["short"], v["mu1"], v["mu2"])) ** 2) / rng.chisquare(len(y) - 1)
    ),
}
start = {"w": 0.5, "mu1": 50, "mu2": 90, "sigma": 10}
fit = model.fit("gibbs", conditionals=conditionals, inits=start, draws=2500, seed=SEED)
print(fit)

# %% The labels have a posterior too
figure, axes = panel("Was it a short wait?", "minutes", "probability")
axes.plot(y, fit.tree["latent"]["short"].mean(["chain", "draw"]), "o", markersize=3)
show(figure, "Only waits of about 62 to 71 minutes are in doubt.")
