"""What cannot be derived with certainty is refused at its line, and the rest goes on."""

import derived
import numpy as np
import pytest
from derive.three_rows import POINT, STATEMENT_LINE, model

import stanflow as sf
from stanflow.derive.result import Refusal
from stanflow.language import parse, to_stan
from stanflow.quantities import terms
from stanflow.quantities.replicates import simulate


@pytest.mark.parametrize(
    ("statement", "refused", "reason"),
    [
        ("y - x - a ~ normal(0, s);", "totals", "cannot tell what is observed"),
        ("(N - 1) * variance(y) / s^2 ~ chi_square(N - 1);", "totals", "a summary of y"),
        (
            """
            x ~ normal(a, s);
            real q = variance(y) / s;
            q ~ gamma(1, 1);
            """,
            "totals",
            "summary of y",
        ),
        ("y - x ~ normal(a, s);", "totals", "which of x, y"),
        ("target += -dot_self(y - a);", "totals", "cannot tell what is observed"),
        (
            """
            y ~ normal(a, s);
            target += -dot_self(x - a);
            """,
            "totals",
            "prior or of the likelihood",
        ),
        (
            """
            k ~ poisson(s);
            target += -N * log1m_exp(-s);
            """,
            "totals",
            "prior or of the likelihood",
        ),
        (
            """
            y ~ exponential(s);
            target += -k[2] * s * 9;
            """,
            "totals",
            "prior or of the likelihood",
        ),
        (
            """
            for (n in 2:N) {
              1 ~ bernoulli_logit(a * x[n]);
            }
            y ~ normal(a, s);
            """,
            "totals",
            "prior or",
        ),
        (
            """
            y ~ normal(a, s);
            target += -2 * log(Phi(a / s));
            """,
            "totals",
            "prior or",
        ),
        (
            """
            y ~ normal(a, s);
            for (n in 1:N) {
              if (k[n]) {
                target += -s;
              }
            }
            """,
            "totals",
            "prior or",
        ),
        ("for (n in 1:N) (k[n] > 0) ~ bernoulli_logit(a);", "replicates", "count or a test"),
        (
            """
            y ~ normal(a, s);
            target += target();
            """,
            "totals",
            "cannot follow",
        ),
        (
            """
            k ~ poisson(s);
            if (k[1]) {
              a ~ normal(1, 1);
            }
            """,
            "totals",
            "both prior and likelihood",
        ),
        ("y ~ multi_normal(a * x, s * identity_matrix(N));", "masked", "one joint density"),
        (
            """
            y ~ normal(a, s);
            target += N * log(3);
            """,
            "pointwise",
            "prior or of the likelihood",
        ),
        (
            """
            y ~ normal(a, s);
            target += -square(a - mean(y));
            """,
            "totals",
            "prior or",
        ),
        (
            """
            y ~ normal(a, s);
            target += normal_lccdf(2 | a, s) * 2.5;
            """,
            "pointwise",
            "which one",
        ),
        (
            "target += log_sum_exp(normal_lpdf(y | a, s), normal_lpdf(y | -a, s));",
            "pointwise",
            "one joint density",
        ),
        ("square(y) ~ normal(a, s);", "replicates", "not an invertible function"),
        ("y ~ wiener(s, 0.1, 0.5, a);", "replicates", "no random number generator"),
        (
            """
            for (n in 1:N) {
              if (y[n] > 2) {
                y[n] ~ normal(a, s);
              } else {
                y[n] ~ normal(0, s);
              }
            }
            """,
            "pointwise",
            "not to 1",
        ),
        ("y ~ cauchy(a, s);", "expected", "no formula"),
    ],
)
def test_refused_at_the_line(statement, refused, reason):
    refusal = model(statement).problem.derivation.programs()[refused]
    assert isinstance(refusal, Refusal)
    assert reason in refusal.reason
    assert refusal.span.line - STATEMENT_LINE in range(len(statement.splitlines()))
    assert refusal.remedy


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        (
            """
            y ~ normal(a, s);
            y ~ normal(0, 3);
            """,
            "not to 1",
        ),
        (
            """
            for (n in 1:N) {
              target += log_sum_exp(normal_lpdf(y[n] | a, s), normal_lpdf(y[n] | 0, s));
            }
            """,
            "add up to 2,",
        ),
        (
            """
            for (n in 1:N) {
              if (k[n] == 0) {
                target += log(0.2);
              } else {
                target += log(0.8) + poisson_lpmf(k[n] | s);
              }
            }
            """,
            "not to 1",
        ),
    ],
)
def test_terms_that_are_no_distribution_are_not_simulated(statement, reason):
    with pytest.raises(sf.NotDerivableError, match=reason):
        derived.replicates(model(statement).problem, POINT, 5)


