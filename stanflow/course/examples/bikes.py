"""Bike rides and temperature.

How many more people ride a shared bike on a warmer day, and how many will ride tomorrow, at
75 °F? This is the regression of Bayes Rules!, from its priors to its predictions.
"""

import numpy as np
import pandas as pd

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The model
# We expect about 5,000 rides on a day of average temperature, and 100 more for each degree.
bikes = pd.read_csv("bikes.csv")
model = sf.models.bike_regression(
    bikes,
    Y="rides",
    X="temp_feel",
    beta0_location=5000,
    beta0_scale=1000,
    beta1_location=100,
    beta1_scale=40,
    sigma_rate=0.0008,
    engine=ENGINE,
)

# %% What do the priors say?
prior = model.prior_predictive(draws=4000, seed=SEED)["prior"].to_dataset()

figure, axes = panel("Lines drawn from the prior", "temperature (°F)", "rides")
axes.plot(bikes["temp_feel"], bikes["rides"], ".", color="grey", markersize=3)
for beta0, beta1 in zip(prior["beta0"].values[0, :50], prior["beta1"].values[0, :50], strict=True):
    axes.plot([45, 87], [beta0 + beta1 * 45, beta0 + beta1 * 87], color="C0", alpha=0.3)
show(figure, "The priors expect more rides than the 500 days show, but they allow them.")

# %% The posterior, and its checks
fit = model.fit(draws=5000, seed=SEED)
report = fit.report()
print(report)
show(report.figures["Fit to the data: Y band"], "The bands of predictions follow the data.")
show(report.figures["Fit to the data: Y distribution"], "The data (the line) are lumpier.")

# %% Tomorrow, at 75 °F
# The average of all such days is known well. One such day is not.
tomorrow = {"temp_feel": [75]}
typical = fit.predict(tomorrow, expected=True)["Y"].values.ravel()
one_day = fit.predict(tomorrow, seed=SEED)["Y"].values.ravel()
print(pd.DataFrame({"average": typical, "one day": one_day}).quantile([0.025, 0.5, 0.975]).round())

figure, axes = panel("Rides at 75 °F", "rides", "draws, relative to the peak")
for label, draws in {"one day": one_day, "the average": typical}.items():
    counts, edges = np.histogram(draws, 40)
    axes.stairs(counts / counts.max(), edges, fill=True, alpha=0.6, label=label)
axes.legend()
show(figure, "A prediction carries the scatter of days as well as the doubt about the line.")

# %% How good are the predictions?
accuracy = fit.accuracy(seed=SEED)
loo = fit.loo()
print(accuracy.round(3))
print(f"elpd_loo {loo.elpd:.1f} (SE {loo.se:.1f}), p_loo {loo.p:.1f}")
