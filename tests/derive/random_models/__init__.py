"""Random models whose truth is known, each spelled in several ways.

`laws` holds the truth, in SciPy. `families`, `priors`, `predictors` and `models` choose a model and
its terms, `rows` lays those out as statements, and `checks` compares what stanflow derives.
"""
