"""The program for refits is vectorised where Stan allows, and lacks just the rows left out."""

import derived
import numpy as np
import pytest

from stanflow import engines
from stanflow.derive.distributions import FAMILIES
from stanflow.quantities import terms

PROGRAM = """
data {
  int N; vector[N] y, x; array[N] int<lower=1, upper=3> g; array[N] real w; matrix[N, 2] X;
  row_vector[N] r;
}
parameters { real a; vector[3] u; real<lower=0> s; }
model { a ~ normal(0, 1); u ~ normal(0, 1); s ~ exponential(1); LIKELIHOOD }"""
RNG = np.random.default_rng(0)
DATA = {name: RNG.uniform(1, 2, 6) for name in "yxwr"}
DATA |= {"g": [1, 2, 3, 3, 2, 1], "X": RNG.normal(size=(6, 2))}
DRAWS = {"a": RNG.normal(size=4), "u": RNG.normal(size=(4, 3)), "s": RNG.uniform(1, 2, 4)}
LOOP = "for (n in 1:N) y[n] ~ "


@pytest.mark.parametrize(
    ("likelihood", "is_vectorised"),
    [
        ("y ~ normal(a + u[g] .* x, s);", True),
        ("y ~ normal_id_glm(X, a, u[1:2], s);", True),
        (LOOP + "student_t(g[n], -u[g[n]] * w[n] + a * X[n, 2] / r[n], s / sqrt(x[n]));", True),
        (LOOP + "normal(a * n + s * g[n], exp(a / x[n]));", True),
        ("log(y) ~ normal(a, s);", True),
        (LOOP + "normal(a * (g[n] %/% 2), s);", False),
        (LOOP + "normal(X[n] * u[1:2], s);", False),
        (LOOP + "normal(a, s) T[0, ];", False),
        ("for (n in 2:N) y[n] ~ normal(a * y[n - 1], s);", False),
        ("for (n in 1:N) target += w[n] * normal_lpdf(y[n] | a, s);", False),
    ],
)
def test_just_the_terms_left_out_are_missing(likelihood, is_vectorised):
    problem = derived.problem(PROGRAM.replace("LIKELIHOOD", likelihood), DATA)
    ((_, rows),) = terms.observations(problem)
    each, keep = terms.pointwise(problem, DRAWS)["y"][:, rows], np.arange(len(rows)) % 3 > 0
    code, data = terms.masked(problem, keep)
    points = problem.evaluator().unconstrain(DRAWS)
    masked = problem.with_data(**data).evaluator(code).log_densities(points)
    gap = problem.evaluator().log_densities(points) - masked - each[:, ~keep].sum(axis=1)
    assert np.ptp(gap) < 1e-9
    assert ("y_kept" in code) == is_vectorised


def test_stan_accepts_the_result_for_each_family_of_single_values():
    families = [family for family in FAMILIES.values() if not any(family.ranks)]
    data, model, values = ["int N; array[N] int k;"], [], {"k": [1, 1]}
    for family in families:
        name, values[f"y_{family.name}"] = f"y_{family.name}", [1, 1]
        args = ", ".join("k[n]" if kind == "int" else "a * k[n]" for kind, _ in family.arguments)
        data.append(f"array[N] {'int' if family.discrete else 'real'} {name};")
        if "a *" in args:
            model.append(f"for (n in 1:N) {name}[n] ~ {family.name}({args});")
    program = "data { %s } parameters { real<lower=0> a; } model { %s }"
    problem = derived.problem(program % (" ".join(data), " ".join(model)), values)
    code = problem.require(problem.derivation.masked)
    assert code.count("_lup") == len(model)
    engines.validate(code)
