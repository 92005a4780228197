"""Plant a poor prior, make the edit that is offered, and see the finding go."""

import re

import numpy as np
import pytest
from advice.following import applied, fitted, program, warnings
from scipy.special import expit

import stanflow as sf
from stanflow.predictive.prior.check import check_prior

R, N = np.random.default_rng(2), 120
X, G = R.normal(50, 10, N), np.arange(N) % 8 + 1
Z = (X - 50) / 10
LINE = {"x": X, "y": R.normal(3e4 + 2e3 * Z, 1e3)}
GROUPED = {"g": G, "J": 8, "y": R.normal(R.normal(300, 40, 8)[G - 1], 20)}
REAL, WHOLE = "int N; vector[N] x; vector[N] y;", "int N; vector[N] x; array[N] int y;"
BY_GROUP = "int N; int J; array[N] int<lower=1, upper=J> g; vector[N] y;"
SCALED = "real a; real b; real<lower=0> sigma;"
LIKELIHOOD = "y ~ normal(a + b * x, sigma);"
HIERARCHY = "real mu; real<lower=0> tau; real<lower=0> sigma; vector[J] theta;"

IMPROPER = {
    "a line": (program(REAL, SCALED, LIKELIHOOD), LINE),
    "a line near 1e-5": (program(REAL, SCALED, LIKELIHOOD), LINE | {"y": LINE["y"] / 3e9}),
    "a line near 1e7": (program(REAL, SCALED, LIKELIHOOD), LINE | {"y": LINE["y"] * 300}),
    "a design matrix": (
        program(
            "int N; matrix[N, 3] X; vector[N] y;",
            "vector[3] beta; real<lower=0> sigma;",
            "y ~ normal(X * beta, sigma);",
        ),
        {"X": np.c_[np.ones(N), X, G % 2], "y": LINE["y"] / 1000},
    ),
    "one uncentred column": (
        program(
            "int N; matrix[N, 1] X; vector[N] y;",
            "real a; vector[1] beta; real<lower=0> sigma;",
            "y ~ normal_id_glm(X, a, beta, sigma);",
        ),
        {"X": X[:, None] + 200, "y": LINE["y"] / 1000},
    ),
    "nearly collinear columns": (
        program(
            "int N; matrix[N, 2] X; vector[N] y;",
            "real a; vector[2] b; real<lower=0> sigma;",
            "y ~ normal(a + X * b, sigma);",
        ),
        {"X": np.c_[Z + 12, (Z + 12) ** 2], "y": Z**2 + LINE["y"] / 1000},
    ),
    "no intercept": (
        program(REAL, "real b; real<lower=0> sigma;", "y ~ normal(b * x, sigma);"),
        {"x": X, "y": 3 * X + LINE["y"] / 1000 - 30},
    ),
    "a precision": (
        program(REAL, SCALED, "y ~ normal(a + b * x, inv_sqrt(sigma));"),
        {"x": Z, "y": LINE["y"] / 1000},
    ),
    "logs taken in transformed data": (
        program(REAL, SCALED, "logs ~ normal(a + b * x, sigma);").replace(
            "parameters", "transformed data {\n  vector[N] logs = log(y);\n}\nparameters"
        ),
        LINE,
    ),
    "effects that are declared before the intercept": (
        program(
            BY_GROUP,
            "vector[J] u; real a; real<lower=0> tau; real<lower=0> sigma;",
            "u ~ normal(0, tau); y ~ normal(a + u[g], sigma);",
        ),
        GROUPED,
    ),
    "counts": (
        program(WHOLE, "real a; real b;", "for (i in 1:N) y[i] ~ poisson(exp(a + b * x[i]));"),
        {"x": X, "y": R.poisson(np.exp(2 + Z / 2))},
    ),
    "a binary outcome": (
        program(WHOLE, "vector[2] b;", "y ~ bernoulli_logit(b[1] + b[2] * x);"),
        {"x": X, "y": R.binomial(1, expit(Z))},
    ),
    "a rate": (
        program("int N; vector[N] y;", "real<lower=0> rate;", "y ~ exponential(rate);"),
        {"y": R.exponential(500, N)},
    ),
    "a hierarchy": (
        program(BY_GROUP, HIERARCHY, "theta ~ normal(mu, tau); y ~ normal(theta[g], sigma);"),
        GROUPED,
    ),
}


def offer(code, data):
    """The finding of the prior check, made without a fit."""
    try:
        return check_prior(
            sf.Model.from_code(code, data, engine="stanli").problem, seed=1
        ).findings[0]
    except sf.NotDerivableError as error:
        return sf.findings.not_checked("prior predictive", error)


@pytest.mark.parametrize("model", IMPROPER)
def test_an_improper_prior_is_offered_a_weak_one(model):
    code, data = IMPROPER[model]
    finding = offer(code, data)
    assert "the prior is improper" in finding.message
    mended = applied(code, finding.edits)
    assert offer(mended, data).verdict == "pass"
    flat, weak = (fitted(each, data).summary() for each in (code, mended))
    error = np.hypot(flat["mcse_mean"], weak["mcse_mean"])
    assert ((weak["mean"] - flat["mean"]).abs() < 0.15 * flat["sd"] + 4 * error).all()


