"""Programs whose form suggests another model than their value: each result is right or refused."""

import derived
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import stanflow as sf
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates import simulate

X = np.array([-1, 0.5, 1.2, 0.3, -0.4, 0.9, -1.3, 0.1])
DATA = {
    "x": X,
    "y": [0.4, 1.7, 2.1, 0.9, 0.6, 1.3, 0.2, 1.1],
    "w": np.zeros(8),
    "f": [0, 1, 0, 0, 1, 0, 1, 0],
    "k": [1, 4, 3, 1, 2, 5, 1, 2],
}
EACH = "for (n in 1:N)"


def model(statements, parameters="", functions="", data=DATA, transformed="", **options):
    code = f"""
        functions {{
          {functions}
        }}
        data {{
          int N;
          vector[N] x;
          vector[N] y;
          vector[N] w;
          array[N] int f;
          array[N] int k;
        }}
        parameters {{
          real a;
          real<lower=0> s;
          real<lower=0, upper=1> p;
          {parameters}
        }}
        transformed parameters {{
          {transformed}
        }}
        model {{
          a ~ std_normal();
          s ~ lognormal(0, 0.3);
          p ~ beta(2, 2);
          {statements}
        }}
    """
    return sf.Model.from_code(code, data, engine="stanli", **options)


def fit(statements, **options):
    return model(statements, **options).fit(draws=500, chains=2, progress=False)


def test_a_mediator_that_picks_a_branch_is_averaged_over():
    fitted = fit(
        """
        f ~ bernoulli_logit(a * x);
        for (n in 1:N) {
          if (f[n]) {
            y[n] ~ normal(p, s);
          } else {
            y[n] ~ normal(5, s);
          }
        }
        """
    )
    a, p = (fitted.posterior[name].values[..., None] for name in "ap")
    chance = expit(a * [2, -2])
    means = fitted.predict({"x": [2, -2]}, expected=True)["y"]
    np.testing.assert_allclose(means, chance * p + (1 - chance) * 5)


def test_a_limit_that_was_constant_in_the_fit_follows_its_column():
    fitted = fit("""
        y ~ normal(a, s);
        for (n in 1:N) {
          target += -log(Phi((a - w[n]) / s));
        }
    """)
    a, s = (fitted.posterior[name].values[..., None] for name in "as")
    true = stats.truncnorm.mean(([1.5, 0] - a) / s, np.inf, a, s)
    np.testing.assert_allclose(fitted.predict({"w": [1.5, 0]}, expected=True)["y"], true, rtol=1e-6)


def test_a_range_that_suited_the_fit_by_coincidence_is_not_used_at_new_rows():
    statements = """
        k ~ poisson(s);
        for (n in 1:N) {
          target += -log1m(poisson_cdf(2 * f[n] - 2 | s));
        }
    """
    fitted = fit(statements, data=DATA | {"f": [1] * 8})
    assert fitted.predict({"f": [1, 1]})["k"].min() == 1
    with pytest.raises(sf.NotDerivableError, match="new rows"):
        fitted.predict({"f": [1, 3]})


@pytest.mark.parametrize(
    "statements",
    [
        """
        y ~ normal(a + p * x, s);
        x ~ normal(0.9 * y, s);
        """,
        "y ~ normal(a + p * y[{2, 1, 4, 3, 6, 5, 8, 7}], s);",
        "for (n in 2:N - 1) f[n] ~ bernoulli_logit(a + p * (f[n - 1] + f[n + 1]));",
    ],
)
def test_values_that_read_each_other_in_a_cycle_have_no_evidence(statements):
    with pytest.raises(sf.NotDerivableError, match="cycle"):
        fit(statements).evidence()


@pytest.mark.parametrize("rows", [8, 160])
@pytest.mark.parametrize("lag", ["y[n - 1]", "y[n + 1]"])
def test_a_series_in_either_direction_has_no_cycle(lag, rows):
    data = {name: np.resize(column, rows) for name, column in DATA.items()}
    fitted = fit(f"for (n in 2:N - 1) y[n] ~ normal(a + p * {lag}, s);", data=data)
    assert np.isfinite(fitted.evidence(mcse=0.1).log_value)


