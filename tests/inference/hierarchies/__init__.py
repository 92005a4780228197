"""Centred programs, with data that make their funnels bite, and their twins in `non_centred/`."""

from pathlib import Path

import numpy as np
from scipy.special import expit

import stanflow as sf


def _data():
    rng = np.random.default_rng(3)
    uneven = np.repeat(np.arange(30), [2] * 27 + [150] * 3)
    small, large = np.repeat(np.arange(12), 4), np.repeat(np.arange(5), 300)
    weak, effects, x = rng.normal(0, 0.2, 30)[uneven], rng.normal(0, 0.3, 12), rng.normal(size=48)
    slopes = rng.normal(0.5, 0.2, 12)
    groups = {"J": 12, "g": small + 1, "y": rng.normal(effects[small] + slopes[small] * x)}
    schools = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "s": [15, 10, 16, 11, 9, 11, 10, 18]}
    chances = expit(rng.normal(0, 0.7, 5))[large]
    return {
        "eight_schools": schools,
        "eight_schools_in_a_loop": schools,
        "normal_groups": {"J": 30, "g": uneven + 1, "y": rng.normal(weak)},
        "poisson_groups": {"J": 30, "g": uneven + 1, "y": rng.poisson(np.exp(weak))},
        "bernoulli_groups": {"J": 5, "g": large + 1, "y": rng.binomial(1, chances)},
        "student_t_effects": groups,
        "lognormal_effects": groups | {"y": rng.poisson(np.exp(effects[small]))},
        "crossed_groups": groups | {"K": 6, "h": np.arange(48) % 6 + 1},
        "nested_groups": groups | {"K": 4, "h": np.repeat(np.arange(4), 3) + 1},
        "group_predictor": groups | {"w": rng.normal(size=12)},
        "correlated_cholesky": groups | {"x": x},
        "correlated_covariance": groups | {"x": x},
        "matrix_of_effects": groups | {"x": x},
        "random_walk": {"y": rng.normal(np.cumsum(rng.normal(0, 0.1, 30)))},
        "random_walk_differences": {"y": np.cumsum(rng.normal(0, 1.5, 30))},
    }


DATA = _data()


def model(name, engine="stanli"):
    """`name` is a key of `DATA`, with `non_centred/` before it for the twin."""
    return sf.Model(Path(__file__).parent / f"{name}.stan", DATA[Path(name).name], engine=engine)
