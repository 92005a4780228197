"""Marginal likelihoods and Bayes factors against closed forms."""

import math

import numpy as np
import pytest
from comparison.closed_forms import CASES, POSITIVE, REALS, Y, model, normal, program
from scipy import stats

import stanflow as sf
from stanflow.comparison.evidence.integrals import prior_integral
from stanflow.comparison.evidence.marginal_likelihood import BayesFactor, Evidence

PROPORTION = "real<lower=0, upper=1> p;"
MEAN = program(
    REALS,
    "real m;",
    """
m ~ normal(0, 2);
y ~ normal(m, 1);
""",
)


def assert_near(found, exact):
    assert found.log_value == pytest.approx(exact, abs=4 * found.mcse + 1e-9)


def heads(parameters, statements):
    return model(program("int y;", parameters, statements), {"y": 62}).fit()


@pytest.mark.parametrize("name", CASES)
def test_closed_form_evidence(name):
    code, data, exact = CASES[name]
    found = model(code, data).fit().evidence(mcse=0.02)
    assert found.mcse <= 0.02
    assert_near(found, exact)


# NUTS diverges now and then where a unit vector's radius nears zero, so some seeds are refused.
@pytest.mark.validate
@pytest.mark.parametrize("name", [name for name in CASES if name != "a direction"])
def test_the_stated_error_matches_the_spread_over_seeds(name):
    code, data, exact = CASES[name]
    seeds, subject = 40, model(code, data)
    found = [subject.fit(seed=seed).evidence(seed=seed) for seed in range(seeds)]
    errors, stated = np.array([(each.log_value - exact, each.mcse) for each in found]).T
    scores = errors / stated
    print(
        f"\n{name}: largest error {abs(errors).max():.4f}, stated {stated.mean():.4f}, "
        f"spread {errors.std(ddof=1):.4f}, scores {scores.mean():.2f} ± {scores.std(ddof=1):.2f}"
    )
    assert (abs(errors) > np.maximum(0.02, 3 * stated)).sum() <= 1
    assert abs(scores.mean()) < 4 / math.sqrt(seeds)
    assert scores.std(ddof=1) == pytest.approx(1, abs=4 / math.sqrt(2 * seeds))


@pytest.mark.parametrize(
    "statements",
    [
        """
        p ~ beta(1, 1);
        k ~ binomial(7, p);
        """,
        "target += beta_lpdf(p | 1, 1) + binomial_lpmf(k | 7, p);",
        """
        target += binomial_lupmf(k | 7, p);
        target += 3;
        """,
    ],
)
def test_dropped_constants_are_restored_however_statements_are_spelled(statements):
    fit = model(program("int k;", PROPORTION, statements), {"k": 3}).fit()
    assert_near(fit.evidence(), math.log(1 / 8))


@pytest.mark.parametrize(
    "prior", ["m ~ normal(0, 1);", "target += normal_lpdf(m | 0, 1) - normal_lccdf(0 | 0, 1);"]
)
def test_a_prior_cut_by_its_bounds_is_renormalised_once(prior):
    fit = model(
        program("real y;", "real<lower=0> m;", f"{prior} y ~ normal(m, 1);"), {"y": 0}
    ).fit()
    assert_near(fit.evidence(), -0.5 * math.log(4 * math.pi))


@pytest.mark.parametrize(
    ("parameters", "prior"),
    [
        ("ordered[3] c;", "c ~ normal(0, 1);"),
        ("corr_matrix[3] R;", "R ~ lkj_corr(2);"),
        ("cholesky_factor_corr[4] L;", "L ~ lkj_corr_cholesky(1);"),
        ("corr_matrix[3] R;", ""),
        ("cholesky_factor_corr[3] L;", ""),
        ("simplex[4] p;", ""),
        ("cov_matrix[2] S;", "S ~ wishart(5, identity_matrix(2));"),
        ("positive_ordered[3] c;", "c ~ normal(1, 1);"),
    ],
)
def test_with_no_data_the_evidence_is_one(parameters, prior):
    assert_near(model(program("", parameters, prior)).fit().evidence(), 0)


