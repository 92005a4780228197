"""Every distribution's generator and mean, against its own density or against SciPy."""

import derived
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import softmax

from stanflow.derive.distributions import FAMILIES
from stanflow.engines import Evaluator
from stanflow.errors import NotDerivableError
from stanflow.language import parse_expression, to_stan
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates import simulate
from stanflow.quantities.replicates.expectation import expected

UNIVARIATE = {
    "beta": "2, 3",
    "beta_proportion": "0.3, 8",
    "cauchy": "1, 0.01",
    "chi_square": "5",
    "double_exponential": "1, 2",
    "exp_mod_normal": "1, 2, 0.5",
    "exponential": "2",
    "frechet": "6, 2",
    "gamma": "3, 2",
    "gumbel": "1, 2",
    "inv_chi_square": "11",
    "inv_gamma": "6, 3",
    "logistic": "1, 2",
    "loglogistic": "2, 7",
    "lognormal": "1, 0.5",
    "normal": "1, 2",
    "pareto": "2, 7",
    "pareto_type_2": "1, 2, 7",
    "rayleigh": "2",
    "scaled_inv_chi_square": "11, 2",
    "skew_double_exponential": "1, 2, 0.3",
    "skew_normal": "1, 2, -3",
    "std_normal": "",
    "student_t": "6, 1, 2",
    "uniform": "1, 4",
    "von_mises": "1, 3",
    "weibull": "3, 2",
    "bernoulli": "0.3",
    "bernoulli_logit": "0.7",
    "beta_binomial": "9, 2, 3",
    "beta_neg_binomial": "3, 9, 4",
    "binomial": "9, 0.3",
    "binomial_logit": "9, 0.7",
    "categorical": "[0.2, 0.5, 0.3]'",
    "categorical_logit": "[0.2, 1.5, -1]'",
    "discrete_range": "2, 6",
    "hypergeometric": "5, 9, 7",
    "neg_binomial": "4, 2",
    "neg_binomial_2": "4, 2",
    "neg_binomial_2_log": "1, 2",
    "ordered_logistic": "0.4, [-1, 1]'",
    "ordered_probit": "0.4, [-1, 1]'",
    "poisson": "3",
    "poisson_log": "1",
    "yule_simon": "6",
}
S = np.array([[2.0, 0.6, 0.2], [0.6, 1.0, -0.3], [0.2, -0.3, 1.5]])
L, MU = np.linalg.cholesky(S), np.array([1.0, 2.0, 3.0])
P = MU / MU.sum()
SPREAD = np.diag(P) - np.outer(P, P)
VECTORS = {
    "multi_normal": ("mu, S", MU, S),
    "multi_normal_cholesky": ("mu, L", MU, S),
    "multi_normal_prec": ("mu, S", MU, np.linalg.inv(S)),
    "multi_student_t": ("12, mu, S", MU, 1.2 * S),
    "multi_student_t_cholesky": ("12, mu, L", MU, 1.2 * S),
    "dirichlet": ("mu", P, SPREAD / 7),
    "multinomial": ("mu / 6", 10 * P, 10 * SPREAD),
    "multinomial_logit": ("log(mu)", 10 * P, 10 * SPREAD),
    "dirichlet_multinomial": ("mu", 10 * P, 10 * SPREAD * 16 / 7),
}
WISHART, INVERSE = stats.wishart(14, S), stats.invwishart(14, S)
LKJ = (1 - np.eye(3)) / 6
MATRICES = {
    "wishart": ("14, S", WISHART.mean(), WISHART.var()),
    "wishart_cholesky": ("14, L", WISHART.mean(), WISHART.var()),
    "inv_wishart": ("14, S", INVERSE.mean(), INVERSE.var()),
    "inv_wishart_cholesky": ("14, L", INVERSE.mean(), INVERSE.var()),
    "lkj_corr": ("2", np.eye(3), LKJ),
    "lkj_corr_cholesky": ("2", np.eye(3), LKJ),
    "multi_gp": ("S, mu", 0 * S, np.outer(1 / MU, np.diag(S))),
    "multi_gp_cholesky": ("L, mu", 0 * S, np.outer(1 / MU, np.diag(S))),
}