@pytest.mark.parametrize(
    ("statements", "parameters"),
    [
        (
            """
            k ~ poisson(s);
            target += -4 * log1m_exp(-s);
            """,
            "",
        ),
        (
            """
            y ~ exponential(s);
            target += -3 * s * 2.5;
            """,
            "",
        ),
        ("z ~ normal((2 * to_vector(f) - 1) * a, 1);", "vector<lower=0>[N] z;"),
        (
            """
            y ~ normal(a, s);
            (z - a) / s ~ std_normal();
            target += -3 * log(s);
            """,
            "vector<lower=2.5>[3] z;",
        ),
        ("a ~ normal(y, 1 + w);", ""),
    ],
)
def test_what_may_be_likelihood_is_not_drawn_as_prior(statements, parameters):
    with pytest.raises(sf.NotDerivableError):
        model(statements, parameters).prior_predictive(draws=10)


def test_a_comment_settles_it():
    drawn = model("""
        y ~ normal(a, s);
        target += -a^4; // @prior
    """).prior_predictive(draws=4000)
    total = stats.norm.expect(lambda a: np.exp(-(a**4)))
    true = stats.norm.expect(lambda a: a**2 * np.exp(-(a**4))) / total
    squares = drawn["prior"]["a"].values ** 2
    assert abs(squares.mean() - true) < 4.5 * squares.std() / np.sqrt(squares.size)


def test_a_generator_of_the_users_must_match_the_density():
    functions = """
        real bell_lpdf(real y, real m, real s) {
          return normal_lpdf(y | m, s);
        }
        real bell_rng(real m, real s) {
          return normal_rng(m, 1.5 * s);
        }
    """
    with pytest.raises(sf.NotDerivableError, match="failed verification"):
        fit(f"{EACH} y[n] ~ bell(a, s);", functions=functions).posterior_predictive()


def test_a_density_of_a_whole_vector_by_hand_has_no_evidence():
    functions = """
        real bell_lpdf(vector y, real m) {
          return -dot_self(y - m) / 2;
        }
    """
    with pytest.raises(sf.NotDerivableError, match="constants"):
        fit("y ~ bell(a);", functions=functions).evidence()


def test_a_cured_share_keeps_its_terms():
    fitted = fit(
        """
        for (n in 1:N) {
          if (f[n]) {
            target += log1m(p) + exponential_lpdf(y[n] | s);
          } else {
            target += log_sum_exp(log(p), log1m(p) + exponential_lccdf(y[n] | s));
          }
        }
        """
    )
    p, s = (fitted.posterior[name].values[..., None] for name in "ps")
    waiting = (1 - p) * np.exp(-s * DATA["y"])
    true = np.log(np.where(DATA["f"], s * waiting, p + waiting))
    np.testing.assert_allclose(fitted.log_likelihood()["y"], true)


@pytest.mark.parametrize(
    "statements",
    [
        "y ~ normal(mean(y), s);",
        "k ~ poisson(sum(k) * softmax(a * x));",
        "k ~ binomial(max(k), p);",
        "for (n in 2:N) y[n] ~ normal(a + p * (y[n - 1] - mean(y)), s);",
        "y[2:] ~ normal(mean(y[2:]), s);",
    ],
)
def test_a_law_that_reads_a_summary_of_its_own_outcome_has_no_evidence(statements):
    with pytest.raises(sf.NotDerivableError, match=r"summary of|cycle"):
        fit(statements).evidence()


def test_the_evidence_of_a_standardised_outcome_says_that_it_uses_the_data_twice():
    assert "data twice" in repr(fit("(y - mean(y)) / sd(y) ~ normal(a, s);").evidence(mcse=0.1))


@pytest.mark.parametrize(
    ("transformed", "statements"),
    [
        ("vector<lower=0>[N] z = y - p;", "z ~ lognormal(a, s);"),
        ("real<upper=min(y)> t = p;", "y - t ~ lognormal(a, s);"),
        (
            "",
            """
            for (n in 1:N) {
              if (y[n] < p) {
                reject("below");
              }
            }
            y - p ~ lognormal(a, s);
            """,
        ),
    ],
)
def test_a_constraint_that_reads_the_outcome_is_a_bound_on_the_prior(transformed, statements):
    inits = {"p": 0.1}
    fitted = model(statements, transformed=transformed, outcomes="y").fit(draws=50, inits=inits)
    for result in (fitted.evidence, fitted.loo):
        with pytest.raises(sf.NotDerivableError, match="bounds"):
            result()


