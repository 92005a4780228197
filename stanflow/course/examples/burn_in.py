"""Burn-in and thinning.

Chains that start far from the posterior carry their start into every average. Does it help to drop
the first draws? Does it help to keep only every twentieth?
"""

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Three ways to keep the draws
# The posterior is Gamma(13, 3), with mean 4.33. Burn-in removes a bias. Thinning only saves
# space: each draw is worth more, but all of them together are worth less.
model = sf.models.gamma_poisson(Y=[2, 8], lambda_shape=3, lambda_rate=1, engine=ENGINE)
far = [{"lambda": start} for start in (40, 80, 120, 160)]
fits = {
    name: model.fit(
        "metropolis", step_size=2, inits=far, warmup=warmup, draws=draws, thin=thin, seed=SEED
    )
    for name, warmup, draws, thin in [
        ("everything", 0, 5500, 1),
        ("burnt in", 500, 5000, 1),
        ("thinned", 500, 250, 20),
    ]
}
for name, fit in fits.items():
    mean, ess = fit.summary().loc["lambda", ["mean", "ess_bulk"]]
    print(f"{name:10}  mean {mean:.2f}  ESS {ess:4.0f} of {fit.posterior['lambda'].size} draws")

# %% What each looks like
figure, axes = panel("The first 700 steps", "step", "lambda")
axes.plot(fits["everything"].posterior["lambda"].values[:, :700].T, linewidth=0.8)
axes.axvspan(0, 500, color="grey", alpha=0.15, linewidth=0)
show(figure, "The shaded steps are the burn-in. By its end no chain remembers its start.")

figure, axes = panel("One hundred draws of one chain", "draw", "lambda")
for name in ("burnt in", "thinned"):
    axes.plot(fits[name].posterior["lambda"].values[0, :100], linewidth=0.9, label=name)
axes.set_ylim(0, 11)
axes.legend(ncols=2)
show(figure, "Thinned draws look independent, but each cost twenty steps.")
