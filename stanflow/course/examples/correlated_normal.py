"""Gibbs, Metropolis and HMC.

Three samplers explore the same target, a normal with correlation 0.8. How does each move, and
what is a draw of each worth?
"""

from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The target
# Each marginal is Normal(0, 1). Given one coordinate, the other is Normal(0.8 times it, 0.6).
model = sf.Model("correlated_normal.stan", {"rho": 0.8}, engine=ENGINE)
grid = model.fit("grid", ranges={"a": (-6, 6), "b": (-6, 6)}, points=121, seed=SEED)
joint = grid.tree["grid"]["density"]
marginal = joint.integrate("b")
conditional = joint.sel(b=1, method="nearest")
conditional = conditional / conditional.integrate("a")

figure, axes = panel("Densities of a", "a", "density")
axes.plot(joint["a"], marginal, label="marginal")
axes.plot(joint["a"], conditional, label="given b = 1")
axes.set_xlim(-4, 4)
axes.legend(loc="upper left")
show(figure, "Gibbs draws from the narrow conditional, so its steps are short.")

# %% Three samplers from the same start
conditionals = {
    "a": lambda rng, now: rng.normal(0.8 * now["b"], 0.6),
    "b": lambda rng, now: rng.normal(0.8 * now["a"], 0.6),
}
same = {"draws": 4000, "warmup": 200, "inits": {"a": -2.5, "b": 2.5}}
comparison = sf.compare_methods(
    model,
    {
        "gibbs": {"conditionals": conditionals, **same},
        "metropolis": {"step_size": 1, **same},
        "hmc": {"step_size": 0.25, "steps": 8, **same},
    },
    exact={"a": stats.norm(), "b": stats.norm()},
    seed=SEED,
)
print(comparison)
show(comparison.figures["path gibbs"], "Gibbs never rejects, but creeps along the ridge.")
show(comparison.figures["path metropolis"], "Metropolis jumps blindly, and often stays put.")
show(comparison.figures["path hmc"], "HMC follows the gradient across the whole target.")
show(comparison.figures["autocorrelation"], "The sooner it forgets, the more a draw is worth.")