def test_a_constraint_that_cannot_bind_is_none():
    scale = """
        vector<lower=0>[N] v;
        v[1] = s;
        for (n in 2:N) {
          v[n] = sqrt(s + p * square(y[n - 1]));
        }
    """
    (outcome,) = model("y ~ normal(a, v);", transformed=scale).problem.outcomes
    assert outcome.feeds == {"likelihood"}


@pytest.mark.parametrize(
    ("statements", "sd"),
    [
        (
            """
            x ~ normal(3 * a, 1);
            y ~ normal(mean(x), 0.1);
            """,
            np.sqrt(9 + 1 / 8 + 0.01),
        ),
        (
            """
            y[1:2] ~ normal(0, 3);
            y[3:] ~ normal(mean(y[1:2]), 0.1);
            """,
            np.sqrt(4.5 + 0.01),
        ),
    ],
)
def test_a_summary_that_later_values_can_wait_for_follows_the_simulation(statements, sd):
    drawn = model(statements).prior_predictive(draws=2000)["prior_predictive"]["y"].values[..., -1]
    derived.assert_follows(drawn.ravel(), stats.norm(0, sd).cdf)


@pytest.mark.parametrize(
    "step", ["(k[n] == 1)", "(k[n] > 0 && k[n] < 2)", "{0, 1}[min(k[n], 1) + 1]"]
)
def test_a_step_in_a_drawn_mediator_has_no_expected_value_at_its_mean(step):
    fitted = fit(f"""
        k ~ poisson(exp(1 + a * x));
        for (n in 1:N) {{
          y[n] ~ normal(p + 5 * {step}, s);
        }}
    """)
    with pytest.raises(sf.NotDerivableError, match="not linear"):
        fitted.predict({"x": [0.1]}, expected=True)


def test_a_setting_cannot_change_a_summary_of_the_fitted_rows():
    code = """
        data {
          int N;
          vector[N] x;
          vector[N] y;
          real price;
          real extra;
        }
        transformed data {
          vector[N] cost = price * x;
        }
        parameters {
          real b;
        }
        model {
          b ~ std_normal();
          y ~ normal(b * (cost - mean(cost)) + extra, 1);
        }
    """
    data = {"x": X, "y": DATA["y"], "price": 1, "extra": 0}
    fitted = sf.Model.from_code(code, data, engine="stanli").fit(draws=50)
    means = fitted.predict({"x": [2.0], "extra": 3}, expected=True)["y"][..., 0]
    np.testing.assert_allclose(means, fitted.posterior["b"] * (2 - X.mean()) + 3)
    with pytest.raises(sf.DataError, match="cannot change 'price'"):
        fitted.predict({"x": [2.0], "price": 2})


def test_an_unseen_group_is_not_drawn_past_a_bound_that_pulls_on_it():
    code = """
        data {
          int N, J;
          array[N] int<lower=1, upper=J> g;
          vector[N] y;
        }
        parameters {
          vector[J] u;
          vector<lower=0>[J] v;
        }
        model {
          u ~ normal(0, 2);
          v ~ normal(u, 1)%s;
          y ~ normal(v[g], 1);
        }
    """
    data = {"g": list("aabbccdd"), "y": DATA["y"]}
    pulled, cut = (sf.Model.from_code(code % t, data, engine="stanli") for t in ("", " T[0, ]"))
    with pytest.raises(sf.NotDerivableError, match="bounds pull"):
        pulled.fit(draws=50).predict({"g": ["e"]}, new_levels=True)
    means = cut.fit(draws=500).predict({"g": ["e"]}, new_levels=True, expected=True)["y"]
    u = stats.norm.ppf(np.linspace(0, 1, 2001)[1:-1], scale=2)
    derived.assert_mean(means.values.ravel(), stats.truncnorm.mean(-u, np.inf, u).mean())


