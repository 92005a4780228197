"""Birthdays.

How large must a class be before it is more likely than not that two children share a birthday?
Simulate many classes, and count.
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Simulate 40,000 classes of each size
# A probability is estimated by a share, whose error shrinks as the square root of the count.
shared = {}
for children in (22, 23):
    model = sf.Model("birthdays.stan", {"children": children}, engine=ENGINE)
    shared[children] = model.fit(draws=10_000, seed=SEED).posterior["shared"].values.ravel()
    p = shared[children].mean()
    print(f"{children} children: {p:.3f}, with error {np.sqrt(p * (1 - p) / 40_000):.4f}")

# %% Watch the estimates settle
classes = np.arange(1, 40_001)
figure, axes = panel("The share so far", "classes simulated", "share with a match")
for children, draws in shared.items():
    axes.plot(classes[99::100], (draws.cumsum() / classes)[99::100], label=f"{children} children")
axes.axhline(0.5, color="grey", linestyle=":")
axes.set_ylim(0.42, 0.58)
axes.legend()
show(figure, "It takes thousands of classes to see that 23 children are enough, and 22 are not.")