def test_every_family_is_tested():
    assert {*UNIVARIATE, *VECTORS, *MATRICES, "lkj_cov"} == set(FAMILIES)


def one_statement(statement, values):
    kind = "int" if np.issubdtype(values.dtype, np.integer) else "real"
    code = f"""
        data {{
          int N;
          array[N] {kind} y;
        }}
        model {{
          {statement}
        }}
    """
    return derived.problem(code, {"y": values})


@pytest.mark.parametrize("name", UNIVARIATE)
def test_generator_follows_the_density(name):
    discrete, statement = FAMILIES[name].discrete, f"y ~ {name}({UNIVARIATE[name]});"
    statement = f"for (n in 1:N) {statement.replace('y ~', 'y[n] ~')}"
    problem = one_statement(statement, np.ones(2, int if discrete else float))
    drawn = derived.replicates(problem, {}, 5000)["y"].reshape(-1)
    low, high = np.quantile(drawn, [1e-3, 1 - 1e-3], method="nearest")
    grid = np.arange(low, high + 1).astype(int) if discrete else np.linspace(low, high, 3000)
    density = np.exp(derived.log_lik(one_statement(statement, grid), {})["y"])
    below = (
        np.cumsum(density) if discrete else integrate.cumulative_trapezoid(density, grid, initial=0)
    )
    derived.assert_follows(drawn, lambda v: np.interp(v, grid, below))
    if "categorical" in name or "ordered" in name:
        derived.assert_mean(drawn[:, None] == [1, 2, 3], expected(problem, {})["y"][0, 0])
    elif name == "von_mises":
        derived.assert_mean(np.sin(drawn - expected(problem, {})["y"][0, 0]), 0)
    elif FAMILIES[name].mean:
        derived.assert_mean(drawn, expected(problem, {})["y"][0, 0])


@pytest.mark.parametrize(
    ("statement", "law", "low", "high"),
    [
        ("normal(0, 1) T[7, ]", stats.norm(), 7, np.inf),
        ("normal(0, 1) T[, -6]", stats.norm(), -np.inf, -6),
        ("normal(0, 1) T[3, 3.01]", stats.norm(), 3, 3.01),
        ("cauchy(0, 1) T[300, ]", stats.cauchy(), 300, np.inf),
        ("gamma(3, 2) T[, 0.05]", stats.gamma(3, scale=0.5), 0, 0.05),
        ("beta(2, 9) T[0.4, ]", stats.beta(2, 9), 0.4, 1),
        ("pareto(1, 3) T[20, ]", stats.pareto(3), 20, np.inf),
        ("poisson(2) T[12, ]", stats.poisson(2), 12, np.inf),
        ("poisson(0.001) T[1, ]", stats.poisson(0.001), 1, np.inf),
        ("binomial(30, 0.8) T[, 12]", stats.binom(30, 0.8), 0, 12),
        ("beta_binomial(30, 2, 9) T[17, ]", stats.betabinom(30, 2, 9), 17, 30),
        ("neg_binomial(3, 2) T[9, ]", stats.nbinom(3, 2 / 3), 9, np.inf),
        ("neg_binomial_2(2, 5) T[11, 14]", stats.nbinom(5, 5 / 7), 11, 14),
    ],
)
def test_truncation_in_a_far_tail_ends_and_is_exact(statement, law, low, high):
    discrete = hasattr(law, "pmf")
    problem = one_statement(f"y ~ {statement};", np.ones(2, int if discrete else float))
    drawn = derived.replicates(problem, {}, 750)["y"].reshape(-1)
    assert low <= drawn.min() and drawn.max() <= high
    start = law.sf(low - discrete)
    derived.assert_follows(drawn, lambda v: (start - law.sf(v)) / (start - law.sf(high)))


