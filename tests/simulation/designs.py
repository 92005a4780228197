"""Programs with no outcome column, and a check of simulated values against a distribution."""

import numpy as np
import pandas as pd

import stanflow as sf

X = np.linspace(-1, 1, 8)
DESIGN = pd.DataFrame({"x": X, "g": list("dcba") * 2})
REALS = "int N; vector[N] x; vector[N] y;"
GROUPED = "int N, J; array[N] int<lower=1, upper=J> g; vector[N] y;"


def design(data, parameters, model, table=DESIGN, *, setup="", transformed="", **options):
    """The blocks are on lines 1 to 5."""
    code = (
        f"data {{ {data} }}\ntransformed data {{ {setup} }}\nparameters {{ {parameters} }}\n"
        f"transformed parameters {{ {transformed} }}\nmodel {{ {model} }}"
    )
    return sf.Model.from_code(code, table, engine="stanli", **options)


def assert_follows(draws, cdf, points):
    """Each column's ECDF is within 4.5 standard errors of `cdf` at each of `points`."""
    for point in points:
        chance = cdf(point)
        error = np.sqrt(chance * (1 - chance) / len(draws))
        assert np.all(np.abs((draws <= point).mean(axis=0) - chance) <= 4.5 * error + 1e-9)
