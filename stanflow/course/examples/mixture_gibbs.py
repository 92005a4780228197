"""Data augmentation: Old Faithful.

If we knew which waits were short and which long, the mixture would be two easy samples. We do not,
so can we draw those labels too?
"""

from typing import Any

import numpy as np
from numpy.random import Generator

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


def short(rng: Generator, now: Any) -> Any:
    first = now["w"] * np.exp(-0.5 * ((y - now["mu1"]) / now["sigma"]) ** 2)
    second = (1 - now["w"]) * np.exp(-0.5 * ((y - now["mu2"]) / now["sigma"]) ** 2)
    return rng.random(len(y)) < first / (first + second)


def mean(rng: Generator, waits: Any, sigma: float) -> Any:
    return rng.normal(waits.mean(), sigma / np.sqrt(len(waits)))


def sigma(rng: Generator, now: Any) -> Any:
    residuals = y - np.where(now["short"], now["mu1"], now["mu2"])
    return np.sqrt(np.sum(residuals**2) / rng.chisquare(len(y) - 1))


conditionals = {
    "short": short,
    "w": lambda rng, now: rng.beta(1 + np.sum(now["short"]), 1 + np.sum(~now["short"])),
    "mu1": lambda rng, now: mean(rng, y[now["short"]], now["sigma"]),
    "mu2": lambda rng, now: mean(rng, y[~now["short"]], now["sigma"]),
    "sigma": sigma,
}
start = {"w": 0.5, "mu1": 50, "mu2": 90, "sigma": 10}
fit = model.fit("gibbs", conditionals=conditionals, inits=start, draws=2500, seed=SEED)
print(fit)

# %% The labels have a posterior too
figure, axes = panel("Was it a short wait?", "minutes", "probability")
axes.plot(y, fit.tree["latent"]["short"].mean(["chain", "draw"]), "o", markersize=3)
show(figure, "Only waits of about 62 to 71 minutes are in doubt.")
