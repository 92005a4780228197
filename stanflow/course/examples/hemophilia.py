"""Hemophilia.

A woman's brother has hemophilia, so she carries the gene with probability one half. A carrier's
son is affected with probability one half. Her sons are all unaffected: is she a carrier?
"""

import stanflow as sf
from stanflow.course.figures import show

# %% Two unaffected sons
# The posterior is the prior times the likelihood, rescaled to add to one.
prior = {"carrier": 0.5, "not a carrier": 0.5}
two = sf.conjugate.hypotheses({"carrier": 0.5**2, "not a carrier": 1}, prior=prior)
print(two)
show(two.plot(), "Two unaffected sons are four times as likely if she is not a carrier.")

# %% And a third
# There is no need to start again: the last posterior is the next prior.
three = two.update({"carrier": 0.5, "not a carrier": 1})
print(three)
show(three.plot(), "Each unaffected son halves the odds.")
