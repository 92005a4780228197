"""Samplers for any Python function that returns a log density, known up to a constant.

A Markov chain is a step function under one loop, `walk`. The methods of `Model.fit` run these
same steps on a Stan program's density.
"""

from stanflow.samplers.chains import Chain, gibbs, hmc, metropolis, slice_sampler
from stanflow.samplers.independent import importance, rejection
from stanflow.samplers.steps import (
    Move,
    State,
    gibbs_step,
    hmc_step,
    metropolis_step,
    slice_step,
    walk,
)

__all__ = [
    "Chain",
    "Move",
    "State",
    "gibbs",
    "gibbs_step",
    "hmc",
    "hmc_step",
    "importance",
    "metropolis",
    "metropolis_step",
    "rejection",
    "slice_sampler",
    "slice_step",
    "walk",
]