@pytest.mark.parametrize(
    ("parameters", "prior", "mass"),
    [
        ("simplex[4] p;", "", 1 / 6),
        ("simplex[3] p;", "p ~ dirichlet([1, 2, 3]');", 1),
        ("ordered[4] c;", "c ~ normal(0, 1);", 1 / 24),
        ("ordered[2] c;", "c ~ normal([0, 1]', 1);", stats.norm.cdf(0.5**0.5)),
        ("array[2] real<lower=-1, upper=4> a;", "", 25),
        ("real<lower=0, upper=2> a; real<lower=a, upper=2> b;", "", 2),
        (
            "real a; real<lower=a> b;",
            """
        a ~ std_normal();
        b ~ std_normal();
        """,
            0.5,
        ),
        ("real<lower=0> s;", "s ~ student_t(3, 0, 2);", 0.5),
        ("real<lower=0> s;", "s ~ normal(1, 2) T[0, ];", 1),
        (
            "real m; real<lower=0> s;",
            """
        m ~ std_normal();
        s ~ normal(m, 1);
        """,
            0.5,
        ),
        (
            "vector<lower=0>[3] s;",
            "target += student_t_lpdf(s | 3, 0, 2) - 3 * student_t_lccdf(0 | 3, 0, 2);",
            1,
        ),
    ],
)
def test_the_mass_that_declarations_leave_of_a_prior(parameters, prior, mass):
    problem = model(program("", parameters, prior)).problem
    found = prior_integral(problem, mcse=0.01, max_draws=100_000, seed=1)
    assert_near(found, math.log(mass))


def test_an_improper_prior_is_refused_by_name_but_still_fits():
    subject = model(program(REALS, "real m;", "y ~ normal(m, 1);"), {"y": Y})
    fit, proper = subject.fit(), model(MEAN, {"y": Y}).fit()
    assert math.isfinite(fit.loo().elpd)
    for refused in (
        lambda: sf.bayes_factor(proper, fit),
        subject.prior_predictive,
        subject.calibrate,
    ):
        with pytest.raises(sf.NotDerivableError, match="'m'"):
            refused()


@pytest.mark.parametrize(
    ("parameters", "statements", "reason"),
    [
        (
            "real<lower=0> s;",
            """
        target += -log(s);
        y ~ normal(0, s);
        """,
            "proper",
        ),
        (
            "real a; real b;",
            """
        a - b ~ std_normal();
        y ~ normal(a, 1);
        """,
            "proper",
        ),
        (
            "real m;",
            """
        m ~ std_normal();
        target += 0.5 * normal_lpdf(y | m, 1);
        """,
            "'y' is weighted",
        ),
        (
            "real m;",
            """
        m ~ std_normal();
        target += -0.5 * dot_self(y - m);
        """,
            "add up to 1",
        ),
        (
            "real<lower=max(y)> b;",
            """
        b ~ pareto(1, 2);
        y ~ uniform(-1, b);
        """,
            "bounds",
        ),
    ],
)
def test_what_has_no_evidence_is_refused(parameters, statements, reason):
    fit = model(program(REALS, parameters, statements), {"y": Y}, outcomes="y").fit(draws=100)
    with pytest.raises(sf.NotDerivableError, match=reason):
        fit.evidence()


def test_two_point_hypotheses_have_an_exact_bayes_factor():
    found = sf.bayes_factor(*(heads("", f"y ~ binomial(100, {p});") for p in (0.6, 0.7)))
    assert (found.value, found.mcse) == (pytest.approx(3.95340, abs=1e-5), 0)
    assert found.words.endswith(
        "the first model over the second model by 3.95 to 1: positive evidence."
    )


