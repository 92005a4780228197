"""The operators and functions that mean the same in Stan expressions and in R's formulas.

Each language adds its own. They differ on `*`, `/` and `^`, and on the logical operators.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

type Operations = dict[str, Callable[..., Any]]

COMPARISONS: Operations = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
BINARY: Operations = {"+": np.add, "-": np.subtract, **COMPARISONS}
ELEMENTWISE: Operations = {"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
