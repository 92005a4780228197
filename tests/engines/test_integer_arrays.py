"""CmdStan cuts `log(k)` and its like to whole numbers if `k` is an array of integers.

stanflow promotes such arguments before it builds a program.
"""

import re
import subprocess

import numpy as np
import pytest

from stanflow import engines
from stanflow.engines.toolchain import installation, integer_arrays

DATA = {"k": [0, 1, 2, 5, 50_000], "grid": [[1, 2], [3, 5]]}
ONCE = engines.Sampler(chains=1, warmup=0, draws=1)
DECLARATIONS = """
data {
  array[5] int k;
  array[2, 2] int grid;
}
"""
MODEL = """
transformed data {
  real half = 0.5;
}
parameters {
  real<lower=min(sqrt(k[3:]))> mu;
}
model {
  mu ~ normal(sum(log(k[3:4])), 1);
}
generated quantities {
  array[5] real root = pow(k, half);
  array[5] real squared = pow(k, 2);
  array[2] real nested = log(floor(k[3:4]));
  array[2, 2] real cosines = cos(grid);
}
"""


def real_functions_of_integer_arrays():
    stanc = installation.require().cmdstan / "bin" / "stanc"
    listed = subprocess.check_output([stanc, "--dump-stan-math-signatures"], text=True)
    names = re.findall(r"(?m)^(\w+)\(array\[\] int\) => array\[\] real$", listed)
    return [name for name in names if not name.endswith("_rng")]


@pytest.mark.slow
def test_every_function_gives_an_array_of_integers_what_it_gives_each_element():
    names = real_functions_of_integer_arrays()
    assert integer_arrays.AFFECTED - {"pow"} < set(names)
    branches = (
        f"if (which == {n}) return [{name}({{k}})[1], {name}(1.0 * k)];"
        for n, name in enumerate(names, 1)
    )
    code = f"""
    functions {{
      row_vector both(int which, int k) {{
        {" ".join(branches)}
        reject("no such function");
      }}
    }}
    parameters {{
      real which;
      real value;
    }}
    generated quantities {{
      int n = 1;
      int k = -1;
      while (n < which) n += 1;
      while (k < value) k += 1;
      row_vector[2] results = both(n, k);
    }}
    """
    which, value = np.meshgrid(np.arange(1.0, len(names) + 1), [-1.0, 0, 1, 2, 5, 50_000])
    generated = engines.Evaluator(code, {}).generate(
        {"which": which.flat[:], "value": value.flat[:]}
    )
    assert generated.failed.mean() < 0.25  # some values are outside a function's domain
    np.testing.assert_allclose(*generated.values["results"].T, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_a_fit_is_right_in_every_block_and_under_the_optimiser(engine):
    run = engines.sample(DECLARATIONS + MODEL, DATA, ONCE, engine=engine)
    k, draws = np.array(DATA["k"], float), {name: v[0, 0] for name, v in run.draws.items()}
    np.testing.assert_allclose(draws["root"], np.sqrt(k))
    np.testing.assert_allclose(draws["squared"], k**2)
    np.testing.assert_allclose(draws["nested"], np.log([2, 5]))
    np.testing.assert_allclose(draws["cosines"], np.cos(DATA["grid"]))
    lp = -((draws["mu"] - np.log(10)) ** 2) / 2 + np.log(draws["mu"] - np.sqrt(2))
    assert run.stats["lp"][0, 0] == pytest.approx(lp)


@pytest.mark.parametrize(
    ("written", "built"),
    [
        ("log(k)", "log(pow(k, 1.0))"),
        ("log((grid)[1]) /* größe */", "log(pow((grid)[1], 1.0)) /* größe */"),
        ("exp(abs(\n-k))", "exp(pow(abs(\n-k), 1.0))"),
        ("sqrt(k[{to_int(exp(k)[1])}])", "sqrt(pow(k[{to_int(exp(pow(k, 1.0))[1])}], 1.0))"),
        ("log(k[2])", "log(k[2])"),
        ("log(to_vector(k))", "log(to_vector(k))"),
        ("log({1.5, 2})", "log({1.5, 2})"),
    ],
)
def test_only_arrays_of_integers_are_promoted(written, built, tmp_path):
    code = DECLARATIONS + "model { target += %s; }"
    assert integer_arrays.promote(code % written, installation.require(), tmp_path) == code % built
