"""Female births.

Of 980 births with placenta previa, 437 were girls. Is the chance of a girl below the usual 0.485,
and would a frequentist say otherwise?
"""

import numpy as np
from scipy import stats

import stanflow as sf
from stanflow.course.figures import panel, show

y, n = 437, 980

# %% The Bayesian answer
# Under a uniform prior the posterior mean is (y + 1) / (n + 2).
posterior = sf.conjugate.beta_binomial(y, n).posterior
below = posterior.cdf(0.485)
print(f"mean {posterior.mean():.4f}, sd {posterior.std():.4f}")
print("95% posterior interval", np.round(posterior.interval(0.95), 4))
print(f"P(theta < 0.485) = {below:.4f}")

# %% The frequentist answer
# The numbers are nearly the same, but the 95% now describes the procedure, not theta.
estimate = y / n
error = np.sqrt(estimate * (1 - estimate) / n)
wald = stats.norm(estimate, error).interval(0.95)
print(f"estimate {estimate:.4f}, standard error {error:.4f}")
print("95% confidence interval", np.round(wald, 4))

# %% Does the prior matter?
# Centre it on 0.485, and make it worth 20, 100 or 200 births.
informed = {
    weight: sf.conjugate.beta_binomial(y, n, alpha=0.485 * weight, beta=0.515 * weight)
    for weight in (20, 100, 200)
}

theta = np.linspace(0.37, 0.51, 200)
figure, axes = panel("The posterior under four priors", "theta", "density")
axes.plot(theta, posterior.pdf(theta), label="uniform")
for weight, update in informed.items():
    axes.plot(theta, update.posterior.pdf(theta), label=f"{weight} births")
axes.axvline(0.485, color="grey", linestyle=":")
axes.legend(loc="upper left")
show(figure, "The 980 births outweigh each prior. The dotted line is 0.485.")
