"""`inits` may be an earlier fit."""

import numpy as np
import pytest

import stanflow as sf

STILL = {"step_size": 1e-9, "warmup": 0, "draws": 4}


def normals(*declarations):
    names = [declaration.split()[-1] for declaration in declarations]
    statements = " ".join(f"{name} ~ normal(50, 1);" for name in names)
    code = f"parameters {{ {'; '.join(declarations)}; }} model {{ {statements} }}"
    return sf.Model.from_code(code, {}, engine="stanli")


@pytest.fixture(scope="module")
def earlier():
    return normals("vector[2] a", "real gone").fit(draws=50, progress=False)


def test_each_chain_starts_at_a_draw_of_its_own_earlier_chain(earlier):
    fit = normals("vector[2] a", "real b").fit("metropolis", inits=earlier, **STILL)
    gaps = np.abs(earlier.posterior["a"].values - fit.posterior["a"].values[:, :1]).max(axis=2)
    assert (gaps.min(axis=1) < 1e-6).all()


def test_nuts_takes_a_fit_for_any_number_of_chains(earlier):
    settings = {"chains": 6, "warmup": 0, "draws": 1, "max_treedepth": 1, "progress": False}
    draws = normals("vector[2] a").fit(inits=earlier, **settings).posterior["a"].values
    assert draws.shape == (6, 1, 2)
    assert np.abs(draws - 50).max() < 6


def test_repeated_draws_give_different_starts(earlier):
    tree = earlier.tree.copy(deep=True)
    tree["posterior"]["a"].values[:, 1:] = 50
    fit = normals("vector[2] a").fit("metropolis", inits=sf.Fit(earlier.problem, tree), **STILL)
    assert len(np.unique(fit.posterior["a"].values[:, 0, 0].round(5))) == 4


@pytest.mark.parametrize(
    ("declaration", "message"), [("vector[3] a", "shape"), ("real b", "none of this program's")]
)
def test_a_fit_that_does_not_suit_is_refused(earlier, declaration, message):
    with pytest.raises(sf.StanflowError, match=message):
        normals(declaration).fit(inits=earlier)
