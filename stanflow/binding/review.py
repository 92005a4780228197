"""Notes on a doubtful design matrix."""

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.declarations import adds_to, variates
from stanflow.binding.formula import Formula
from stanflow.binding.table.levels import label_notes
from stanflow.language import tree


def review_design(program: tree.Program, name: str, formula: Formula, matrix: Array) -> list[str]:
    """Notes on labels that look like missing values, an absent intercept, and collinearity."""
    notes = []
    for text, levels in formula.levels.items():
        notes += label_notes(text.strip("`"), levels)
    has_intercept = adds_to(program, name) or variates(program, "ordered_")  # or cutpoints
    if formula.contrasts and not formula.ones and not has_intercept:
        notes.append(
            f"{name} has no column of ones, and the program seems to add no intercept. "
            f"For one, write {name}=~1+{formula.text[2:]}."
        )
    norms = np.linalg.norm(matrix, axis=0)
    if matrix.size and np.linalg.matrix_rank(matrix / np.where(norms > 0, norms, 1)) < len(norms):
        notes.append(
            f"The columns of {name} are collinear, so only the priors tell some of their "
            "coefficients apart."
        )
    return notes
