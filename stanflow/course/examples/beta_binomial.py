"""The beta-binomial.

Nine successes in ten trials, under a Beta(2, 2) prior. What is the chance of success, and does
Stan find the exact answer?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The exact posterior
# A beta prior is conjugate: add the successes to its first number and the failures to its second.
exact = sf.conjugate.beta_binomial(9, 10, alpha=2, beta=2)
print(exact)
show(exact.plot("pi"), "The posterior lies between the prior and the likelihood.")

# %% The same posterior from Stan
# Stan needs no conjugacy. It draws from the posterior, and we summarise the draws.
model = sf.models.beta_binomial(9, 10, pi_alpha=2, pi_beta=2, engine=ENGINE)
fit = model.fit(draws=5000, seed=SEED)
print(fit)

pi = np.linspace(0.3, 1, 200)
figure, axes = panel("Draws and the exact density", "pi", "density")
axes.hist(fit.posterior["pi"].values.ravel(), 50, density=True, alpha=0.4, label="Stan")
axes.plot(pi, exact.posterior.pdf(pi), label="Beta(11, 3)")
axes.legend(loc="upper left")
show(figure, "Four chains of 5,000 draws trace out the exact curve.")