@pytest.mark.parametrize(
    ("statement", "law", "low", "high"),
    [
        ("poisson(1000) T[, 12]", stats.poisson(1000), 0, 12),
        ("poisson(20) T[70, 80]", stats.poisson(20), 70, 80),
        ("binomial(3000, 0.9) T[, 2000]", stats.binom(3000, 0.9), 0, 2000),
        ("neg_binomial(3, 2) T[60, ]", stats.nbinom(3, 2 / 3), 60, 200),
        ("neg_binomial_2(2, 5) T[30, ]", stats.nbinom(5, 5 / 7), 30, 200),
    ],
)
def test_a_window_whose_mass_stan_loses_is_still_drawn_exactly(statement, law, low, high):
    problem = one_statement(f"y ~ {statement};", np.ones(2, int))
    drawn = derived.replicates(problem, {}, 750)["y"].reshape(-1)
    counts = np.arange(low, high + 1)
    chances = softmax(law.logpmf(counts))
    assert low <= drawn.min() and drawn.max() <= high
    derived.assert_follows(drawn, lambda v: np.interp(v, counts, np.cumsum(chances), left=0))


def test_a_continuous_window_whose_mass_underflows_fails_its_draws():
    problem = one_statement("y ~ gamma(300, 1) T[, 1];", np.ones(2))
    made = simulate.replicates(problem, {}, seed=1, count=5)
    assert made.failed.all() and "no probability" in made.error


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.ratio])
def test_the_ratio_of_neighbouring_probabilities_is_the_densitys(name):
    family = FAMILIES[name]
    args = [parse_expression(text) for text in UNIVARIATE[name].split(",")]
    ratio = to_stan(family.fill(family.ratio, args))
    steps = f"{name}_lpmf(j | {UNIVARIATE[name]}) - {name}_lpmf(j - 1 | {UNIVARIATE[name]})"
    code = f"""
        generated quantities {{
          vector[3] ours, stans;
          for (j in 1:3) {{
            real k = j;
            ours[j] = {ratio};
            stans[j] = exp({steps});
          }}
        }}
    """
    values = Evaluator(code, {}, fallback=False).generate({}, draws=1).values
    np.testing.assert_allclose(values["ours"], values["stans"], rtol=1e-12)


def joint(declaration, statement, y):
    code = f"""
        data {{
          vector[3] mu;
          matrix[3, 3] S;
          matrix[3, 3] L;
          {declaration} y;
        }}
        model {{
          {statement}
        }}
    """
    return derived.problem(code, {"mu": MU, "S": S, "L": L, "y": y})


@pytest.mark.parametrize("name", VECTORS)
def test_vector_generator_has_the_right_moments(name):
    args, mean, covariance = VECTORS[name]
    counts = "multinomial" in name
    declaration = "array[1, 3] int" if counts else "array[1] vector[3]"
    problem = joint(declaration, f"y[1] ~ {name}({args});", [[2, 3, 5] if counts else P])
    drawn = derived.replicates(problem, {})["y"][:, 0]
    derived.assert_mean(drawn, mean)
    derived.assert_mean(np.einsum("si,sj->sij", drawn - mean, drawn - mean), covariance)
    np.testing.assert_allclose(expected(problem, {})["y"][0, 0], mean)


@pytest.mark.parametrize("name", MATRICES)
def test_matrix_generator_has_the_right_moments(name):
    args, mean, variance = MATRICES[name]
    drawn = derived.replicates(joint("matrix[3, 3]", f"y ~ {name}({args});", np.eye(3)), {})["y"]
    if name.endswith("cholesky") and "gp" not in name:
        drawn = drawn @ drawn.transpose(0, 2, 1)
    derived.assert_mean(drawn, mean)
    derived.assert_mean((drawn - mean) ** 2, variance)


