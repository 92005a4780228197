"""Faults planted in the programs for prior draws and forward simulation are caught."""

from dataclasses import replace

import derived
import numpy as np
import pytest

import stanflow as sf
from stanflow.comparison.evidence.integrals import prior_integral
from stanflow.quantities.prior import draw

WALK = """
parameters {
  vector[6] x;
}
transformed parameters {
  vector[6] m;
  m[1] = 0;
  for (t in 2:6)
    m[t] = fmax(x[t - 1], -1);
}
model {
  x ~ normal(m, 1);
}
"""
SCHOOLS = """
parameters {
  real mu;
  real<lower=0> tau;
  vector[8] theta;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
}
"""
BOUNDED = """
parameters {
  real x;
  real<lower=0> z;
}
model {
  x ~ normal(0, 1);
  z ~ normal(x, 1);
}
"""


def program(parameters, model, transformed=""):
    return f"""
    parameters {{
      {parameters}
    }}
    transformed parameters {{
      {transformed}
    }}
    model {{
      {model}
    }}
    """


def planted(problem, name, *edits):
    """The problem with one of its derived programs edited."""
    code = getattr(problem.derivation, name)
    for old, new in edits:
        assert old in code, code
        code = code.replace(old, new)
    return problem.with_derivation(replace(problem.derivation, **{name: code}))


def withheld(problem, seed):
    notes = []
    draw.certified(problem, problem.derivation.prior_draws, 1000, seed, {}, notes)
    return bool(notes)


@pytest.mark.parametrize(
    ("code", "edits"),
    [
        (program("real x;", "x ~ normal(0, 1);"), [("normal_rng(0, 1)", "normal_rng(0.25, 1)")]),
        (program("real x;", "x ~ normal(0, 1);"), [("normal_rng(0, 1)", "normal_rng(0, 1.25)")]),
        (program("real x;", "x ~ cauchy(0, 1);"), [("cauchy_rng(0, 1)", "cauchy_rng(0, 1.6)")]),
        (program("real<lower=0> x;", "x ~ gamma(2, 3);"), [("gamma_rng(2, 3)", "gamma_rng(3, 2)")]),
        (program("real<lower=0, upper=4> x;", ""), [("uniform_rng(0, 4)", "uniform_rng(0, 3)")]),
        (program("real x;", "x ~ uniform(0, 4);"), [("uniform_rng(0, 4)", "uniform_rng(0, 3)")]),
        (program("simplex[4] x;", ""), [("rep_vector(1, 4)", "rep_vector(2, 4)")]),
        (
            program(
                "real x;",
                """
                x ~ normal(0, 1);
                if (x < -1)
                  reject("no");
                """,
            ),
            [("x < -1", "x < -9")],
        ),
        (
            program(
                "real x;",
                """
                x ~ normal(0, 1);
                if (x < -9)
                  reject("no");
                """,
            ),
            [("x < -9", "x < -1")],
        ),
        (
            program(
                "real x;",
                """
                x ~ normal(0, 1);
                target += -square(x);
                """,
            ),
            [("-square(x)", "0")],
        ),
        (
            program("sum_to_zero_vector[4] x;", "x ~ normal(0, 2);"),
            [("x - mean(x)", "(x - mean(x)) * 0.75")],
        ),
        (program("ordered[3] x;", "x ~ normal(0, 1);"), [("sort_asc(x)", "sort_asc(abs(x))")]),
        (BOUNDED, [("normal_lccdf(0 | x, 1)", "0")]),
        (SCHOOLS, [("normal_rng(mu, tau)", "normal_rng(0, tau)")]),
        (SCHOOLS, [("normal_rng(mu, tau)", "normal_rng(mu, square(tau))")]),
        (WALK, [("fmax(x[n - 1], -1)", "-1"), ("log_weight += ", "log_weight += 0 * ")]),
    ],
)
def test_a_fault_in_the_prior_draws_is_caught(code, edits):
    assert not withheld(derived.problem(code), 1)
    assert withheld(planted(derived.problem(code), "prior_draws", *edits), 1)


def test_a_fault_below_the_sampled_part_is_caught():
    code = program(
        """
        real x;
        real v;
        """,
        """
        2 * x ~ normal(0, 1);
        v ~ normal(x, 1);
        """,
    )
    problem = planted(derived.problem(code), "prior_rest", ("normal_rng(x, 1)", "normal_rng(x, 2)"))
    drawn = draw.draw_prior(problem, seed=1)
    assert "set aside: those of 'v'" in drawn.findings[0].message
    derived.assert_mean(drawn.values["v"][::4] ** 2, 1.25)


