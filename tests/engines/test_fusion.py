"""Loops over rows, slices and gathers have the right density, however stanli would fuse them."""

import numpy as np
import pytest
from scipy import stats

import stanflow as sf
from stanflow import engines
from stanflow.engines.columns import to_json
from stanflow.engines.stanli import fusion
from stanflow.engines.stanli.clearance.cleared import may_be_fused

N, K = 20, 2
RNG = np.random.default_rng(0)
Y, H = RNG.uniform(size=(N, K)), 1 + RNG.permutation(N * K).reshape(N, K)
DATA = {"y": Y, "h": H}
FRAME = f"""
data {{ matrix[{N}, {K}] y; array[{N}, {K}] int h; }}
parameters {{ vector[{K}] p, s; matrix[{N}, {K}] m; array[{N}] vector[{K}] a; vector[{N * K}] v; }}
"""
ROWS, CELLS = f"for (i in 1:{N})", f"for (i in 1:{N}) for (j in 1:{K})"
normal = stats.norm.logpdf
DENSITIES = {
    f"{CELLS} target += normal_lpdf(y[i, j] | m[i, j], 1);": lambda m, **_: normal(Y, m),
    f"{CELLS} target += normal_lpdf(m[i, j] | p[j], s[j]);": lambda m, p, s, **_: normal(m, p, s),
    f"{CELLS} target += normal_lpdf(y[i, j] | v[h[i, j]], 1);": lambda v, **_: normal(Y, v[H - 1]),
    f"{ROWS} target += normal_lpdf(a[i] | p, s);": lambda a, p, s, **_: normal(a, p, s),
    f"{ROWS} target += normal_lpdf(segment(v, 2 * i - 1, 2) | p, 1);": lambda v, p, **_: normal(
        v.reshape(N, K), p
    ),
    f"{CELLS} target += beta_lpdf(a[i, j] | p[j] * s[j], 1 - p[j]);": lambda a, p, s, **_: (
        stats.beta.logpdf(a, p * s, 1 - p)
    ),
}


def at_a_point(code):
    evaluator = engines.Evaluator(FRAME + code, DATA, fallback=False)
    point = np.random.default_rng(1).uniform(0.1, 0.9, evaluator.size)
    values = evaluator.constrain(point[None], generated=True)
    return evaluator.log_density(point), {name: value[0] for name, value in values.items()}


@pytest.mark.parametrize("statement", DENSITIES)
def test_a_density(statement):
    density, values = at_a_point(f"model {{ {statement} }}")
    assert density == pytest.approx(DENSITIES[statement](**values).sum())


def test_an_output():
    _, values = at_a_point(
        f"generated quantities {{ array[{N}] vector[{K}] g; {ROWS} g[i] = v[h[i]]; }}"
    )
    np.testing.assert_array_equal(values["g"], values["v"][H - 1])


def test_the_sampler_finds_each_cell_at_its_own_value():
    code = f"""
    data {{ matrix[{N}, {K}] y; }}
    parameters {{ matrix[{N}, {K}] m; }}
    model {{ {CELLS} y[i, j] ~ normal(m[i, j], 0.01); }}
    """
    fit = sf.Model.from_code(code, {"y": Y}, engine="stanli").fit(draws=300)
    np.testing.assert_allclose(fit.posterior["m"].mean(("chain", "draw")), Y, atol=0.003)


def test_fusion_is_kept_where_it_is_right():
    assert may_be_fused(FRAME + f"model {{ {ROWS} y[i, 1] ~ normal(m[i, 1], 1); }}") is True
    code = FRAME + f"model {{ {ROWS} y[i] ~ normal(a[i], 1); }}"
    assert may_be_fused(code) is None
    assert fusion.is_harmless(code, to_json(DATA), 1)


ELEMENTS = ["p[1]", "y[i, 2]", "v[i]", "v[i - 1]", "v[h[i, 1]]", "m[i, 2]", "a[i, 1]", "w[i - 1]"]
STATEMENTS = [
    "y[i, 1] ~ normal({} + {}, exp({}));",
    "target += normal_lpdf({} | {} * {}, 2);",
    "h[i, 1] ~ poisson_log({} - {} * {});",
    "if (h[i, 2] > 20) target += normal_lcdf({} | {}, exp({}));",
    "w[i] = {} * inv_logit({}) + {};",
    "w[h[i, 1]] += {} + {} * {};",
]


def test_loops_over_single_elements_need_no_trial():
    rng = np.random.default_rng(0)
    for _ in range(40):
        chosen = rng.choice(STATEMENTS, rng.integers(1, 4))
        body = " ".join(each.format(*rng.choice(ELEMENTS, 3)) for each in chosen)
        loop = f"vector[{N * K}] w = v; for (i in 2:{N}) {{ {body} }} w ~ std_normal();"
        code = FRAME + f"model {{ {loop} }}"
        assert may_be_fused(code) and fusion.is_harmless(code, to_json(DATA), 1), body


def test_a_function_of_a_matrix_is_read_for_its_rows():
    function = "functions {{ real first(matrix m) {{ return {}; }} }}"
    assert may_be_fused(function.format("m[1, 1]") + FRAME + "model { target += first(m); }")
    code = function.format("sum(m[1])") + FRAME + "model { target += first(m); }"
    assert may_be_fused(code) is None