@pytest.mark.parametrize(
    ("statement", "law", "low", "high"),
    [
        ("discrete_range(-3, 5) T[1, ]", stats.randint(-3, 6), 1, 5),
        ("discrete_range(-3, 5) T[-1, 2]", stats.randint(-3, 6), -1, 2),
        ("discrete_range(0, 5) T[1, ]", stats.randint(0, 6), 1, 5),
        ("bernoulli(0.3) T[1, ]", stats.bernoulli(0.3), 1, 1),
        ("poisson(2) T[1, ]", stats.poisson(2), 1, 99),
        ("poisson(2) T[12, ]", stats.poisson(2), 12, 99),
        ("poisson(1000) T[, 12]", stats.poisson(1000), 0, 12),
        ("binomial(30, 0.8) T[1, 12]", stats.binom(30, 0.8), 1, 12),
        ("binomial(3, 0.1) T[1, ]", stats.binom(3, 0.1), 1, 3),
        ("beta_binomial(30, 0.3, 0.4) T[2, ]", stats.betabinom(30, 0.3, 0.4), 2, 30),
        ("neg_binomial(3, 2) T[9, ]", stats.nbinom(3, 2 / 3), 9, 400),
        ("neg_binomial_2(2, 5) T[11, 14]", stats.nbinom(5, 5 / 7), 11, 14),
        ("beta_neg_binomial(3, 9, 4) T[1, ]", stats.betanbinom(3, 9, 4), 1, 9999),
        ("beta_neg_binomial(3, 9, 4) T[2, 6]", stats.betanbinom(3, 9, 4), 2, 6),
        ("yule_simon(6) T[1, 4]", stats.yulesimon(6), 1, 4),
    ],
)
def test_a_truncated_count_has_the_mean_of_its_window(statement, law, low, high):
    counts = np.arange(low, high + 1)
    mean = expected(one_statement(f"y ~ {statement};", np.full(2, low)), {})["y"]
    np.testing.assert_allclose(mean, counts @ softmax(law.logpmf(counts)), rtol=1e-9)


def test_a_truncated_count_with_a_heavy_tail_has_no_mean_by_summing():
    with pytest.raises(NotDerivableError, match="no formula gives the mean"):
        expected(one_statement("y ~ yule_simon(2) T[3, ];", np.full(2, 3)), {})


def test_lkj_cov_is_drawn_from_stans_density_which_has_no_jacobian():
    """From (sds, correlations) to a covariance matrix the Jacobian is the product of 2 sd^K."""
    code = """
        parameters {
          cov_matrix[3] S;
        }
        model {
          S ~ lkj_cov(rep_vector(0, 3), rep_vector(0.7, 3), 2);
        }
    """
    problem = derived.problem(code)
    drawn = draw_prior(problem, 4000, seed=1).values
    sds = np.sqrt(np.diagonal(drawn["S"], axis1=1, axis2=2))
    derived.assert_follows(sds.ravel(), stats.lognorm(0.7, scale=np.exp(3 * 0.49)).cdf)
    derived.assert_mean((drawn["S"][:, 0, 1] / sds[:, 0] / sds[:, 1]) ** 2, 1 / 6)


@pytest.mark.parametrize(
    ("declared", "law"),
    [
        ("cov_matrix[3]", "lkj_cov(rep_vector(m / 3, 3), rep_vector(0.3, 3), 2)"),
        ("cov_matrix[3]", "wishart(6, exp(m) * S)"),
        ("cov_matrix[3]", "inv_wishart(6, exp(m) * S)"),
        ("cholesky_factor_cov[3]", "wishart_cholesky(6, exp(m) * L)"),
        ("cholesky_factor_cov[3]", "inv_wishart_cholesky(6, exp(m) * L)"),
        ("corr_matrix[3]", "lkj_corr(2 + exp(m))"),
        ("cholesky_factor_corr[3]", "lkj_corr_cholesky(2 + exp(m))"),
        ("simplex[3]", "dirichlet(exp(m) * diagonal(S))"),
        ("vector[3]", "multi_student_t(3 + exp(m), rep_vector(m, 3), S)"),
    ],
)
def test_prior_draws_of_a_joint_family_have_no_mean_score_under_stans_own_density(declared, law):
    code = f"""
        data {{
          matrix[3, 3] S;
          matrix[3, 3] L;
        }}
        parameters {{
          real m;
          {declared} X;
        }}
        model {{
          m ~ normal(0, 0.2);
          X ~ {law};
        }}
    """
    problem = derived.problem(code, {"S": S, "L": L})
    prior, evaluator = draw_prior(problem, 2000, seed=1), problem.evaluator()
    points = evaluator.unconstrain(prior.values)
    assert prior.method == "forward"
    derived.assert_mean(np.array([evaluator.log_density_gradient(x)[1] for x in points]), 0)