@pytest.mark.parametrize(
    ("parameters", "prior"),
    [
        ("real u;", "target += log(exp(normal_lpdf(u | 0, 1)) + exp(normal_lpdf(u | 20, 1)));"),
        ("real u;", "abs(u - 5) ~ normal(5, 0.5);"),
        ("vector[4] u;", "target += log_sum_exp(normal_lpdf(u | 0, 1), normal_lpdf(u | 12, 1));"),
        (
            "real u;",
            """
            u ~ std_normal();
            target += log1p_exp(7 * u - 24.5); // @prior
            """,
        ),
    ],
)
def test_prior_draws_that_miss_a_mode_are_not_trusted(parameters, prior):
    problem = model(f"{prior} y ~ normal(a, s);", parameters).problem
    drawn = draw_prior(problem, seed=1)
    assert not drawn.trusted or drawn.values["u"].max() > 6


@pytest.mark.parametrize(
    "statements",
    [
        """
        for (n in 1:N) {
          if (k[n] == 5) {
            target += poisson_lccdf(4 | exp(a * x[n]));
          } else {
            k[n] ~ poisson(exp(a * x[n]));
          }
        }
        """,
        """
        (y - a * x) / s ~ std_normal();
        target += -N * log(s);
        """,
    ],
)
def test_a_law_that_is_inverted_reads_its_predictors_from_the_new_rows(statements):
    name = "k" if "k[n]" in statements else "y"
    fitted = fit(statements, outcomes=name)
    eta = 2 * fitted.posterior["a"].values
    true = stats.poisson.sf(np.arange(5), np.exp(eta)[..., None]).sum(-1) if name == "k" else eta
    means = fitted.predict({"x": [2.0]}, expected=True)[name][..., 0]
    np.testing.assert_allclose(means, true, atol=1e-4)


HAZARD = """
    real hazard_lpdf(real t, int event, real eta, real shape) {
      return event * (log(shape) + (shape - 1) * log(t) + eta) - exp(eta) * t^shape;
    }
"""


@pytest.mark.slow
def test_a_few_censored_rows_are_found_inside_a_density_of_ones_own():
    y = np.random.default_rng(0).weibull(2, 60) + 0.02
    data = {"y": y, "x": y, "w": y, "f": [0] * 3 + [1] * 57, "k": [1] * 60}
    fitted = fit(f"{EACH} y[n] ~ hazard(f[n], a, s);", functions=HAZARD, data=data)
    a, s = (fitted.posterior[name].values[..., None] for name in "as")
    drawn = fitted.posterior_predictive()["posterior_predictive"]["y"].values[..., :3]
    assert stats.kstest((np.exp(a) * drawn**s).ravel(), stats.expon.cdf).pvalue > 1e-3


def test_a_flag_that_the_fit_never_saw_is_not_drawn_from_as_a_density():
    statements = f"{EACH} y[n] ~ hazard(f[n], a, s);"
    fitted = fit(statements, functions=HAZARD, data=DATA | {"f": [1] * 8})
    with pytest.raises(sf.NotDerivableError, match="new rows"):
        fitted.predict({"f": [0, 1]})


def test_each_row_that_is_inverted_must_add_up_to_one():
    problem = model(f"{EACH} y[n] ~ hazard(f[n], a, s);", "", HAZARD, DATA | {"f": [1] * 8}).problem
    draws = {"a": np.linspace(1, 2, 20), "s": np.ones(20), "p": np.full(20, 0.5)}
    with pytest.raises(sf.NotDerivableError, match="does not add up to 1"):
        simulate.replicates(problem.with_data(f=np.arange(8) % 2), draws, seed=1)


@pytest.mark.parametrize(
    ("start", "row"), [("y[1]", 1), ("mean(head(y, 2))", 1), ("y[6]", 6), ("y[N]", 8)]
)
def test_a_series_that_starts_at_one_of_its_own_values_is_refused(start, row):
    fitted = fit(f"""
        real at = {start};
        for (n in 1:N) {{
          y[n] ~ normal(at, s);
          at += p * (y[n] - at);
        }}
    """)
    with pytest.raises(sf.NotDerivableError, match=f"observation {row} reads its own value"):
        fitted.log_likelihood()


CHECKED = """
    real checked(real v) {
      if (v > 0.5) {
        reject("too large");
      }
      return v;
    }
"""


