"""Plant a misfit, make the edit that is offered, fit again, and see the misfit go."""

import numpy as np
import pandas as pd
import pytest
from advice.following import applied, fitted, program, warnings
from scipy import stats
from scipy.special import expit

import stanflow as sf
from stanflow import dialect, library
from stanflow.predictive.posterior_check import check_posterior

N = 300
X = np.random.default_rng(0).uniform(1, 5, N)
G = np.arange(N) % 6 + 1
LINE, PRIORS = "real a; real b;", "a ~ normal(0, 5); b ~ normal(0, 5);"
REAL, WHOLE = "int N; vector[N] x; vector[N] y;", "int N; vector[N] x; array[N] int y;"
GROUPS = " int J; array[N] int<lower=1, upper=J> g;"


def normal(likelihood="y ~ normal(a + b * x, sigma);", data=REAL, rest=""):
    model = f"{PRIORS} sigma ~ exponential(0.5); {likelihood}"
    return program(data, f"{LINE} real<lower=0> sigma;", model, rest)


def grouped(likelihood):
    model = f"{PRIORS} sigma ~ exponential(0.5); u ~ normal(0, 0.2); {likelihood}"
    return program(REAL + GROUPS, f"{LINE} real<lower=0> sigma; vector[J] u;", model)


def plain(likelihood, data=WHOLE):
    return program(data, LINE, f"{PRIORS} {likelihood}")


POISSON = plain("y ~ poisson_log(a + b * x);")
BINOMIAL = plain("y ~ binomial_logit(n, a + b * x);", f"{WHOLE} array[N] int n;")
LOOPED = normal(
    "for (i in 1:N) target += normal_lpdf(y[i] | a + b * x[i], sigma); // each row",
    "int N; array[N] real x; vector[N] y;",
    "vector[N] log_lik; vector[N] y_rep; for (i in 1:N) { "
    "log_lik[i] = normal_lpdf(y[i] | a + b * x[i], sigma); "
    "y_rep[i] = normal_rng(a + b * x[i], sigma); }",
)
CENSORED = program(
    "int N; vector[N] y; array[N] int<lower=0, upper=1> event;",
    "real<lower=0> rate;",
    "rate ~ exponential(1); for (i in 1:N) { if (event[i]) y[i] ~ exponential(rate); "
    "else target += exponential_lccdf(y[i] | rate); }",
)


def given(y, **more):
    return {"x": X, "y": y, **more}


def above(y, least):
    return {"x": X[y >= least], "y": y[y >= least]}


def overdispersed(r):
    return r.poisson(np.exp(1.5 + 0.3 * X) * r.gamma(2, 1 / 2, N))


def weibull_times(r):
    times, ends = 2 * r.weibull(2, N), r.uniform(0, 6, N)
    return {"y": np.minimum(times, ends), "event": (times < ends).astype(int)}


def trials(r, chances, n):
    return given(r.binomial(n, chances), n=np.full(N, n))


