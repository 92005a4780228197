"""A hierarchical model: coagulation.

Twenty-four animals get one of four diets, and the time for their blood to clot is measured. What is
each diet's mean, and what can four diets tell us of diets in general?
"""

import pandas as pd

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Diets differ, but are drawn from one population
animals = pd.read_csv("coagulation.csv")
model = sf.Model("coagulation.stan", animals, engine=ENGINE)
fit = model.fit(draws=5000, adapt_delta=0.95, seed=SEED)
print(fit.diagnose().headline)

# %% Report quantiles
# With four groups and a flat prior, tau and mu have such long tails that they have no variance.
table = fit.summary()[["eti_lower", "q25", "median", "q75", "eti_upper"]]
print(table.round(1))

low, _, median, _, high = table.filter(like="theta", axis=0).T.values
figure, axes = panel("Times, and each diet's mean", "diet", "seconds")
axes.plot(animals["diet"], animals["time"], "o", color="grey", alpha=0.4)
axes.errorbar([0.15, 1.15, 2.15, 3.15], median, [median - low, high - median], fmt="o")
axes.set_xticks(range(4))
show(figure, "Medians and 95% intervals. The diets differ clearly, so they are pooled little.")

figure, axes = panel("The sd between diets", "tau (seconds)", "draws")
axes.hist(fit.posterior["tau"].values.ravel(), 60, range=(0, 40), alpha=0.6)
show(figure, "Four diets say little about tau. Its tail goes on far beyond this figure.")
