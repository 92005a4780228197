import numpy as np
import pytest
from predictive.made_up import fit_of

import stanflow as sf
from stanflow.diagnostics.structure import centred_hierarchies
from stanflow.findings import Verdict
from stanflow.language import parse, to_stan

SHAPE = (4, 1000)


def noise(*shape):
    return np.random.default_rng(2).normal(size=(*SHAPE, *shape))


def failures(fit):
    return {f.check: f for f in fit.diagnose().findings if f.verdict == Verdict.FAIL}


def test_independent_draws_pass():
    diagnosis = fit_of("vector[200] a;", a=noise(200)).diagnose()
    assert diagnosis.ok
    assert "R-hat at most 1.00" in diagnosis.headline.message


def test_constants_raise_no_false_alarm():
    code = """
    parameters {
      cholesky_factor_corr[3] L;
      corr_matrix[2] R;
      simplex[1] one;
    }
    transformed parameters {
      matrix[3, 3] C = L * L';
    }
    model {
      L ~ lkj_corr_cholesky(2);
      R ~ lkj_corr(2);
    }
    """
    diagnosis = sf.Model.from_code(code, engine="stanli").fit(progress=False).diagnose()
    assert diagnosis.ok
    table = diagnosis.elements
    assert set(table.index[table["constant"]]) == {
        *("L[1,1]", "L[1,2]", "L[1,3]", "L[2,3]", "R[1,1]", "R[2,2]", "one[1]"),
        *("C[1,1]", "C[2,2]", "C[3,3]"),
    }


def test_a_stuck_parameter_is_not_taken_for_a_constant():
    fit = fit_of("real a; real b;", a=noise(), b=np.ones(SHAPE))
    assert not fit.diagnose().ok
    assert "stuck: `b`" in fit.diagnose().headline.message
    assert not fit_of("real b;", b=np.ones(SHAPE)).diagnose().ok


def test_chains_that_disagree_fail_and_mild_cases_are_told_to_draw_more():
    shift = np.array([[0], [0], [0], [1]])
    assert "disagree" in failures(fit_of("real a;", a=noise() + 3 * shift))["R-hat"].message
    assert "Draw more" in failures(fit_of("real a;", a=noise() + 0.45 * shift))["R-hat"].advice


def test_a_chain_far_below_the_others_is_named_first_with_initial_values():
    a = noise() + np.array([[5], [5], [0], [5]])
    lp = -np.square(noise()) / 2 - np.array([[0], [0], [300], [0]])
    diverging = np.zeros(SHAPE, bool)
    diverging[2, :100] = True
    headline = fit_of("real a;", {"lp": lp, "diverging": diverging}, a=a).diagnose().headline
    assert headline.message.startswith("Chain 3 stayed far below")
    assert float(headline.advice.split('"a": ')[1].split("}")[0]) == pytest.approx(5, abs=0.1)
    for stats in ({"lp": lp / 100, "diverging": diverging}, {"lp": lp, "diverging": ~diverging}):
        assert "stranded" not in failures(fit_of("real a;", stats, a=a))


def test_one_mild_rhat_among_hundreds_is_chance():
    a = noise(300)
    a[3, :, 0] += 0.45
    assert "R-hat" not in failures(fit_of("vector[300] a;", a=a))
    a[3, :, 1:4] += 0.45
    assert "R-hat" in failures(fit_of("vector[300] a;", a=a))


@pytest.mark.parametrize("shape", [(4, 60), (1, 300), (4, 3), (1, 1)])
def test_too_few_draws_fail(shape):
    assert "ESS" in failures(fit_of("real a;", a=noise()[: shape[0], : shape[1]]))


def test_one_chain_is_judged_by_its_halves():
    assert fit_of("real a;", a=noise()[:1]).diagnose().ok
    assert "R-hat" in failures(fit_of("real a;", a=noise()[:1] + np.linspace(0, 4, 1000)))


def test_sampler_statistics():
    a = noise()
    stats = {
        "diverging": a > 2.8,
        "energy": noise().cumsum(axis=1),
        "tree_depth": np.full(SHAPE, 10),
    }
    fit = fit_of("real a;", stats, a=a)
    assert "where `a` is large" in failures(fit)["divergences"].message
    assert failures(fit)["energy"].numbers["ebfmi"] < 0.3
    assert "max_treedepth=12" in repr(fit.diagnose())


@pytest.mark.parametrize(
    ("declared", "statement", "units"),
    [
        ("vector[3] t;", "t ~ normal(mu, tau);", ("mu", "tau")),
        (
            "vector[3] t;",
            "for (j in 1:3) target += normal_lpdf(t[j] | 0, tau);",
            ("0", "tau"),
        ),
        ("vector[3] t;", "real s = exp(mu); t ~ student_t(4, 0, s);", ("0", "s")),
        ("vector<lower=0>[3] t;", "t ~ lognormal(mu, tau);", ()),
        ("vector<offset=mu, multiplier=tau>[3] t;", "t ~ normal(mu, tau);", None),
        ("vector[3] t;", "t ~ normal(mu, 1);", None),
    ],
)
def test_centred_hierarchies_are_recognised(declared, statement, units):
    code = f"""
    parameters {{
      real mu;
      real<lower=0> tau;
      {declared}
    }}
    model {{
      {statement}
    }}
    """
    found = [
        (h.span.line, (to_stan(h.fault.location), to_stan(h.fault.scale)) if h.fault else ())
        for h in centred_hierarchies(parse(code))
    ]
    assert found == ([] if units is None else [(8, units)])
