"""A strong prior and a weak one.

One measurement, y = 3, has a standard deviation of 1. How much does the answer depend on what we
believed beforehand?
"""

import stanflow as sf
from stanflow.course.figures import show

# %% A strong prior
# Precisions add, and the posterior mean is the average weighted by precision.
strong = sf.conjugate.normal_known_variance(3, sd=1, prior_mean=0, prior_sd=1)
print(strong)
show(strong.plot("mu"), "A prior as precise as the data pulls the mean half way to zero.")

# %% A weak prior
weak = sf.conjugate.normal_known_variance(3, sd=1, prior_mean=0, prior_sd=100)
print(weak)
show(weak.plot("mu"), "The prior is almost flat, and the posterior lies on the likelihood.")
