"""Approximate Bayesian computation.

Suppose that we could simulate the counts 2 and 8 but not write their likelihood. Keep the prior
draws whose simulated total is near 10. How near is near enough?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Three tolerances
# The total holds all that the counts say of the rate, so an exact match gives the exact posterior.
model = sf.models.gamma_poisson(Y=[2, 8], lambda_shape=3, lambda_rate=1, engine=ENGINE)
exact = sf.conjugate.gamma_poisson([2, 8], shape=3, rate=1)
print(f"exact:       mean {exact.posterior.mean():.2f}, sd {exact.posterior.std():.2f}")

fits = {}
for tolerance in (0, 3, 8):
    fit = model.fit("abc", summaries=np.sum, tolerance=tolerance, simulations=50_000, seed=SEED)
    fits[tolerance] = fit
    mean, sd = fit.summary().loc["lambda", ["mean", "sd"]]
    kept = fit.info["acceptance_rate"]
    print(f"tolerance {tolerance}: mean {mean:.2f}, sd {sd:.2f}, {kept:.0%} kept")

# %% More draws, of a worse answer
rate = np.linspace(0, 11, 200)
for tolerance, caption in [
    (0, "Exact, but few draws are kept."),
    (3, "A little too low and too wide."),
    (8, "Most are kept, and they are nearly the prior."),
]:
    figure, axes = panel(f"Tolerance {tolerance}", "lambda", "density", width=3, height=2.4)
    draws = fits[tolerance].posterior["lambda"].values.ravel()
    axes.hist(draws, 33, range=(0, 11), density=True, alpha=0.4)
    axes.plot(rate, exact.posterior.pdf(rate), label="exact")
    axes.plot(rate, exact.prior.pdf(rate), "--", color="grey", label="prior")
    axes.legend()
    show(figure, caption)
