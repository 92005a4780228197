"""What stanli gets wrong goes to CmdStan, or is refused by line. Either way no number is wrong."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow import engines, library
from stanflow.engines.stanli import budget, hosted
from stanflow.engines.stanli.clearance.cleared import require_cleared
from stanflow.engines.stanli.clearance.rewrites import avoid_faults
from stanflow.engines.stanli.interpreter import CannotRunError

FRAME = """
functions {{
  {functions}
}}
data {{
  int N;
  int k;
  vector[N] x;
}}
parameters {{
  real mu;
}}
model {{
  mu ~ normal(10, 0.1);
  {model}
}}
generated quantities {{
  {outputs}
}}
"""
DATA = {"N": 3, "k": 60_000, "x": [0.25, 0.5, 1.0]}
# By name: the function, the statement that is refused, and what Stan makes of `t` at mu = 10.
OUTPUTS = {
    "a random while": (
        "",
        """
        real t = 0;
        real sum_ = 0;
        while (sum_ < 95 && t < 365) {
          t += 1;
          sum_ += normal_rng(mu, 0.01);
        }
        """,
        10,
    ),
    "a while in a loop": (
        "",
        """
        real t = 0;
        for (n in 1:N) {
          real p = 0;
          while (p < 0.99) {
            t += 1;
            p += x[n];
          }
        }
        """,
        7,
    ),
    "a return from a while": (
        """
        real f(real z) {
          real s = 0;
          while (s < 9) {
            s += z;
            if (s > 2) {
              return s;
            }
          }
          return -1;
        }
        """,
        "real t = f(mu / 8);",
        2.5,
    ),
    "a random vector as an argument": (
        """
        real g(vector a) {
          return a[1] - a[1];
        }
        """,
        "real t = g(dirichlet_rng([1, 1]'));",
        0,
    ),
    "overlapping slices": (
        "",
        """
        vector[3] v = mu * x;
        if (mu > 0) {
          v[2:3] = v[1:2];
        }
        real t = v[3];
        """,
        5,
    ),
    "a row that is stored and changed": (
        "",
        """
        array[2] vector[3] w = {mu * x, x};
        vector[3] p = [1, 2, 3]' * mu;
        vector[3] v = w[1];
        matrix[3, 3] m = rep_matrix(0, 3, 3);
        for (n in 1:N) {
          v[2] = p[n];
          m[n] = v';
        }
        real t = m[1, 2];
        """,
        10,
    ),
    "several length scales": (
        "",
        "real t = log(gp_exp_quad_cov({[0, 0]', [0, 1]'}, 1, {1, mu})[1, 2]);",
        -0.005,
    ),
    "an unlisted function": ("", "real t = trace(diag_matrix(mu * x));", 17.5),
}
MODELS = {
    "an index out of range": """
    int at = 1 + 3 * (mu > 10.2);
    target += x[at];
    """,
    "an integer that overflows": "target += 1e-9 * (k * k) * mu;",
    "a jump past integers": """
    array[3] int c = {0, 0, 0};
    for (n in 1:N) {
      c[n] += 1;
      if (mu > 1) {
        continue;
      }
    }
    """,
    "a while": """
    real p = 0;
    while (p < 0.99) {
      p += x[1];
    }
    """,
}


def program(functions="", model="", outputs=""):
    return FRAME.format(functions=functions, model=model, outputs=outputs)


# By name: how the line that is refused begins.
REFUSED_LINES = {
    "a random while": "while",
    "a while in a loop": "while",
    "a return from a while": "return s",
    "a random vector as an argument": "real t",
    "overlapping slices": "v[2:3]",
    "a row that is stored and changed": "m[n]",
    "several length scales": "real t",
    "an unlisted function": "real t",
    "an index out of range": "target +=",
    "an integer that overflows": "target +=",
    "a jump past integers": "continue",
    "a while": "while",
}


def refusal(code, name):
    lines = enumerate(code.splitlines(), 1)
    (line,) = (n for n, text in lines if text.strip().startswith(REFUSED_LINES[name]))
    return rf"stanli cannot run.*\(<code>:{line}\)"


@pytest.fixture
def unguarded(monkeypatch):
    """Give stanli any program, and little time for it."""
    monkeypatch.setattr(hosted, "require_cleared", lambda code, data: None)
    monkeypatch.setattr(hosted, "_over_budget", {})
    monkeypatch.setattr(budget, "SECONDS", 0.01)  # a hundred times this, without a fallback


@pytest.mark.parametrize("name", OUTPUTS)
def test_stanli_alone_refuses_an_output_by_its_line(name):
    functions, outputs, _ = OUTPUTS[name]
    code = program(functions, outputs=outputs)
    model = sf.Model.from_code(code, DATA, engine="stanli")
    for method in ("nuts", "laplace"):
        with pytest.raises(sf.EngineError, match=refusal(code, name)):
            model.fit(method)


@pytest.mark.parametrize("name", MODELS)
def test_stanli_alone_refuses_a_density_by_its_line(name):
    code = program(model=MODELS[name])
    with pytest.raises(sf.EngineError, match=refusal(code, name)):
        sf.Model.from_code(code, DATA, engine="stanli").fit()


@pytest.mark.parametrize("name", OUTPUTS)
def test_stanli_would_get_the_output_wrong(name, unguarded):
    functions, outputs, right = OUTPUTS[name]
    with suppress(CannotRunError):  # it hangs, or lacks the function
        model = engines.Evaluator(program(functions, outputs=outputs), DATA, fallback=False)
        assert model.generate({"mu": np.array([10.0])}).values["t"][0] != pytest.approx(right)


def test_stanli_would_hide_an_index_out_of_range(unguarded):
    model = engines.Evaluator(program(model=MODELS["an index out of range"]), DATA, fallback=False)
    assert model.log_density(np.array([11.0])) == -np.inf


def test_a_program_that_needs_no_rewrite_keeps_its_text():
    code = program(
        """
    real f(real z) {
      real w = z;
      return w;
    }
    """,
        "x ~ normal(mu, 1) T[0, ];",
    )
    assert avoid_faults(code) is code


def test_an_invalid_program_gets_stancs_message_and_not_a_refusal():
    with pytest.raises(sf.ProgramError, match="no_such_function"):
        engines.Evaluator(program(model="target += no_such_function(mu);"), DATA)


@pytest.mark.slow
def test_cmdstan_makes_those_outputs_for_any_method():
    functions, statements, right = zip(*OUTPUTS.values(), strict=True)
    each = (f"{{ {text} all[{k}] = t; }}" for k, text in enumerate(statements, 1))
    code = program(" ".join(functions), outputs=f"vector[{len(right)}] all; {' '.join(each)}")
    made = engines.Evaluator(code, DATA).generate({"mu": np.array([10.0])})
    np.testing.assert_allclose(made.values["all"][0], right)
    days = sf.Model.from_code(code, DATA).fit("laplace", draws=100).posterior["all"][..., 0]
    assert set(np.unique(days)) == {10}


def test_a_product_that_fits_is_cleared():
    require_cleared(program(model=MODELS["an integer that overflows"]), DATA | {"k": 46_340})


@pytest.mark.slow
def test_a_while_in_the_model_block_gets_its_log_likelihood():
    code = """
    data {
      int N;
      vector[N] x;
      vector[N] y;
    }
    parameters {
      real mu;
    }
    model {
      mu ~ normal(0, 1);
      for (n in 1:N) {
        int k = 0;
        real p = 0;
        while (p < 0.99) {
          k += 1;
          p += x[n];
        }
        y[n] ~ normal(mu + k, 0.1);
      }
    }
    """
    problem = sf.Model.from_code(code, {"x": DATA["x"], "y": [4.1, 2.0, 0.9]}).problem
    made = problem.evaluator(problem.derivation.pointwise).generate({"mu": np.zeros(1)})
    np.testing.assert_allclose(
        made.values["y_log_lik"][0], stats.norm.logpdf([0.1, 0, -0.1], 0, 0.1)
    )


def test_a_local_variable_is_not_confused_with_its_namesake():
    code = """
    functions {
      real swapped() {
        real a = 1;
        real b = 0.5;
        real kept = a;
        a = b;
        b = kept;
        return b;
      }
    }
    transformed data {
      real a = swapped();
    }
    generated quantities {
      real t = a;
    }
    """
    assert engines.Evaluator(code, {}, fallback=False).generate({}, draws=1).values["t"] == 1


@pytest.mark.parametrize("model", ["z ~ normal(mu, 1) T[0, ];", "half_lp(z, mu);"])
def test_a_truncated_vector_of_parameters_keeps_its_normaliser(model):
    code = f"""
    functions {{
      void half_lp(vector v, real at) {{
        v ~ normal(at, 1) T[0, ];
      }}
    }}
    parameters {{
      real mu;
      vector[2] z;
    }}
    model {{
      {model}
    }}
    """
    points = np.array([[0, 0.2, 0.3], [0.7, 0.5, 1.1]])
    exact = stats.truncnorm.logpdf(points[:, 1:], -points[:, :1], np.inf, points[:, :1]).sum(axis=1)
    found = engines.Evaluator(code, {}, fallback=False).log_densities(points)
    np.testing.assert_allclose(np.diff(found), np.diff(exact))


@pytest.mark.parametrize("name", library.names())
def test_the_library_is_cleared(name):
    require_cleared(library.path(name).read_text(), {})


def test_an_empty_parameter_sized_in_the_transformed_data_loses_no_check():
    code = """
    data {
      int N;
      vector[N] y;
    }
    transformed data {
      int K = N - size(y);
    }
    parameters {
      real mu;
      real<lower=0> s;
      vector<multiplier=s>[K] u;
    }
    model {
      mu ~ std_normal();
      s ~ exponential(1);
      u ~ normal(0, s);
      y ~ normal(mu, s);
    }
    """
    fit = sf.Model.from_code(code, {"y": DATA["x"]}, engine="stanli").fit(draws=100)
    mu, s = (fit.posterior[name].values[..., None] for name in ("mu", "s"))
    np.testing.assert_allclose(fit.log_likelihood()["y"], stats.norm.logpdf(DATA["x"], mu, s))


@pytest.mark.slow
def test_a_tuple_in_the_data_loses_no_check():
    code = """
    data {
      int N;
      vector[N] y;
      tuple(real, real) prior;
    }
    parameters {
      real mu;
    }
    model {
      mu ~ normal(prior.1, prior.2);
      y ~ normal(mu, 1);
    }
    """
    fit = sf.Model.from_code(code, {"y": DATA["x"], "prior": (0.0, 2.0)}).fit(draws=100)
    mu = fit.posterior["mu"].values[..., None]
    np.testing.assert_allclose(fit.log_likelihood()["y"], stats.norm.logpdf(DATA["x"], mu))
