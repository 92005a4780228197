"""Prior draws come from the prior that Stan really uses."""

import derived
import numpy as np
import pytest
from scipy import integrate, stats

import stanflow as sf
from stanflow.quantities.prior.draw import draw_prior

norm = stats.norm


def prior(parameters, model, transformed="", draws=3000):
    code = f"""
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
    return draw_prior(derived.problem(code), draws, seed=1)


def from_density(density, low, high):
    grid = np.linspace(low, high, 20_001)
    below = integrate.cumulative_trapezoid(density(grid), grid, initial=0)
    return lambda v: np.interp(v, grid, below / below[-1])


@pytest.mark.parametrize(
    ("parameters", "model", "cdf", "log_mass"),
    [
        ("real<lower=0> x;", "x ~ normal(0, 1);", stats.halfnorm.cdf, np.log(0.5)),
        ("real<lower=0> x;", "x ~ normal(0, 1) T[0, ];", stats.halfnorm.cdf, 0),
        ("real<lower=5> x;", "x ~ normal(0, 1);", stats.truncnorm(5, np.inf).cdf, norm.logsf(5)),
        ("real<lower=2, upper=5> x;", "", stats.uniform(2, 3).cdf, np.log(3)),
        ("real<offset=9, multiplier=4> x;", "x ~ normal(0, 1);", norm.cdf, 0),
        ("real<lower=0, upper=1> x;", "x ~ uniform(-1, 3);", stats.uniform.cdf, np.log(0.25)),
        (
            "real x;",
            """
            x ~ normal(0, 1);
            if (x < 0)
              reject("no");
            """,
            stats.halfnorm.cdf,
            np.log(0.5),
        ),
        (
            "real<lower=0> x;",
            "target += student_t_lpdf(x | 3, 0, 1) - 1 * student_t_lccdf(0 | 3, 0, 1);",
            lambda v: 2 * stats.t.cdf(v, 3) - 1,
            0,
        ),
        # Bounds do not renormalise, so they pull on the parameter above; T[] does.
        (
            """
            real x;
            real<lower=0> z;
            """,
            """
            x ~ normal(0, 1);
            z ~ normal(x, 1);
            """,
            stats.skewnorm(1).cdf,
            np.log(0.5),
        ),
        (
            """
            real x;
            real<lower=0> z;
            """,
            """
            x ~ normal(0, 1);
            z ~ normal(x, 1) T[0, ];
            """,
            norm.cdf,
            0,
        ),
        (
            """
            real x;
            real<lower=x> z;
            """,
            """
            x ~ normal(0, 1);
            z ~ normal(0, 1);
            """,
            stats.skewnorm(-1).cdf,
            np.log(0.5),
        ),
        (
            """
            real<lower=0, upper=1> x;
            real<lower=0, upper=1 - x> z;
            """,
            "",
            stats.beta(1, 2).cdf,
            np.log(0.5),
        ),
        (
            """
            real x;
            real z;
            """,
            """
            x ~ normal(z, 1);
            z ~ normal(0, 1);
            """,
            norm(0, np.sqrt(2)).cdf,
            0,
        ),
        ("ordered[3] x;", "x ~ normal(0, 1);", lambda v: 1 - norm.sf(v) ** 3, -np.log(6)),
        (
            "positive_ordered[2] x;",
            "x ~ normal(0, 1);",
            lambda v: 1 - stats.halfnorm.sf(v) ** 2,
            -np.log(8),
        ),
        (
            "ordered[2] x;",
            "x ~ normal([1, 0]', 1);",
            from_density(lambda v: norm.pdf(v, 1) * norm.sf(v), -8, 8),
            norm.logsf(1 / np.sqrt(2)),
        ),
        (
            "ordered[2] x;",
            """
            real m = 1;
            for (i in 1:2) {
              x[i] ~ normal(m, 1);
              m -= 1;
            }
            """,
            from_density(lambda v: norm.pdf(v, 1) * norm.sf(v), -8, 8),
            norm.logsf(1 / np.sqrt(2)),
        ),
        (
            "real<lower=-pi(), upper=pi()> x;",
            "x ~ von_mises(3, 2);",
            from_density(lambda v: np.exp(2 * np.cos(v - 3)), -np.pi, np.pi),
            0,
        ),
        ("vector[2] x;", "x ~ multi_student_t(4, [0, 0]', identity_matrix(2));", stats.t(4).cdf, 0),
        (
            """
            real x;
            vector[3 - 3] z;
            """,
            "x ~ normal(0, 1);",
            norm.cdf,
            0,
        ),
        ("simplex[3] x;", "", stats.beta(1, 2).cdf, -np.log(2)),
        ("simplex[40] x;", "x ~ dirichlet(rep_vector(0.3, 40));", stats.beta(0.3, 11.7).cdf, 0),
        (
            "vector[3] x;",
            """
            x[3] ~ normal(0, 1);
            x[1:2] ~ normal(x[3], 1);
            """,
            norm(0, np.sqrt(2)).cdf,
            0,
        ),
        ("matrix[2, 3] x;", "to_vector(x) ~ logistic(0, 1);", stats.logistic.cdf, 0),
        ("sum_to_zero_vector[4] x;", "x ~ normal(0, 2);", norm(0, np.sqrt(3)).cdf, None),
        ("unit_vector[3] x;", "", stats.uniform(-1, 2).cdf, None),
    ],
)
def test_forward_draws(parameters, model, cdf, log_mass):
    drawn = prior(parameters, model)
    assert drawn.method == "forward"
    derived.assert_follows(drawn.values["x"].reshape(3000, -1)[:, 0], cdf)
    if log_mass is not None:
        assert drawn.log_mass == pytest.approx(log_mass, abs=4.5 * drawn.log_mass_mcse + 1e-9)


def test_a_bound_on_a_transformed_parameter_rejects_the_whole_draw():
    drawn = prior(
        """
        real x;
        real z;
        """,
        """
        x ~ normal(0, 1);
        z ~ normal(0, 1);
        """,
        "real<lower=0> d = x - z;",
    )
    derived.assert_follows(drawn.values["x"], stats.skewnorm(1).cdf)
    np.testing.assert_allclose(drawn.values["d"], drawn.values["x"] - drawn.values["z"])


def test_a_funnel_is_drawn_forward_down_to_its_neck():
    drawn = prior(
        """
        real v;
        vector[9] x;
        """,
        """
        v ~ normal(0, 3);
        x ~ normal(0, exp(v / 2));
        """,
    )
    derived.assert_follows(drawn.values["v"], norm(0, 3).cdf)


def test_a_random_walk_is_drawn_step_by_step():
    drawn = prior(
        "vector[9] x;",
        """
        x[1] ~ normal(0, 1);
        x[2:9] ~ normal(x[1:8], 1);
        """,
    )
    assert drawn.method == "forward"
    derived.assert_follows(drawn.values["x"][:, 8], norm(0, 3).cdf)


@pytest.mark.parametrize(
    ("parameters", "model", "eta"),
    [
        ("corr_matrix[3] R;", "", 1),
        ("corr_matrix[3] R;", "R ~ lkj_corr(2);", 2),
        ("cholesky_factor_corr[3] R;", "R ~ lkj_corr_cholesky(2);", 2),
    ],
)
def test_correlations(parameters, model, eta):
    drawn = prior(parameters, model)
    matrices = drawn.values["R"]
    matrices = matrices @ matrices.transpose(0, 2, 1) if "cholesky" in model else matrices
    assert drawn.acceptance == 1
    derived.assert_follows(matrices[:, 1, 2], stats.beta(eta + 0.5, eta + 0.5, -1, 2).cdf)


@pytest.mark.parametrize(
    ("model", "sd"),
    [
        ("2 * x ~ normal(0, 1);", 0.5),
        (
            """
            x ~ normal(0, 1);
            x ~ normal(0, 1);
            """,
            np.sqrt(0.5),
        ),
    ],
)
def test_other_proper_priors_are_sampled(model, sd):
    drawn = prior("real x;", model, draws=500)
    assert (drawn.method, drawn.trusted) == ("nuts", True)
    derived.assert_follows(drawn.values["x"], norm(0, sd).cdf)


def test_only_the_parameters_that_need_it_are_sampled():
    model = """
    2 * x ~ normal(0, 1);
    v ~ normal(x, 3);
    z ~ normal(0, exp(v / 2));
    """
    drawn = prior(
        """
        real x;
        real v;
        vector[9] z;
        """,
        model,
        "real d = v - x;",
        draws=1000,
    )
    assert (drawn.method, drawn.trusted) == ("nuts", True)
    derived.assert_follows(drawn.values["v"], norm(0, np.sqrt(9.25)).cdf)
    np.testing.assert_allclose(drawn.values["d"], drawn.values["v"] - drawn.values["x"])


@pytest.mark.parametrize(
    ("parameters", "model"),
    [
        ("real x;", ""),
        (
            """
            real<lower=0> x;
            real z;
            """,
            "z ~ normal(0, x);",
        ),
        ("real<lower=0> x;", "target += -log(x);"),
        ("vector[2] x;", "x[1] ~ normal(0, 1);"),
        ("vector[5] x;", "x[2:5] ~ normal(x[1:4], 1);"),
        ("vector[2] x;", "x[1] - x[2] ~ normal(0, 1);"),
        ("ordered[2] x;", ""),
    ],
)
def test_an_improper_prior_is_refused_by_name(parameters, model):
    with pytest.raises(sf.NotDerivableError, match=r"improper.*'x'"):
        prior(parameters, model)


def test_overflowing_counts_are_kept_and_counted():
    code = """
    data {
      int y;
    }
    parameters {
      real a;
    }
    model {
      a ~ normal(0, 15);
      y ~ poisson_log(a);
    }
    """
    with pytest.warns(UserWarning, match="of 4,000 draws gave no replicate"):
        tree = sf.Model.from_code(code, {"y": 1}, engine="stanli").prior_predictive(draws=4000)
    failed = np.isnan(tree["prior_predictive"]["y"].values[0])
    np.testing.assert_array_equal(failed, tree["prior"]["a"].values[0] > 30 * np.log(2))
    assert tree["prior_predictive"].attrs["failed_draws"] == failed.sum() > 0


def assert_like(draws, truth):
    """Against a far larger sample from NumPy."""
    truth = np.sort(truth)
    derived.assert_follows(draws, lambda v: truth.searchsorted(v, "right") / len(truth))


START, REST = "x[1] ~ normal(1, 0.5);", "x[2:5] ~ normal(m[2:5], 0.5);"
MEANS = "for (t in 2:5) m[t] = 0.8 * fmax(x[t - 1], 0);"


@pytest.mark.parametrize(
    ("transformed", "model"),
    [
        (
            f"""
            vector[5] m;
            m[1] = 1;
            {MEANS}
            """,
            "x ~ normal(m, 0.5);",
        ),
        (
            "",
            f"""
            vector[5] m;
            {MEANS}
            {START}
            {REST}
            """,
        ),
        (
            "",
            f"""
            vector[5] m;
            {MEANS}
            {REST}
            {START}
            """,
        ),
        (
            "",
            f"""
            vector[5] m;
            for (t in 2:5)
              m[t] = x[t - 1] > 0 ? 0.8 * x[t - 1] : 0;
            {START}
            {REST}
            """,
        ),
        (
            "",
            f"""
            vector[5] m;
            for (t in 2:5) {{
              if (x[t - 1] > 0)
                m[t] = 0.8 * x[t - 1];
              else
                m[t] = 0;
            }}
            {START}
            {REST}
            """,
        ),
        (
            "",
            f"""
            vector[5] m = rep_vector(0, 5);
            for (t in 1:4) {{
              real kept = fmax(x[t], 0);
              m[t + 1] += 0.8 * kept;
            }}
            {START}
            {REST}
            """,
        ),
        (
            """
            vector[5] m;
            m[1] = 1;
            m[2:5] = 0.8 * fmax(x[1:4], 0);
            """,
            "x ~ normal(m, 0.5);",
        ),
        ("vector[5] m = append_row(1, 0.8 * fmax(head(x, 4), 0));", "x ~ normal(m, 0.5);"),
        ("", "x ~ normal(append_row(1, 0.8 * fmax(x[1:4], 0)), 0.5);"),
        (
            """
            vector[5] kept = fmax(x, 0);
            vector[5] m = 0.8 * kept;
            """,
            f"""
            {START}
            for (t in 2:5)
              x[t] ~ normal(m[t - 1], 0.5);
            """,
        ),
        (
            """
            vector[5] kept;
            vector[5] m;
            m[1] = 1;
            for (t in 1:5)
              kept[t] = fmax(x[t], 0);
            for (t in 2:5)
              m[t] = 0.8 * kept[t - 1];
            """,
            """
            for (t in 1:5) {
              real centre = m[t];
              x[t] ~ normal(centre, 0.5);
            }
            """,
        ),
        (
            f"""
            vector[5] m;
            m[1] = 1;
            {MEANS}
            """,
            """
            x[1] ~ normal(m[1], 0.5);
            x[2] ~ normal(m[2], 0.5);
            x[3:5] ~ normal(m[3:5], 0.5);
            """,
        ),
        (
            "",
            """
            real m = 1;
            for (t in 1:5) {
              x[t] ~ normal(m, 0.5);
              m = 0.8 * fmax(x[t], 0);
            }
            """,
        ),
        (
            "",
            """
            for (t in 1:5) {
              if (t == 1)
                x[t] ~ normal(1, 0.5);
              else
                x[t] ~ normal(0.8 * fmax(x[t - 1], 0), 0.5);
            }
            """,
        ),
    ],
)
def test_a_state_is_drawn_before_it_is_read(transformed, model):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 0.5, 400_000)
    for _ in range(4):
        x = rng.normal(0.8 * np.maximum(x, 0), 0.5)
    drawn = prior("vector[5] x;", model, transformed)
    assert (drawn.method, drawn.acceptance) == ("forward", 1)
    assert drawn.log_mass == pytest.approx(0, abs=1e-9)
    assert_like(drawn.values["x"][:, 4], x)


@pytest.mark.parametrize(
    ("parameters", "transformed", "model"),
    [
        (
            "matrix[2, 4] x;",
            """
            matrix[2, 4] m;
            for (i in 1:2) {
              m[i, 1] = 0;
              for (t in 2:4)
                m[i, t] = x[i, t - 1];
            }
            """,
            "for (i in 1:2) x[i] ~ normal(m[i], 1);",
        ),
        (
            "array[2] vector[4] x;",
            "",
            """
            for (i in 1:2) {
              vector[4] m;
              m[1] = 0;
              m[2:] = x[i, 1:3];
              x[i] ~ normal(m, 1);
            }
            """,
        ),
        (
            "array[4] vector[2] x;",
            """
            array[4] vector[2] m;
            m[1] = [0, 0]';
            for (t in 2:4)
              m[t] = identity_matrix(2) * x[t - 1];
            """,
            "x ~ multi_normal(m, identity_matrix(2));",
        ),
        (
            "vector[4] x;",
            """
            vector[4] m;
            m[1] = 0;
            for (t in 2:4)
              m[t] = m[t - 1] + (x[t - 1] - m[t - 1]);
            """,
            "x ~ normal(m, 1);",
        ),
    ],
)
def test_states_of_several_axes_and_filters_are_drawn_forward(parameters, transformed, model):
    drawn = prior(parameters, model, transformed)
    assert (drawn.method, drawn.acceptance) == ("forward", 1)
    derived.assert_follows(drawn.values["x"].reshape(3000, -1)[:, -1], norm(0, 2).cdf)


def test_a_value_that_is_still_read_too_early_is_corrected_by_the_weight():
    model = """
    vector[2] m;
    real last = 0;
    for (t in 1:2) {
      m[t] = 0.1 * last;
      last = x[t] > 0;
    }
    x ~ normal(m, 1);
    """
    drawn = prior("vector[2] x;", model, draws=20_000)
    assert drawn.method == "forward"
    assert drawn.acceptance < 1
    first, second = drawn.values["x"].T
    derived.assert_mean(second[first > 0], 0.1)


def test_a_prior_that_overflows_says_so_and_keeps_its_mass():
    code = """
    parameters {
      real<lower=0> tau;
      real x;
    }
    model {
      tau ~ gamma(0.001, 0.001);
      x ~ normal(0, inv_sqrt(tau));
    }
    """
    drawn = draw_prior(derived.problem(code), seed=1)
    assert drawn.method == "forward"
    assert drawn.lost == pytest.approx(stats.gamma(0.001, scale=1000).cdf(5e-321), abs=0.03)
    assert drawn.log_mass == pytest.approx(0, abs=1e-9)
    with pytest.warns(UserWarning, match="overflow and are left out"):
        sf.Model.from_code(code, engine="stanli").prior_predictive()


def test_what_the_terms_of_many_parameters_share_is_written_once():
    def program(size):
        names = [f"b{k}" for k in range(size // 5)]
        chain = "".join(f"real s{k + 1} = s{k} + 1;" for k in range(size))
        declared = "".join(f"real {b};" for b in names)
        priors = "".join(f"{b} ~ normal(0, s{size});" for b in names)
        code = f"""
        parameters {{
          real<lower=0> s0;
          {declared}
        }}
        model {{
          s0 ~ exponential(1);
          {chain}
          {priors}
        }}
        """
        return derived.problem(code).derivation.prior_draws

    assert len(program(100)) < 2.2 * len(program(50))


def test_the_replicates_of_an_outcome_that_is_not_declared_are_labelled():
    code = """
    data {
      vector[3] y;
      int C;
      real U;
    }
    parameters {
      real a;
    }
    model {
      a ~ normal(0, 1);
      y ~ normal(a, 1);
      target += C * normal_lccdf(U | a, 1);
    }
    """
    model = sf.Model.from_code(code, {"y": [0.1, 0.5, 0.9], "C": 2, "U": 2.0}, engine="stanli")
    replicates = model.prior_predictive(draws=2000)["prior_predictive"]
    derived.assert_follows(replicates["y"].values[0, :, 0], norm(0, np.sqrt(2)).cdf)


@pytest.mark.parametrize(
    ("parameters", "model", "cdf"),
    [
        (
            "real x;",
            "target += log_mix(0.3, normal_lpdf(x | 0, 0.01), normal_lpdf(x | 30, 5));",
            lambda v: 0.3 * norm.cdf(v, 0, 0.01) + 0.7 * norm.cdf(v, 30, 5),
        ),
        (
            "vector<lower=0>[20] x;",
            """
            for (k in 1:20)
              target += log_sum_exp(normal_lpdf(x[k] | 0, 1) + log(2),
                  exponential_lpdf(x[k] | 0.1));
            """,
            lambda v: (stats.halfnorm.cdf(v) + stats.expon.cdf(v, scale=10)) / 2,
        ),
        (
            "vector[9] x;",
            """
            x[1] ~ normal(0, 1);
            x[2:] - x[:8] ~ normal(1, 1);
            """,
            norm(8, 3).cdf,
        ),
        (
            "vector[4] x;",
            """
            x[1:2] ~ normal(0, 1);
            for (t in 3:4)
              x[t] - 2 * x[t - 1] + x[t - 2] ~ normal(0, 1);
            """,
            norm(0, np.sqrt(18)).cdf,
        ),
        (
            """
            vector[4] x;
            vector[4] z;
            """,
            """
            x[1] ~ normal(0, 1);
            z[1] ~ normal(5, 1);
            for (t in 2:4) {
              x[t] ~ normal(z[t - 1], 1);
              z[t] ~ normal(x[t - 1], 1);
            }
            """,
            norm(5, 2).cdf,
        ),
    ],
)
def test_mixtures_differences_and_coupled_states_are_drawn_forward(parameters, model, cdf):
    drawn = prior(parameters, model)
    assert (drawn.method, drawn.acceptance) == ("forward", 1)
    derived.assert_follows(drawn.values["x"].reshape(3000, -1)[:, -1], cdf)


@pytest.mark.parametrize(("far", "trusted"), [(30, False), (2, True)])
def test_a_mixture_with_a_mode_that_nuts_never_reached_is_not_trusted(far, trusted):
    model = f"""
    vector[3] centre = [-1, 0, {far}]';
    vector[3] part;
    for (k in 1:3)
      part[k] = normal_lpdf(x | centre[k], 1);
    target += log_sum_exp(part);
    """
    assert prior("real x;", model).trusted == trusted


CENSORED_COVARIATE = """
data {
  int N;
  real L;
  vector[N] x;
  vector[N] y;
  vector[N] y_low;
}
parameters {
  real mu;
  vector DECLARED[N] x_low;
}
transformed parameters {
  TRANSFORMED
}
model {
  mu ~ normal(0, 1);
  x ~ normal(mu, 1);
  x_low ~ normal(mu, 1); MARK
  y ~ normal(x, 1);
  y_low ~ normal(x_low, 1);
}
"""


@pytest.mark.parametrize(
    ("declared", "transformed"),
    [("<upper=L>", ""), ("<upper=-1>", ""), ("", "vector<upper=L>[N] low = x_low;")],
)
def test_censored_values_that_another_density_reads_are_no_prior(declared, transformed):
    code = CENSORED_COVARIATE.replace("DECLARED", declared).replace("TRANSFORMED", transformed)
    data = {"L": -1.0, "x": [0.3, 1.1], "y": [0.1, 1.5], "y_low": [-1.2, -2.0]}

    def prior(mark):
        model = sf.Model.from_code(code.replace("MARK", mark), data, engine="stanli")
        return model.problem.require(model.problem.derivation.prior_only)

    with pytest.raises(sf.NotDerivableError, match="censored data"):
        prior("")
    assert "x_low" in prior("// @prior")


BESIDE_Y = """
data {
  int N;
  real estimate;
  vector[N] y;
  vector[N] pre;
  vector[N] post;
}
transformed data {
  vector[N] gain = post - pre;
}
parameters {
  real a;
  vector[N] v;
}
model {
  a ~ normal(0, 1);
  STATEMENTS
}"""


def beside_y(*statements):
    data = {"estimate": 1.0, "y": [0.3, 1.1, 9], "pre": [0, 1, 0.5], "post": [1, 2, 3]}
    code = BESIDE_Y.replace("STATEMENTS", "\n  ".join(statements))
    return sf.Model.from_code(code, data, engine="stanli")


@pytest.mark.parametrize(
    "statement",
    [
        "estimate - a ~ normal(0, 0.3);",
        "(estimate - a) / 0.3 ~ std_normal();",
        "a ~ normal(estimate, 0.3);",
        "7 ~ binomial_logit(10, a);",
    ],
)
def test_a_single_measurement_is_not_taken_for_a_prior(statement):
    model = beside_y("v ~ std_normal();", "y ~ normal(v, 1);", statement)
    with pytest.raises(sf.NotDerivableError, match="may be a likelihood"):
        model.prior_predictive()


@pytest.mark.parametrize(
    ("statements", "why"),
    [
        (["y ~ normal(a, 1);", "v ~ normal(y, 1);"], "reads the outcome 'y'"),
        (["v ~ std_normal();", "gain ~ normal(a, 1);", "y ~ normal(post, 1);"], "reads 'post'"),
        (["v ~ std_normal();", "gain ~ normal(a + pre .* post, 1);"], "reads 'post'"),
    ],
)
def test_no_data_are_simulated_that_would_follow_the_observed_ones(statements, why):
    with pytest.warns(UserWarning, match=why):
        assert "prior_predictive" not in beside_y(*statements).prior_predictive().children


def test_a_change_from_a_baseline_may_depend_on_that_baseline():
    tree = beside_y("v ~ std_normal();", "gain ~ normal(a + pre, 1);").prior_predictive(draws=4000)
    means = tree["prior_predictive"]["gain"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, [0, 1, 0.5], atol=4 * np.sqrt(2 / 4000))