PLANTED = {
    "overdispersed counts": (POISSON, lambda r: given(overdispersed(r)), "neg_binomial_2_log("),
    "overdispersed successes": (
        BINOMIAL,
        lambda r: trials(r, r.beta(6 * expit(X / 2 - 1.5), 6 * expit(1.5 - X / 2)), 30),
        "beta_binomial(n, ",
    ),
    "heavy tails": (normal(), lambda r: given(X + r.standard_t(2, N)), "student_t(nu, "),
    "heavy tails, with log_lik and y_rep": (
        LOOPED,
        lambda r: given(X / 4 + r.standard_t(2, N)),
        "student_t_rng(nu, ",
    ),
    "left skew, with negative values": (
        normal(),
        lambda r: given(stats.skewnorm(-5, X / 10).rvs(random_state=r)),
        "skew_normal(",
    ),
    "counts from 3 up": (
        POISSON,
        lambda r: above(r.poisson(np.exp(1 + 0.1 * X)), 3),
        "poisson(exp(a + b * x)) T[3, ];",
    ),
    "values from 0 up": (normal(), lambda r: above(r.normal(0.2 + X / 20), 0), " T[0, ];"),
    "a parabola": (normal(), lambda r: given(r.normal((X - 3) ** 2)), "square("),
    "a parabola, in a loop": (LOOPED, lambda r: given(r.normal((X - 3) ** 2)), "square((x[i]"),
    "a parabola in logs that are taken in transformed data": (
        normal("for (i in 1:N) logs[i] ~ normal(a + b * x[i], sigma);").replace(
            "parameters", "transformed data {\n  vector[N] logs = log(y);\n}\nparameters"
        ),
        lambda r: given(r.lognormal((X - 3) ** 2)),
        "square((x[i]",
    ),
    "a cubic": (normal(), lambda r: given(r.normal((X - 3) ** 3)), "pow("),
    "a curve in counts": (
        POISSON,
        lambda r: given(r.poisson(np.exp(3.5 - 0.4 * (X - 3) ** 2))),
        "square(",
    ),
    "a curve in successes": (BINOMIAL, lambda r: trials(r, expit(4 - 4 * np.log(X)), 400), "log("),
    "a curve in a binary outcome": (
        plain("y ~ bernoulli(inv_logit(a + b * x));"),
        lambda r: given(r.binomial(1, expit(1.5 - (X - 3) ** 2))),
        "inv_logit(a + b * x + b_square",
    ),
    "a growing spread": (
        normal(),
        lambda r: given(r.normal(X, np.exp(0.75 * X - 2.25))),
        "sigma * exp(b_scale",
    ),
    "a spread for each group": (
        grouped("y ~ normal(a + b * x + u[g], sigma);"),
        lambda r: given(r.normal(X, 1.5**G / 4), g=G, J=6),
        "sigma * exp(g_effect[g])",
    ),
    "a mean for each group": (
        grouped("y ~ normal(a + b * x, sigma * exp(u[g]));"),
        lambda r: given(r.normal(X + G / 2), g=G, J=6),
        "b * x + g_effect[g]",
    ),
    "a rising hazard": (CENSORED, weibull_times, "* rate, -inv(shape)))"),
}


def misfits(fit, seed=1):
    return warnings(check_posterior(fit.problem, fit.tree, seed=seed).findings)


@pytest.mark.slow
@pytest.mark.parametrize("fault", PLANTED)
def test_the_offered_edit_mends_the_misfit(fault):
    code, draw, expected = PLANTED[fault]
    data = draw(rng := np.random.default_rng(1))
    worst, *others = misfits(fitted(code, data, draws=250))
    mended = applied(code, worst.edits)
    assert expected in mended
    assert not any(other.edits for other in others)
    fit = fitted(mended, data)
    assert fit.diagnose().ok
    # The true model raises an alarm on a few data sets in a hundred. Such an alarm is small, and
    # the next data set does not repeat it.
    if left := misfits(fit):
        assert left[0].size < worst.size / 3
        assert misfits(fitted(mended, draw(rng))) == []


UNSUITED = {
    "a wave": (normal(), lambda r: given(r.normal(3 * np.sin(4 * X))), "Add a curve"),
    "a spread that falls and rises": (
        normal(),
        lambda r: given(r.normal(0, 0.2 + abs(X - 3))),
        "Let the scale depend",
    ),
    "more skew than a skew normal has": (
        normal(),
        lambda r: given(2 - r.lognormal(0, 0.7, N)),
        "skewed to the left",
    ),
    "extra zeros": (
        POISSON,
        lambda r: given(r.poisson(10, N) * r.binomial(1, 0.7, N)),
        "zero-inflated",
    ),
    "values piled up at a limit": (
        normal(),
        lambda r: given(r.normal(0.5, 1, N).clip(0)),
        "censored",
    ),
    "zeros and ones": (normal(), lambda r: given(r.binomial(1, 0.8, N) * 1.0), "categories"),
    "positive values with a long tail": (
        normal(),
        lambda r: given(r.lognormal(0, 0.8, N)),
        "logarithm",
    ),
    "a draw from the same law by another name": (
        normal(
            "log(y) ~ normal(a + b * x, sigma);",
            rest="array[N] real y_rep = lognormal_rng(a + b * x, sigma);",
        ),
        lambda r: given(r.lognormal((X - 3) ** 2)),
        "Add a curve",
    ),
    "replicates by hand, which would keep the old tails": (
        normal(
            rest="vector[N] y_rep; for (i in 1:N) y_rep[i] = a + b * x[i] + sigma * "
            "normal_rng(0, 1);"
        ),
        lambda r: given(X + r.standard_t(2, N)),
        "tails",
    ),
    "an R², which would keep the old mean": (
        normal(rest="real r2 = variance(a + b * x) / variance(y);"),
        lambda r: given(r.normal((X - 3) ** 2)),
        "Add a curve",
    ),
    "a draw for other rows, which would keep the old mean": (
        normal(
            data=f"{REAL} vector[N] z;", rest="array[N] real y_z = normal_rng(a + b * z, sigma);"
        ),
        lambda r: given(r.normal((X - 3) ** 2), z=X + 1),
        "Add a curve",
    ),
}


