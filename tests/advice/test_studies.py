"""How often advice is offered to a true model, and whether it turns on the sampler's seed."""

import numpy as np
import pytest
from advice.following import fitted
from advice.test_misfits import PLANTED, misfits
from predictive.programs import simulated
from scipy import stats

pytestmark = pytest.mark.validate


def test_true_models_are_seldom_offered_an_edit():
    kinds, seeds = ("normal", "count", "binary", "grouped"), range(20)
    fits = (fitted(*simulated(kind, seed), draws=250) for kind in kinds for seed in seeds)
    offered = [any(finding.edits for finding in misfits(fit)) for fit in fits]
    print(f"{sum(offered)} of {len(offered)} true models are offered an edit")
    assert sum(offered) <= stats.binom.ppf(0.999, len(offered), 0.02)


@pytest.mark.parametrize("fault", PLANTED)
def test_the_first_edit_does_not_turn_on_the_seed(fault):
    code, draw, _ = PLANTED[fault]
    data = draw(np.random.default_rng(1))
    (edits,) = {misfits(fitted(code, data, draws=250, seed=k), k)[0].edits for k in (2, 3, 4)}
    assert edits
