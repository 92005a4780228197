"""Unhealthy chains.

A sampler always returns numbers. What does it look like when they cannot be trusted, and do the
diagnostics notice?
"""

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Four ways to sample Beta(11, 3)
# R-hat compares the spread between chains with that within them. Older courses allow 1.05, and
# stanflow allows 1.01. It also asks for an effective sample size (ESS) of 400.
model = sf.models.beta_binomial(9, 10, pi_alpha=2, pi_beta=2, engine=ENGINE)
far = [{"pi": start} for start in (0.001, 0.01, 0.1, 0.999)]
fits = {
    "healthy": model.fit("metropolis", step_size=0.25, seed=SEED),
    "too short": model.fit("metropolis", step_size=0.25, draws=50, seed=SEED),
    "too narrow": model.fit("metropolis", step_size=0.003, seed=SEED),
    "far starts": model.fit(
        "metropolis", step_size=0.03, inits=far, warmup=0, draws=300, seed=SEED
    ),
}

# %% Traces and diagnoses
for name, fit in fits.items():
    r_hat, ess = fit.summary().loc["pi", ["r_hat", "ess_bulk"]]
    print(f"{name:10}  R-hat {r_hat:.3f}  ESS {ess:4.0f}  trusted: {fit.diagnose().ok}")

    figure, axes = panel(name.capitalize(), "draw", "pi", height=2.4)
    axes.plot(fit.posterior["pi"].values[:, :1000].T, linewidth=0.6)
    axes.set_ylim(0, 1)
    show(figure, fit.diagnose().headline.message)