@pytest.mark.slow
def test_two_diffuse_hypotheses_and_a_point_null():
    priors = {"low": (180, 120), "high": (210, 90)}
    fits = {
        k: heads(
            PROPORTION,
            f"""
    p ~ beta{v};
    y ~ binomial(100, p);
    """,
        )
        for k, v in priors.items()
    }
    # The exact 2.8267 is 0.0006, in logs, from rounding down: ask for an error that can tell.
    found = sf.bayes_factor(fits["low"], fits["high"], mcse=1e-4)
    assert 4 * found.mcse < 0.0006
    assert_near(found, math.log(0.0667837 / 0.0236260))
    assert (round(found.value, 2), found.strength) == (2.83, "negligible")

    fits["fair"] = heads("", "y ~ binomial(100, 0.5);")
    table = sf.model_probabilities(fits, prior={"fair": 2, "low": 1, "high": 1})
    joint = np.array([0.0667837, 0.0236260, 2 * stats.binom.pmf(62, 100, 0.5)])
    assert (abs(table.probability - joint / joint.sum()) < 4 * table.probability_mcse).all()
    with pytest.raises(sf.StanflowError, match="each of low, high, fair"):
        sf.model_probabilities(fits, prior={"low": 1})


@pytest.mark.slow
def test_the_same_model_on_the_log_scale_has_a_bayes_factor_of_one():
    fits = [
        model(program(REALS, "real m;", f"m ~ normal(0, 2); {statement}"), {"y": y}).fit()
        for statement, y in [
            ("y ~ lognormal(m, 1);", POSITIVE),
            ("log(y) ~ normal(m, 1);", POSITIVE),
            (
                """
            log(y) ~ normal(m, 1);
            target += -sum(log(y));
            """,
                POSITIVE,
            ),
            ("y ~ normal(m, 1);", Y),
        ]
    ]
    for other in fits[1:]:
        assert_near(sf.bayes_factor(fits[0], other), 0)


def test_models_of_different_data_have_no_bayes_factor():
    with pytest.raises(sf.NotDerivableError):
        sf.bayes_factor(model(MEAN, {"y": Y}).fit(), model(MEAN, {"y": Y[:5]}).fit())


@pytest.mark.parametrize(
    ("settings", "options", "note"),
    [
        ({"method": "laplace"}, {}, "by laplace"),
        ({"draws": 20}, {}, "failed their checks"),
        ({}, {"mcse": 0.0001, "max_draws": 10_000}, "left an error"),
    ],
)
def test_draws_that_do_not_serve_are_replaced(settings, options, note):
    found = model(MEAN, {"y": Y}).fit(**settings).evidence(**options)
    assert note in found.findings[0].message
    assert found.draws >= 4000
    assert_near(found, normal(Y, np.eye(6) + 4))


def test_a_grid_gives_the_evidence_without_sampling():
    found = model(MEAN, {"y": Y}).fit("grid").evidence()
    assert found.draws == 0
    assert found.log_value == pytest.approx(normal(Y, np.eye(6) + 4), abs=1e-5)


def test_chains_in_separate_modes_are_refused():
    code = program(
        "real y;",
        "real m;",
        """
    m ~ normal(1, 5);
    y ~ normal(abs(m), 0.1);
    """,
    )
    fit = model(code, {"y": 6}).fit(inits=[{"m": m} for m in (-6, 6, 6, 6)])
    with pytest.raises(sf.NotDerivableError, match="failed its checks"):
        fit.evidence()


@pytest.mark.parametrize(
    ("log_value", "mcse", "words"),
    [
        (0.01, 0.01, "neither a nor b"),
        (math.log(2.9), 0, "a over b by 2.90 to 1: negligible"),
        (-math.log(20.1), 0.01, "b over a by 20.1 to 1: positive to strong"),
        (math.log(149), 0, ": strong"),
        (2000, 0.01, "by 3.88e+868 to 1: very strong"),
    ],
)
def test_a_bayes_factor_in_words(log_value, mcse, words):
    found = BayesFactor(("a", "b"), (Evidence(log_value, mcse, 0, 0), Evidence(0, 0, 0, 0)))
    assert words in repr(found)


@pytest.mark.parametrize("options", [{"mcse": 0}, {"max_draws": "many"}, {"seed": -1}])
def test_bad_options_are_named(options):
    with pytest.raises(sf.StanflowError, match=next(iter(options))):
        heads("", "y ~ binomial(100, 0.5);").evidence(**options)