def test_a_report_shows_the_edits_in_the_terminal_and_in_its_data():
    code, data = IMPROPER["a line"]
    report = fitted(code, data).report()
    edits = report.verdicts["priors"].edits
    assert re.search(r"\n +\+ +sigma ~ normal\(0, \d+\);\n +12 \| +y ~ normal", report.text)
    assert report.to_dict()["verdicts"]["priors"]["edits"] == [vars(edit) for edit in edits]
    assert warnings(fitted(applied(code, edits), data).report().findings) == []


@pytest.mark.parametrize(
    "model",
    ["y ~ normal(a * sin(b * x), sigma);", "b ~ normal(0, 1); y ~ normal(a * x^b, sigma);"],
)
def test_a_parameter_with_no_known_scale_is_offered_nothing(model):
    finding = offer(program(REAL, SCALED, model), LINE)
    assert "the prior is improper" in finding.message and not finding.edits


@pytest.mark.parametrize(
    ("parameter", "model"),
    [
        ("ordered[2] c;", "c ~ normal(0, 9); y ~ ordered_logistic(b * x, c);"),
        ("real<lower=0> c;", "c ~ lognormal(0, 9); y ~ poisson(c * exp(b * x));"),
    ],
)
def test_a_slope_is_scaled_by_the_sd_where_another_parameter_acts_as_the_intercept(
    parameter, model
):
    data = {"x": X, "y": G % 3 + 1}
    code = program(WHOLE, f"real b; {parameter}", model)
    (scale,) = re.findall(r"b ~ normal\(0, (.*)\)", applied(code, offer(code, data).edits))
    unit = 1 if "ordered" in model else np.log(data["y"]).std()
    assert float(scale) == pytest.approx(2.5 * unit / X.std(), rel=0.05)  # it has two digits


def test_vague_precisions_are_narrowed_and_the_hierarchy_stays():
    hierarchy = "theta ~ normal(mu, inv_sqrt(tau));"
    code = program(
        BY_GROUP,
        HIERARCHY,
        "mu ~ normal(0, 1e6); tau ~ gamma(0.1, 0.1); sigma ~ inv_gamma(0.1, 0.1); "
        f"{hierarchy} y ~ normal(theta[g], sqrt(sigma));",
    )
    mended = applied(code, offer(code, GROUPED).edits)
    assert hierarchy in mended and "gamma" not in mended
    assert offer(mended, GROUPED).verdict == "pass"


@pytest.mark.parametrize(
    ("data", "parameters", "model", "values"),
    [
        (REAL, SCALED, f"sigma ~ exponential(0.001); {LIKELIHOOD}", LINE),
        (WHOLE, "real a; real b;", "y ~ poisson_log(a + b * x);", IMPROPER["counts"][1]),
        (
            WHOLE,
            "real a; real b;",
            "y ~ bernoulli_logit(a + b * x);",
            IMPROPER["a binary outcome"][1],
        ),
    ],
)
def test_priors_that_are_far_too_wide_are_narrowed(data, parameters, model, values):
    code = program(data, parameters, f"a ~ normal(0, 1e6); b ~ normal(0, 1e6); {model}")
    finding = offer(code, values)
    assert finding.verdict == "warning"
    assert warnings(fitted(applied(code, finding.edits), values).report().findings) == []


def test_an_improper_posterior_is_offered_a_proper_prior():
    code = program(
        BY_GROUP,
        HIERARCHY,
        "mu ~ normal(300, 100); target += -log(tau); sigma ~ exponential(0.05); "
        "theta ~ normal(mu, tau); y ~ normal(theta[g], sigma);",
    )
    data = GROUPED | {"y": np.random.default_rng(1).normal(300 + G, 20)}
    headline = fitted(code, data).diagnose().headline
    assert headline.check == "improper"
    assert fitted(applied(code, headline.edits), data).diagnose().ok


@pytest.mark.slow
def test_a_weak_prior_for_a_rate_counts_events_and_not_censored_times():
    times = np.random.default_rng(1).exponential(400, 2000)
    data = {"y": np.minimum(times, 1), "event": (times < 1).astype(int)}
    code = program(
        "int N; vector[N] y; array[N] int<lower=0, upper=1> event;",
        "real a;",
        "for (i in 1:N) { if (event[i]) y[i] ~ exponential(exp(a)); "
        "else target += exponential_lccdf(y[i] | exp(a)); }",
    )
    with pytest.raises(sf.NotDerivableError) as refusal:
        sf.Model.from_code(code, data, engine="stanli").prior_report()
    centre, scale = map(float, re.search(r"a ~ normal\((.*), (.*)\)", str(refusal.value)).groups())
    assert centre == pytest.approx(np.log(data["event"].sum() / data["y"].sum()), abs=0.3)
    assert scale >= 2
