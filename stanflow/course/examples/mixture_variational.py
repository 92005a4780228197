"""Variational inference: Old Faithful.

The geyser's waits between eruptions are either short or long. Variational inference fits a normal
to the posterior of this mixture by optimising. How near does it come to sampling?
"""

import numpy as np
import pandas as pd
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The peak
# Under uniform priors the posterior's peak is the maximum-likelihood fit.
model = sf.Model("mixture.stan", "faithful.csv", engine=ENGINE)
peak = model.fit("quadratic", seed=SEED).tree["normal"].to_dataset()["mode"].values
w, mu1, mu2, sigma = peak
print(f"w {w:.3f}, means {mu1:.2f} and {mu2:.2f}, sd {sigma:.2f}")

minutes = np.linspace(35, 105, 200)
figure, axes = panel("272 waits", "minutes", "density")
axes.hist(model.data["waiting"], 20, range=(39.5, 99.5), density=True, color="lightgrey")
axes.plot(minutes, w * stats.norm(mu1, sigma).pdf(minutes))
axes.plot(minutes, (1 - w) * stats.norm(mu2, sigma).pdf(minutes))
show(figure, "The two components at the peak.")

# %% ADVI beside NUTS
# ADVI is an approximation: more draws from it do not remove its error. So it is checked. Here
# its means and sds are right, but its tails are a little too thin, which Pareto k may flag.
advi = model.fit("advi", seed=SEED)
nuts = model.fit(draws=2500, seed=SEED)
print(pd.concat({"ADVI": advi.summary(), "NUTS": nuts.summary()})[["mean", "sd"]].round(3))
print(advi.diagnose())

for name, caption in [
    ("mu1", "With 272 waits the posterior is nearly normal."),
    ("sigma", "ADVI's normal is on the unconstrained scale, so it can follow a little skew."),
]:
    figure, axes = panel(f"Posterior of {name}", "minutes", "density")
    axes.hist(nuts.posterior[name].values.ravel(), 40, density=True, alpha=0.4, label="NUTS")
    axes.hist(advi.posterior[name].values.ravel(), 30, density=True, histtype="step", label="ADVI")
    axes.legend()
    show(figure, caption)
