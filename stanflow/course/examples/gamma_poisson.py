"""The gamma-Poisson.

Two counts, 2 and 8, share one rate with a Gamma(3, 1) prior. What is the rate, and does it
matter whether the counts arrive together or one at a time?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The exact posterior, one count at a time
# Each count is added to the shape, and adds one to the rate. The first posterior is the next prior.
first = sf.conjugate.gamma_poisson(2, shape=3, rate=1)
exact = first.update(8)
print(first, exact, sep="\n")
show(exact.plot("lambda"), "The second step: the count of 8 pulls the rate up.")

# %% Both counts at once, in Stan
model = sf.models.gamma_poisson(Y=[2, 8], lambda_shape=3, lambda_rate=1, engine=ENGINE)
fit = model.fit(draws=5000, seed=SEED)
print(fit)

rate = np.linspace(0, 11, 200)
figure, axes = panel("Draws and the exact density", "lambda", "density")
axes.hist(fit.posterior["lambda"].values.ravel(), 50, density=True, alpha=0.4, label="Stan")
axes.plot(rate, exact.posterior.pdf(rate), label="Gamma(13, 3)")
axes.legend()
show(figure, "Together or in turn, the counts lead to the same posterior.")
