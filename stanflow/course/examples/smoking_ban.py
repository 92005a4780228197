"""Bayes factors: a smoking ban.

One of us expects 60% of people to support a ban, and the other 70%. Of 100 who are asked, 62 do.
Who predicted that better, and is it evidence against an even split?
"""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

SEED = 84735
ENGINE = "cmdstan"

# %% Two point hypotheses
# A Bayes factor is the ratio of the probabilities that two models gave to the data.
point = {}
for p in (0.5, 0.6, 0.7):
    model = sf.Model("point.stan", {"Y": 62, "n": 100, "p": p}, engine=ENGINE)
    point[p] = model.fit(seed=SEED)
sharp = sf.bayes_factor(point[0.6], point[0.7])
print(f"0.6 against 0.7: {sharp.value:.2f}")

# %% The same opinions, held less firmly
# Each model's probability is now an average over its prior, found by bridge sampling.
spread = {}
for a, b in [(180, 120), (210, 90), (1, 1)]:
    model = sf.models.beta_binomial(62, 100, pi_alpha=a, pi_beta=b, engine=ENGINE)
    spread[a, b] = model.fit(draws=2500, seed=SEED)
diffuse = sf.bayes_factor(spread[180, 120], spread[210, 90], seed=SEED)
print(f"about 0.6 against about 0.7: {diffuse.value:.2f}")

# %% Against a null
# A two-sided test rejects an even split at the 5% level. The Bayes factor is far less impressed.
null = sf.bayes_factor(spread[1, 1], point[0.5], seed=SEED)
print(f"any share against 0.5: {null.value:.2f}, which is {null.strength}")
print(f"p-value: {stats.binomtest(62, 100).pvalue:.3f}")

y = np.arange(35, 91)
figure, axes = panel("What each model predicted", "supporters of 100", "probability", width=5.4)
axes.plot(y, stats.binom(100, 0.5).pmf(y), color="C2", label="0.5")
for p, colour in [(0.6, "C0"), (0.7, "C1")]:
    vague = stats.betabinom(100, 300 * p, 300 * (1 - p))
    axes.plot(y, stats.binom(100, p).pmf(y), color=colour, label=f"{p}")
    axes.plot(y, vague.pmf(y), "--", color=colour, label=f"about {p}")
axes.plot(y, stats.betabinom(100, 1, 1).pmf(y), "--", color="C2", label="any share")
axes.axvline(62, color="grey", linestyle=":")
axes.legend()
show(figure, "Each Bayes factor is the ratio of two curves' heights at 62.")