def test_nuts_takes_over_from_wrong_draws_and_the_prior_mass_is_bridged():
    problem = planted(derived.problem(BOUNDED), "prior_draws", ("normal_lccdf(0 | x, 1)", "0"))
    drawn = draw.draw_prior(problem, 10, seed=1)
    assert (drawn.method, drawn.log_mass) == ("nuts", None)
    mass = prior_integral(problem, mcse=0.05, max_draws=4000, seed=1)
    assert mass.log_value == pytest.approx(np.log(0.5), abs=4.5 * mass.mcse)


REMOVAL = """
data {
  int T;
  array[T] int y;
}
transformed data {
  array[T] int left;
  int gone = 0;
  for (t in 1:T) {
    left[t] = 60 - gone;
    gone += y[t];
  }
}
parameters {
  real<lower=0, upper=1> p;
}
model {
  p ~ beta(2, 4);
  y ~ binomial(left, p);
}
"""


@pytest.mark.parametrize(
    "edit",
    [
        ("60 - gone_now", "60 - gone"),
        ("+= y_now[t]", "+= y[t]"),
        ("binomial_rng(left_now[n]", "binomial_rng(left[n]"),
        ("binomial_rng(left_now[n], p)", "binomial_rng(left_now[n], p * 0.9)"),
        ("steps < y_most", "1"),
    ],
)
def test_a_fault_in_the_forward_simulation_is_caught(edit):
    model = sf.Model.from_code(REMOVAL, {"y": [18, 12, 9, 7, 4]}, engine="stanli")
    model.problem = planted(model.problem, "forward", edit)
    with pytest.warns(UserWarning, match="prior draws only"):
        assert "prior_predictive" not in model.prior_predictive().children
    with pytest.raises(sf.NotDerivableError, match="cannot simulate 'y'"):
        model.calibrate(progress=False)


AWKWARD = [
    SCHOOLS,
    WALK,
    BOUNDED,
    program(
        """
        real x;
        real z;
        """,
        """
        x ~ uniform(0, 1);
        z ~ normal(x, 1) T[0, 2];
        """,
    ),
    program(
        """
        real v;
        vector[9] x;
        """,
        """
        v ~ normal(0, 3);
        x ~ normal(0, exp(v / 2));
        """,
    ),
    program(
        """
        real<lower=0> g;
        vector<lower=0>[5] l;
        vector[5] b;
        """,
        """
        g ~ cauchy(0, 1);
        l ~ cauchy(0, 1);
        b ~ normal(0, g * l);
        """,
    ),
    program(
        """
        real<lower=0, upper=1> p;
        real<lower=0> t;
        real x;
        """,
        """
        p ~ beta(0.02, 0.02);
        t ~ gamma(0.01, 0.01);
        x ~ normal(p, t);
        """,
    ),
    program(
        """
        real phi;
        real<lower=0> s;
        vector[60] x;
        """,
        """
        phi ~ normal(0, 2);
        s ~ exponential(1);
        x[1] ~ normal(0, s);
        x[2:] ~ normal(phi * x[:59], s);
        """,
    ),
    program(
        """
        simplex[5] w;
        unit_vector[3] u;
        cholesky_factor_corr[3] L;
        """,
        """
        w ~ dirichlet(rep_vector(0.05, 5));
        L ~ lkj_corr_cholesky(1);
        """,
    ),
    program(
        """
        real a;
        real b;
        """,
        """
        a ~ double_exponential(0, 1e9);
        b ~ normal(1e-6, 1e-9);
        target += a > 0 ? 0 : -1;
        """,
    ),
    program(
        """
        real a;
        real b;
        """,
        """
        a ~ normal(0, 1);
        b ~ normal(0, 1);
        """,
        "real<lower=0> d = a - b;",
    ),
    program(
        """
        real<lower=0, upper=1> m;
        real<lower=0.1> k;
        vector<lower=0, upper=1>[10] x;
        """,
        """
        k ~ pareto(0.1, 1.5);
        x ~ beta(m * k, (1 - m) * k);
        """,
    ),
    program(
        """
        real<lower=0> a;
        ordered[4] c;
        """,
        """
        a ~ pareto(2, 1.5);
        c ~ student_t(3, 0, a);
        """,
    ),
]


@pytest.mark.parametrize("code", AWKWARD)
def test_jumps_funnels_and_rounding_are_no_faults(code):
    assert draw.draw_prior(derived.problem(code), seed=1).method == "forward"


@pytest.mark.validate
@pytest.mark.parametrize("code", AWKWARD)
def test_under_one_right_prior_in_a_thousand_is_withheld(code, monkeypatch):
    """No alarm in over 3,000 trials puts the rate under 1 in 1,000, with 95% confidence."""
    monkeypatch.setattr(draw, "WEIGHED_PROPOSALS", 2000)
    problem = derived.problem(code)
    monkeypatch.setattr(type(problem), "evaluator", remembered(type(problem).evaluator))
    assert not any(withheld(problem, seed) for seed in range(240))


def remembered(build):
    return lambda problem, code: problem.cache.get(code, lambda: build(problem, code))
