"""A statement that rejects still does so if nothing reads its value, in both engines."""

import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow import engines, library
from stanflow.engines.rejections import keeping_rejections
from stanflow.engines.toolchain.configuration import Recipe, uses_clang
from stanflow.engines.toolchain.installation import require
from stanflow.language import parse, to_stan

FRAME = """
functions {{ {functions} }}
data {{ int K; }}
parameters {{ real b; }}
transformed parameters {{ {transformed} }}
model {{ {model} b ~ std_normal(); }}
"""
POSITIVE = "normal_lpdf(0 | 0, b)"
CHOLESKY = "matrix[2, 2] L = cholesky_decompose([[1, b], [b, 1]]);"


def program(model="", functions="", transformed=""):
    code = FRAME.format(model=model, functions=functions, transformed=transformed)
    return code.replace("functions {  }", "")


UNREAD = {
    "a factorisation": program(CHOLESKY),
    "a density": program(f"real u = {POSITIVE};"),
    "a chain of locals": program(f"real u = {POSITIVE}; real w = exp(u);"),
    "an overwritten value": program(f"real u = {POSITIVE}; u = 0; target += u;"),
    "a running total": program(f"real u = 0; for (k in 1:K) u += {POSITIVE};"),
    "an element": program(f"vector[K] u; for (k in 1:K) u[k] = {POSITIVE};"),
    "a condition": program(f"real u; if ({POSITIVE} > 0) u = 1;"),
    "a settled branch": program(f"int on = 0; real u = {POSITIVE}; if (on) target += u;"),
    "a settled choice": program(f"real u = {POSITIVE}; target += 0 ? u : 0;"),
    "an inner block": program(transformed=f"real t = b; {{ real u = {POSITIVE}; }}"),
    "a function's local": program(
        "target += f(b);", f"real f(real b) {{ real u = {POSITIVE}; return 0; }}"
    ),
    "a function's value": program("real u = f(b);", f"real f(real b) {{ return {POSITIVE}; }}"),
    "an argument": program(f"target += f({POSITIVE});", "real f(real x) { return 0; }"),
    "an argument of one branch": program(
        f"target += f({POSITIVE}, b);", "real f(real x, real b) { return b > 9 ? x : 0; }"
    ),
    "a matrix as an argument": program(
        "target += f(cholesky_decompose([[1, b], [b, 1]]));", "real f(matrix x) { return 0; }"
    ),
}


@pytest.mark.parametrize("name", UNREAD)
def test_stanli_rejects_what_stan_rejects(name):
    evaluator = engines.Evaluator(UNREAD[name], {"K": 2}, fallback=False)
    densities = evaluator.log_densities(np.array([[-2.0], [0.5]]))
    np.testing.assert_allclose(densities, [-np.inf, -0.125])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("block", "engine"),
    [
        ("model", "stanli"),
        ("transformed", "stanli"),
        ("transformed", "cmdstan"),
        pytest.param("model", "cmdstan", marks=pytest.mark.validate),
    ],
)
def test_the_draws_stay_where_an_unread_factorisation_exists(block, engine, capfd):
    model = sf.Model.from_code(program(**{block: CHOLESKY}), {"K": 2}, engine=engine)
    b = model.fit(keep=[], adapt_delta=0.8, progress=False).posterior["b"].values
    assert np.abs(b).max() < 1
    assert b.std() == pytest.approx(stats.truncnorm.std(-1, 1), abs=0.05)
    assert not capfd.readouterr().out


def test_cmdstan_optimises_a_program_only_if_it_would_lose_no_rejection():
    toolchain, kept = require(), to_stan(keeping_rejections(parse(program(CHOLESKY))))
    assert not Recipe.of(toolchain, program(CHOLESKY)).optimise
    assert Recipe.of(toolchain, kept).optimise == uses_clang(toolchain)


def test_the_pilot_keeps_the_rejections_of_the_transformed_parameters_that_it_does_not_store():
    code = program(transformed=f"vector[K] u = rep_vector({POSITIVE}, K);")
    explorer = engines.Explorer(code, {"K": 3000}, seed=1)
    assert explorer.log_density_gradient(np.array([-1.0]))[0] == -np.inf


@pytest.mark.parametrize(
    "model",
    [
        "real u = exp(b);",
        f"real u = {POSITIVE}; if (K > 1) target += u;",
        f"real u = 0; for (k in 1:K) {{ target += u; u = {POSITIVE}; }}",
        f"real u; if (b > 1) u = {POSITIVE}; else u = 0; target += u;",
    ],
)
def test_a_program_that_can_lose_no_rejection_is_left_alone(model):
    assert keeping_rejections(written := parse(program(model))) == written


@pytest.mark.parametrize("name", library.names())
def test_the_library_is_left_alone(name):
    assert keeping_rejections(written := parse(library.path(name).read_text())) == written
