"""Island hopping.

Seven islands in a row have populations in the proportions 1 to 7. A politician knows only her own
island and its neighbours. Can she visit each in proportion to its population?
"""

import numpy as np

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735

# %% The Metropolis rule
# Toss a coin for east or west, and go with probability min(1, its population / ours). Otherwise
# stay another day: a refused move still counts as a visit.


def tour(days: int, seed: int) -> sf.samplers.Chain:
    return sf.samplers.metropolis(
        lambda island: np.log(island) if 1 <= island <= 7 else -np.inf,
        start=4,
        proposal=lambda rng, island: island + (1 if rng.random() < 0.5 else -1),
        symmetric=True,
        draws=days,
        seed=seed,
    )


chain = tour(50_000, SEED)
shares = np.bincount(chain.draws)[1:] / 50_000
print("days in 28:", (28 * shares).round(1))
print(f"she moves on {chain.acceptance_rate:.0%} of days")

figure, axes = panel("The first 200 days", "day", "island")
axes.plot([4, *chain.draws[:200]], linewidth=0.8)
show(figure, "Each step depends only on where she is.")

figure, axes = panel("All 50,000 days", "island", "share of days")
axes.bar(range(1, 8), shares, alpha=0.5, label="visits")
axes.plot(range(1, 8), np.arange(1, 8) / 28, "o", color="C1", label="population")
axes.set_xticks(range(1, 8))
axes.legend(loc="upper left")
show(figure, "In the long run her visits match the populations.")

# %% The first days are not yet the target
# Send 5,000 politicians from island 4, and see where they are after one day and after two.
seeds = np.random.default_rng(SEED).integers(2**32, size=5000).tolist()
early = np.array([tour(2, seed).draws for seed in seeds])
for day in (1, 2):
    print(f"day {day}:", (np.bincount(early[:, day - 1], minlength=8)[1:] / 5000).round(2))
