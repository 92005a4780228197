"""Functions that came with recent versions of Stan keep their names and their types."""

import pytest

import stanflow as sf
from stanflow import engines

Y = {"y": [1, 0, 3], "x": [0.1, 0.5, 0.9]}


def assert_all_is_valid(problem):
    programs = [code for code in problem.derivation.programs().values() if isinstance(code, str)]
    assert isinstance(problem.derivation.totals, str)
    for code in programs:
        engines.validate(code)


def test_an_embedded_laplace_approximation_is_a_mass_function():
    code = """
        functions {
          matrix covariance(real s) {
            return diag_matrix(rep_vector(s, 3));
          }
        }
        data {
          int N;
          array[N] int y;
          vector[N] x;
        }
        parameters {
          real<lower=0> s;
        }
        model {
          s ~ exponential(1);
          y ~ laplace_marginal_poisson_log({1, 2, 3}, x, 1, covariance, (s,));
        }
    """
    problem = sf.Model.from_code(code, Y, engine="stanli").problem
    assert_all_is_valid(problem)
    assert "laplace_marginal_poisson_log_lpmf" in problem.derivation.totals
    assert not isinstance(problem.derivation.replicates, str)


@pytest.mark.parametrize(
    "rate",
    [
        "lower_bound_constrain(b, 0)",
        "simplex_constrain(b[1:2])",
        "to_vector(cov_matrix_constrain(b, 2))[{1, 4, 1}]",
    ],
)
def test_a_constrained_container_is_a_container(rate):
    code = f"""
        data {{
          int N;
          array[N] int y;
        }}
        parameters {{
          vector[3] b;
        }}
        model {{
          b ~ std_normal();
          y ~ poisson({rate});
        }}
    """
    model = sf.Model.from_code(code, {"y": Y["y"]}, engine="stanli")
    assert_all_is_valid(model.problem)
    assert model.fit(draws=50).log_likelihood()["y"].shape == (4, 50, 3)
