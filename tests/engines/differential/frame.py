"""The data and parameters that all generated cases share, so that CmdStan builds many at once."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from stanflow import engines

OUTPUTS = 8
PARAMETERS = """
  vector[6] p;
  array[6] real<lower=0, upper=1> u;
  array[6] real<lower=3> big;
  array[3] simplex[3] w;
  array[3] positive_ordered[3] o;
  array[2] cov_matrix[3] S;
  cholesky_factor_corr[3] L;
  corr_matrix[3] R;
"""
_PARAMETER = re.compile(r"\b(p|u|big|w|o|S|L|R)\b")
_TABLE = {
    "N": 3,
    "x": [0.3, -1.2, 0.45],
    "flags": [0, 1, 1],
    "groups": [2, 3, 1],
    "counts": [4, 3, 6],
}
_DIGEST = """
  real digest(vector values) {
    real total = rows(values);
    for (at in 1:rows(values)) total += sqrt(at) * values[at];
    return total;
  }
"""


def as_data(text, twin="data"):
    """Each parameter has two twins in the data: one is fixed, and one is its value `now`."""
    return _PARAMETER.sub(rf"\1_{twin}", text)


@dataclass(frozen=True)
class Case:
    """`body` fills `out` in any block. The other statements go in one block only.

    The names of `functions` contain `#`, which stands for a number that makes them unique.
    """

    name: str
    body: str = ""
    functions: str = ""
    in_model: str = ""
    in_generated: str = ""

    @property
    def blocks(self):
        both = [self.body or self.in_model, self.body or self.in_generated, self.body]
        return [
            block for block, text in zip(("model", "generated", "data"), both, strict=True) if text
        ]

    def model(self):
        start = f"vector[{OUTPUTS}] out = rep_vector(0, {OUTPUTS});"
        return f"{start}\n{self.body}\n{self.in_model}\ntarget += digest(out);"

    def generated(self):
        return f"{self.body}\n{self.in_generated}"

    def alone(self, block):
        """The case as a program of its own, with its statements in one block."""
        return {
            "model": program(self.functions, model=self.model()),
            "generated": program(self.functions, generated=self.generated()),
            "data": program(self.functions, setup=as_data(self.body), generated="out = fixed;"),
        }[block].replace("#", "")


def bundle(cases):
    """One program in which the data choose a case for the model block, and one for the outputs.

    The outputs are made in the transformed data, from the parameters' twins. Only there does
    CmdStan draw the same random numbers as stanli, so that these too can be compared exactly.
    """

    def numbered(part, chooser=None):
        texts = ((k, part(case).replace("#", str(k))) for k, case in enumerate(cases, 1))
        return "\n".join(f"if ({chooser} == {k}) {{\n{t}\n}}" if chooser else t for k, t in texts)

    return program(
        numbered(lambda case: case.functions),
        model=numbered(Case.model, "modelled"),
        setup=as_data(numbered(Case.generated, "simulated"), "now"),
        generated="out = fixed;",
    )


def program(functions="", setup="", model="", generated=""):
    out = f"vector[{OUTPUTS}] out = rep_vector(0, {OUTPUTS});"
    setup = setup and f"vector[{OUTPUTS}] fixed; {{ {out}\n{setup}\nfixed = out; }}"
    return f"""functions {{ {_DIGEST}{functions} }}
data {{
  int modelled, simulated, N;
  vector[N] x;
  array[N] int flags, groups, counts;
  {as_data(PARAMETERS)}
  {as_data(PARAMETERS, "now")}
}}
transformed data {{ {setup} }}
parameters {{ {PARAMETERS} }}
model {{ {model} }}
generated quantities {{ {out} {{\n{generated}\n}} }}
"""


@cache
def setting():
    """Unconstrained points, and for each the data whose twins are the parameters there."""
    transforms = engines.Evaluator(f"parameters {{ {PARAMETERS} }}", {})
    spreads = np.array([0.4, 0.4, 0.8, 1.5])[:, None]
    points = spreads * np.random.default_rng(0).normal(size=(len(spreads), transforms.size))
    values = transforms.constrain(points)
    fixed = _TABLE | {as_data(name): value[0] for name, value in values.items()}
    fixed |= {"modelled": 0, "simulated": 0}
    return points, [
        fixed | {as_data(name, "now"): value[k] for name, value in values.items()}
        for k in range(len(points))
    ]