def test_a_mass_function_without_its_constant_is_not_simulated():
    functions = """
        real loose_lpmf(int k, real r) {
          return k * log(r) - lgamma(k + 1);
        }
    """
    problem = model("for (n in 1:N) k[n] ~ loose(s);", functions).problem
    with pytest.raises(sf.NotDerivableError, match="not to 1"):
        derived.replicates(problem, POINT, 5)


def test_an_element_with_no_term_is_not_replicated_by_its_observed_value():
    problem = model("for (n in 1:N) if (k[n] > 0) y[n] ~ normal(a, s);").problem
    missing = np.isnan(derived.replicates(problem, POINT, 5)["y"]).all(axis=0)
    np.testing.assert_array_equal(missing, [True, False, False])
    with pytest.raises(sf.NotDerivableError, match="none of its terms"):
        derived.replicates(model("if (k[1]) y ~ normal(a, s);").problem, POINT, 5)


def test_the_prior_is_drawn_while_the_outcome_is_undecided():
    tree = model("y - x - a ~ normal(0, s);").prior_predictive()
    derived.assert_mean(tree["prior"]["s"].values[0], 1)


@pytest.mark.parametrize(
    ("role", "prior", "likelihood"), [("prior", -1.2 * 9 * 2, 0), ("likelihood", 0, -1.2 * 9 * 2)]
)
def test_a_comment_places_a_term_and_naming_outcomes_does_not(role, prior, likelihood):
    plain, term = "y ~ exponential(s);", "target += -k[2] * s * 9;"
    assert "prior or" in model(plain + term, outcomes="y").problem.derivation.totals.reason
    problem = model(f"{plain} {term} // @{role}").problem
    without, marked = (
        terms.totals(p, derived.repeated(POINT, 1)) for p in (model(plain).problem, problem)
    )
    assert marked.prior.sum() - without.prior.sum() == pytest.approx(prior)
    assert marked.likelihood - without.likelihood == pytest.approx(likelihood)
    assert parse(to_stan(problem.program)) == problem.program


def test_a_constant_that_cannot_be_placed_spares_the_prior():
    problem = model("""
        y ~ normal(a, s);
        target += N * log(3);
    """).problem
    assert isinstance(problem.derivation.prior_draws, str)
    assert "prior or" in problem.derivation.unnormalised.reason


def test_a_prior_scaled_by_the_outcome_stays_a_prior():
    derivation = model("""
        a ~ normal(mean(y), sd(y));
        y ~ normal(a, s);
    """).problem.derivation
    assert [prior.parameters for prior in derivation.priors] == [("a",), ("s",), ("a",)]
    assert derivation.outcomes[0].feeds == {"prior"}


@pytest.mark.parametrize(
    ("statement", "warns"),
    [
        ("log(s) ~ normal(0, 1);", True),
        (
            """
            real v = square(s);
            v ~ gamma(2, 1);
            """,
            True,
        ),
        (
            """
            log(s) ~ normal(0, 1);
            target += -log(s);
            """,
            False,
        ),
        ("a + mean(x) * s ~ normal(0, 1);", False),
    ],
)
def test_explain_warns_of_a_missing_jacobian(statement, warns):
    assert ("no Jacobian" in str(model(f"{statement} y ~ normal(a, s);").explain())) == warns


def test_refits_keep_the_prior_that_the_real_outcome_gave():
    problem = model("""
        a ~ normal(mean(y), sd(y));
        y ~ normal(a, s);
    """).problem
    refit = simulate.refit_problem(problem, {"y": np.array([9.0, -4.0, 7.0])})
    assert derived.log_prior(refit, POINT) == pytest.approx(derived.log_prior(problem, POINT))
    assert derived.log_lik(refit, POINT)["y"][0] < -20
