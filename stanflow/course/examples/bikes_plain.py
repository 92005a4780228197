"""The bike regression in plain Stan.

Write the same regression by hand, with the prior on the intercept at 0 °F and not on an average
day. Is it still the same model?
"""

import pandas as pd

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The model
# The program holds only the model. Prior draws, replicates and predictions are derived from it.
bikes = pd.read_csv("bikes.csv")
model = sf.Model("bikes.stan", bikes, bind={"Y": "rides", "X": "temp_feel"}, engine=ENGINE)

# %% What do the priors say?
prior = model.prior_predictive(draws=4000, seed=SEED)["prior"].to_dataset()

figure, axes = panel("Lines drawn from the prior", "temperature (°F)", "rides")
axes.plot(bikes["temp_feel"], bikes["rides"], ".", color="grey", markersize=3)
for beta0, beta1 in zip(prior["beta0"].values[0, :50], prior["beta1"].values[0, :50], strict=True):
    axes.plot([45, 87], [beta0 + beta1 * 45, beta0 + beta1 * 87], color="C0", alpha=0.3)
show(figure, "The lines fan out from 0 °F: an average day has a prior sd of 2,941, not 1,000.")

# %% The posterior, and its checks
# So it is another model. Its slope has a posterior sd of 4.8, where the book's model has 5.1.
fit = model.fit(draws=5000, seed=SEED)
report = fit.report()
print(report)
show(report.figures["Fit to the data: Y band"], "The line is almost the same as before.")
show(
    report.figures["Computation: pair beta0 and beta1"],
    "With the temperature not centred, intercept and slope are strongly correlated.",
)

# %% Tomorrow, at 75 °F
tomorrow = {"temp_feel": [75]}
typical = fit.predict(tomorrow, expected=True)["Y"].values.ravel()
one_day = fit.predict(tomorrow, seed=SEED)["Y"].values.ravel()
print(pd.DataFrame({"average": typical, "one day": one_day}).quantile([0.025, 0.5, 0.975]).round())