@pytest.mark.parametrize(
    "statements",
    [
        "y ~ normal(checked(a), s);",
        """
        real m = 2 * checked(a);
        y ~ normal(m, s);
        """,
        "y ~ normal(N > 0 && checked(a) < 9 ? a : checked(-a), s);",
    ],
)
def test_a_reject_inside_a_function_cuts_the_prior(statements):
    drawn = draw_prior(model(statements, functions=CHECKED).problem, seed=1)
    assert stats.kstest(drawn.values["a"], stats.truncnorm(-np.inf, 0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "transformed",
    ["real gap = checked(a - max(y));", "ordered[2] both = [a, max(y)]';"],
)
def test_an_outcome_that_constrains_a_parameter_in_any_way_leaves_no_evidence(transformed):
    fitted = fit("y ~ normal(a, s);", functions=CHECKED, transformed=transformed)
    with pytest.raises(sf.NotDerivableError):
        fitted.evidence()


def test_a_summary_as_a_truncation_point_leaves_no_evidence():
    with pytest.raises(sf.NotDerivableError, match="summary of 'y' itself"):
        fit(f"{EACH} y[n] ~ normal(a, s) T[, max(y)];").evidence()


@pytest.mark.parametrize("part", ["head(y, 4)", "segment(y, 1, 4)"])
def test_a_baseline_follows_the_draws_however_it_is_cut(part):
    made = model(f"""
        y[1:4] ~ normal(a, 1);
        y[5:N] ~ normal(mean({part}), 1);
    """).prior_predictive()
    last = made["prior_predictive"]["y"].values[..., -1].ravel()
    assert stats.kstest(last, stats.norm(0, 1.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("bound", "check"), [("<lower=0>", ""), ("", 'if (min(rate) < 0) reject("negative");')]
)
def test_an_unseen_group_is_not_drawn_past_a_constraint_made_elsewhere(bound, check):
    code = f"""
        data {{
          int N, J;
          array[N] int<lower=1, upper=J> g;
          vector[N] y;
        }}
        parameters {{
          vector[J] v;
        }}
        transformed parameters {{
          vector{bound}[J] rate = 0.5 + v;
        }}
        model {{
          v ~ std_normal();
          {check}
          y ~ normal(rate[g], 1);
        }}
    """
    data = {"g": list("aaaabbbb"), "y": DATA["y"]}
    fitted = sf.Model.from_code(code, data, engine="stanli").fit(draws=50)
    with pytest.raises(sf.NotDerivableError, match="constraint cuts its range"):
        fitted.predict({"g": ["c"]}, new_levels=True)


@pytest.mark.parametrize(
    "statements",
    [
        "y[2:N] - p * y[1:(N - 1)] ~ normal(a, s);",
        "-p * head(y, N - 1) + tail(y, N - 1) ~ normal(a, s);",
        "for (n in 1:(N - 1)) y[n + 1] - p * y[n] ~ normal(a, s);",
        "for (n in 2:N) -p * y[n - 1] + y[n] ~ normal(a, s);",
    ],
)
def test_a_difference_describes_its_latest_element(statements):
    fitted, y = fit(statements), np.array(DATA["y"])
    a, s, p = (fitted.posterior[name].values[..., None] for name in "asp")
    terms = fitted.log_likelihood()["y"].values
    np.testing.assert_allclose(terms[..., 1:], stats.norm.logpdf(y[1:], a + p * y[:-1], s))
    drawn = fitted.posterior_predictive()["posterior_predictive"]["y"].values[..., 1:]
    assert stats.kstest(((drawn - a - p * y[:-1]) / s).ravel(), stats.norm.cdf).pvalue > 1e-3


def test_a_mean_is_whole_or_refused_where_a_latent_sum_is_cut_short():
    statements = """
        for (n in 1:N) {
          vector[20] lp;
          for (m in 0:19) {
            lp[m + 1] = poisson_log_lpmf(m | 0.2 * a * x[n])
                + binomial_lpmf(k[n] | 5, 1 - 0.99 * (1 - p)^m);
          }
          target += log_sum_exp(lp);
        }
    """
    fitted = fit(statements)
    a, p = (fitted.posterior[name].values[..., None] for name in "ap")
    x = 5 * np.log(4) / a.max()  # at most four are expected, and 1e-8 of the mass is cut off
    means = fitted.predict({"x": [x]}, expected=True)["k"]
    np.testing.assert_allclose(means, 5 * (1 - 0.99 * np.exp(-np.exp(0.2 * a * x) * p)), rtol=1e-5)
    with pytest.raises(sf.NotDerivableError):
        fitted.predict({"x": [2 * x]}, expected=True)