@pytest.mark.parametrize("fault", UNSUITED)
def test_a_misfit_that_no_edit_suits_is_only_named(fault):
    code, draw, words = UNSUITED[fault]
    found = misfits(fitted(code, draw(np.random.default_rng(1)), draws=250))
    assert words in found[0].advice
    assert not any(finding.edits or "lognormal" in finding.advice for finding in found)


def test_a_hazard_ratio_keeps_its_meaning_under_the_weibull_edit():
    rng, treated = np.random.default_rng(1), np.arange(N) % 2
    times = 400 * (rng.exponential(size=N) / 3**treated) ** (1 / 2.5)
    data = {"x": treated, "y": np.minimum(times, 500), "event": (times < 500).astype(int)}
    code = program(
        f"{REAL} array[N] int<lower=0, upper=1> event;",
        LINE,
        "a ~ normal(-6, 1); b ~ normal(0, 5); for (i in 1:N) { real rate = exp(a + b * x[i]); "
        "if (event[i]) y[i] ~ exponential(rate); else target += exponential_lccdf(y[i] | rate); }",
        "real hazard_ratio = exp(b);",
    )
    (edits,) = [finding.edits for finding in misfits(fitted(code, data)) if finding.edits]
    b = fitted(applied(code, edits), data).posterior["b"].values
    assert b.mean() == pytest.approx(np.log(3), abs=3 * b.std())


def test_advice_names_the_variable_that_a_new_term_is_not_in():
    code = normal("y ~ normal(mu, sigma);").replace(
        "model {", "transformed parameters {\n  vector[N] mu = a + b * x;\n}\nmodel {"
    )
    worst = misfits(fitted(code, given(np.random.default_rng(1).normal((X - 3) ** 2))))[0]
    assert worst.edits and "not part of `mu`" in worst.advice


def test_few_rows_with_a_wrong_curve_are_not_told_to_widen_their_tails():
    distance, tries = np.arange(2, 21), np.geomspace(1400, 150, 19).astype(int)
    holed = np.random.default_rng(1).binomial(tries, expit(4 - 2 * np.log(distance)))
    data = {"x": distance, "n": tries, "y": holed}
    found = misfits(fitted(BINOMIAL, data))
    assert "misses a pattern along `x`" in found[0].message
    assert not [f for f in found if "tails" in f.advice or "beta_binomial" in f.advice]
    assert misfits(fitted(applied(BINOMIAL, found[0].edits), data)) == []


def regression(name, y, formula="~x"):
    table = pd.DataFrame(given(y))
    return sf.Model(name, table, bind={"X": formula}, engine="stanli").fit(progress=False)


def test_a_library_program_sends_to_its_sibling():
    y = overdispersed(np.random.default_rng(1))
    worst = misfits(regression("poisson_regression", y))[0]
    assert worst.advice == "Fit the same data with `sf.models.negative_binomial_regression`."
    assert misfits(regression(worst.numbers["program"], y)) == []


def test_a_curve_in_a_design_matrix_goes_into_its_formula():
    y = np.random.default_rng(1).normal((X - 3) ** 2)
    worst = misfits(regression("normal_regression", y))[0]
    assert worst.advice == "Add `+ I(scale(x)^2)` to the formula."
    formula = f"~x + {worst.numbers['add_to_formula']}"
    assert misfits(regression("normal_regression", y, formula)) == []


def test_an_edit_of_a_library_program_says_how_to_copy_it(tmp_path):
    y = np.random.default_rng(1).normal(X, np.exp(X / 2 - 1.5))
    with dialect.shell():
        worst = misfits(regression("normal_regression", y))[0]
    assert "copy it with `stanflow models normal_regression -o .`" in worst.advice
    copy = tmp_path / "normal_regression.stan"
    copy.write_text(applied(library.path("normal_regression").read_text(), worst.edits))
    assert misfits(regression(copy, y)) == []
