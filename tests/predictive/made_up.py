"""Fits whose draws a test chooses."""

import stanflow as sf
from stanflow.quantities.draws import to_tree


def fit_from(model, draws, stats=None):
    info = {"settings": {"max_treedepth": 10}}
    tree = to_tree(model.problem, draws, stats or {}, method="nuts", seed=1, info=info)
    return sf.Fit(model.problem, tree)


def fit_of(parameters, stats=None, **draws):
    model = sf.Model.from_code(
        f"""parameters {{
      {parameters}
    }}
    model {{
    }}""",
        engine="stanli",
    )
    return fit_from(model, draws, stats)
