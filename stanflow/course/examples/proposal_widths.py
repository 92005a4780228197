"""Three proposal widths.

A coin shows 14 heads in 20 tosses. Metropolis finds the posterior with jumps of any size in the
end, but which size gets there soonest?
"""

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% One chain of 50,000 for each width
# The effective sample size (ESS) is the number of independent draws that would be as precise.
model = sf.models.beta_binomial(14, 20, pi_alpha=1, pi_beta=1, engine=ENGINE)
fits = {}
for width in (0.02, 0.2, 2):
    fits[width] = fit = model.fit(
        "metropolis",
        step_size=width,
        chains=1,
        draws=50_000,
        warmup=0,
        inits={"pi": 0.01},
        seed=SEED,
    )
    mean, ess = fit.summary().loc["pi", ["mean", "ess_bulk"]]
    rate = fit.info["acceptance_rate"]
    print(f"width {width:4}: mean {mean:.3f}, accepted {rate:3.0%}, ESS {ess:.0f}")

# %% The first 500 steps
for width, caption in [
    (0.02, "Too narrow: nearly every jump is accepted, and none goes far."),
    (0.2, "About right: half are accepted."),
    (2, "Too wide: most jumps are refused, and the chain repeats itself."),
]:
    figure, axes = panel(f"Jumps with sd {width}", "step", "pi", width=3, height=2.4)
    axes.plot(fits[width].posterior["pi"].values[0, :500], linewidth=0.7)
    axes.set_ylim(0, 1)
    show(figure, caption)
