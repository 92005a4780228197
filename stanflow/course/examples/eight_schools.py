"""Eight schools.

Eight schools each tested a coaching programme, and school A saw scores rise by 28 points. Should we
believe that, or that all eight have the same effect, or something in between?
"""

import numpy as np
import pandas as pd

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Complete pooling
# If all the effects are one, each school is one more measurement of it.
schools = pd.read_csv("eight_schools.csv")
pooled = sf.conjugate.normal_known_variance(schools["y"][0], sd=schools["sigma"][0])
for y, sigma in schools[["y", "sigma"]].values[1:]:
    pooled = pooled.update(y, sd=sigma)
print(pooled)

# %% Partial pooling
# The effects theta are drawn from Normal(mu, tau), and the data say how large tau is.
model = sf.Model("eight_schools.stan", schools, bind={"flat": 1}, engine=ENGINE)
fit = model.fit(draws=5000, adapt_delta=0.95, seed=SEED)
print(fit.diagnose().headline)
print(fit.summary()[["eti_lower", "q25", "median", "q75", "eti_upper"]].round(1))

theta = fit.posterior["theta"].values
print(f"\nP(A is better than C) = {np.mean(theta[..., 0] > theta[..., 2]):.2f}")
print(f"P(the best effect is over 28.4) = {np.mean(theta.max(axis=-1) > 28.4):.2f}")

low, median, high = np.quantile(theta, [0.025, 0.5, 0.975], axis=(0, 1))
figure, axes = panel("Each school's effect", "school", "points")
axes.plot(schools["school"], schools["y"], "x", color="C1")
axes.errorbar(schools["school"], median, [median - low, high - median], fmt="o")
axes.axhline(pooled.posterior.mean(), color="grey", linestyle=":")
axes.set_xticks(range(8))
show(figure, "Each school's own result (cross) is pulled towards the pooled one (dotted).")

# %% The prior matters
# Eight noisy results say little about tau, so a prior that favours small values is felt.
sceptical = sf.Model("eight_schools.stan", schools, bind={"flat": 0}, engine=ENGINE)
sceptical_fit = sceptical.fit(draws=5000, adapt_delta=0.95, seed=SEED)

figure, axes = panel("The sd between schools", "tau (points)", "draws")
for label, each in {"flat": fit, "half-Cauchy(0, 5)": sceptical_fit}.items():
    axes.hist(each.posterior["tau"].values.ravel(), 30, range=(0, 30), alpha=0.5, label=label)
axes.legend()
show(figure, "Under either prior, the likeliest value of tau is zero.")

# %% Divergences
# Without its offsets and multipliers the same posterior is a funnel: where tau is small, the
# effects are squeezed together and the sampler's steps are too long. stanflow would change the
# coordinates itself, so `reparameterize=False` is needed to see that.
centred = sf.Model("eight_schools_centred.stan", schools, engine=ENGINE)
funnel_fit = centred.fit(reparameterize=False, seed=SEED)
print(funnel_fit.diagnose().headline)

figure, axes = panel("The funnel", "school A's effect (points)", "log tau")
for label, each in {"with offsets": sceptical_fit, "centred": funnel_fit}.items():
    draws = each.posterior.isel(draw=slice(1000))
    effect, tau = draws["theta"].values[..., 0].ravel(), draws["tau"].values.ravel()
    axes.plot(effect, np.log(tau), ".", markersize=2, alpha=0.5, label=label)
axes.legend(markerscale=4)
show(figure, "The centred chains never reach the neck of the funnel.")
