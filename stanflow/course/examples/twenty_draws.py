"""Twenty draws.

All that we have of a posterior is twenty independent draws. What can we say of it, and how sure
can we be?
"""

import numpy as np

from stanflow.course.figures import panel, show

# %% Summaries of the draws stand in for those of the posterior
first = [13.86, 10.55, 7.74, 11.60, 9.98, 13.54, 11.57, 10.68, 6.76, 4.05]
second = [9.21, 9.77, 4.32, 14.52, 7.20, 11.23, 11.76, 12.09, 13.54, 11.63]
draws = np.array(first + second)

mean, median, sd = draws.mean(), np.median(draws), draws.std(ddof=1)
print(f"mean {mean:.2f}, median {median:.3f}, sd {sd:.2f}")
print(f"P(theta > 10) = {np.mean(draws > 10):.2f}")

figure, axes = panel("The draws, in order", "theta", "share at or below")
axes.ecdf(draws)
axes.plot(draws, np.zeros(20), "|", color="black", markersize=16)
show(figure, "Read a probability up from theta, and a quantile across from a share.")

# %% Two kinds of doubt
# The sd is our doubt about theta, and stays. The Monte Carlo error is our doubt about the mean
# of the posterior, and more draws remove it.
print(f"Monte Carlo error of the mean: {sd / np.sqrt(len(draws)):.2f}")
