"""Gibbs sampling: midge wings.

Nine midges have their wings measured. The joint posterior of the mean and the precision has no
name, but each has a simple distribution given the other. Is that enough?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% The model
model = sf.Model("midges.stan", "midges.csv", engine=ENGINE)
y = model.data["wing_length"]

# %% Draw each parameter in turn, given the other
# Nothing is ever rejected. The diagnosis checks these conditionals against the Stan program.


def theta(rng: np.random.Generator, now: dict[str, float]) -> float:
    total = 1 / 0.95**2 + len(y) * now["precision"]
    mean = (1.9 / 0.95**2 + sum(y) * now["precision"]) / total
    return float(rng.normal(mean, total**-0.5))


def precision(rng: np.random.Generator, now: dict[str, float]) -> float:
    rate = 0.005 + sum((y - now["theta"]) ** 2) / 2
    return float(rng.gamma(0.5 + len(y) / 2, 1 / rate))


conditionals = {"theta": theta, "precision": precision}
fit = model.fit("gibbs", conditionals=conditionals, draws=10_000, seed=SEED)
print(fit)

# %% The path, and the cloud that it leaves
means, precisions = fit.posterior["theta"].values[0], fit.posterior["precision"].values[0]
figure, axes = panel("Fifteen sweeps, over 1,000 draws", "theta (mm)", "precision")
axes.plot(means[:1000], precisions[:1000], ".", color="lightgrey", markersize=3)
axes.step(means[:16], precisions[:16], where="post", marker="o", markersize=3)
show(figure, "Each move is along one axis. The lower the precision, the more theta can stray.")
