"""A model of three rows, around one statement that is under test."""

import stanflow as sf

POINT = {"a": 0.3, "s": 1.2}
STATEMENT_LINE = 18  # where the statement under test starts, if there are no functions


def model(statement, functions="", **options):
    code = f"""
        functions {{
          {functions}
        }}
        data {{
          int N;
          vector[N] x;
          vector[N] y;
          array[N] int k;
        }}
        parameters {{
          real a;
          real<lower=0> s;
        }}
        model {{
          a ~ normal(0, 1);
          s ~ exponential(1);
          {statement}
        }}
    """
    data = {"x": [0.1, 0.5, 0.9], "y": [1.0, 2.5, 0.3], "k": [0, 2, 5]}
    return sf.Model.from_code(code, data, engine="stanli", **options)
