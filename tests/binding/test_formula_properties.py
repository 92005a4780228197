"""Random formulas against NumPy's arithmetic and formulaic's matrices."""

from dataclasses import dataclass

import formulaic
import numpy as np
import pandas as pd
import pytest
from binding.rows import new_rows
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stanflow.binding import Binding, bind
from stanflow.language import parse

PROGRAM = parse("""
data {
  int N, K;
  matrix[N, K] X;
}
""")
ROWS = 48
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {name: RNG.uniform(0.5, 2, ROWS) for name in ("a", "body.mass", "class", "m^2")}
    | {"f": list("pqr") * 16, "g": list("sssttt") * 8, "k": ["no"] * 24 + ["yes"] * 24}
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@dataclass
class Written:
    """An expression with as few and as many brackets as can be, and its values."""

    terse: str
    bracketed: str
    values: np.ndarray
    precedence: int = 9

    def operand(self, least):
        return self.terse if self.precedence >= least else f"({self.terse})"


# The function, R's precedence, and the least precedence on each side that needs no brackets.
INFIX = {
    ">": (np.greater, 1, 2, 2),
    "+": (np.add, 2, 2, 3),
    "-": (np.subtract, 2, 2, 3),
    "*": (np.multiply, 3, 3, 4),
    "/": (np.divide, 3, 3, 4),
    "^": (np.power, 5, 6, 4),
    "**": (np.power, 5, 6, 4),
}
CALLS = {
    "exp": np.exp,
    "abs": np.abs,
    "log": np.log,
    "center": lambda x: x - x.mean(),
    "scale": lambda x: (x - x.mean()) / x.std(ddof=1),
}


@np.errstate(all="ignore")
def infix(left, symbol, right):
    function, precedence, before, after = INFIX[symbol]
    return Written(
        f"{left.operand(before)}{symbol}{right.operand(after)}",
        f"(({left.bracketed}) {symbol} ({right.bracketed}))",
        function(left.values, right.values).astype(float),
        precedence,
    )


def negate(inner):
    return Written(f"-{inner.operand(4)}", f"(-({inner.bracketed}))", -inner.values, 4)


@np.errstate(all="ignore")
def call(name, inner):
    if name in ("center", "scale") and not 0 < np.ptp(inner.values) < 1e100:
        return inner
    values = CALLS[name](inner.values)
    return Written(f"{name}({inner.terse})", f"{name}(({inner.bracketed}))", values)


COLUMNS = [
    Written(text, text, TABLE[text.strip("`")].to_numpy())
    for text in ("a", "body.mass", "class", "`m^2`")
]
NUMBERS = [Written(text, text, np.full(ROWS, float(text))) for text in ("2", "3", ".5", "1e-1")]
expressions = st.recursive(
    st.sampled_from(COLUMNS + NUMBERS),
    lambda inner: st.one_of(
        st.builds(infix, inner, st.sampled_from(list(INFIX)), inner),
        st.builds(infix, inner, st.just("^"), st.sampled_from(NUMBERS)),
        st.builds(negate, inner),
        st.builds(call, st.sampled_from(list(CALLS)), inner),
    ),
    max_leaves=8,
).filter(lambda written: np.isfinite(written.values).all() and np.ptp(written.values) > 0)


def design(formula, table=TABLE):
    return bind(PROGRAM, table, {"X": f"~{formula}"})


@pytest.mark.slow
@seeded
@given(expressions)
def test_arithmetic_equals_numpys_however_it_is_bracketed(written):
    assume(np.abs(written.values).max() < 1e100)
    for formula in (f"I({written.terse})", f"I({written.bracketed})", f"{{{written.terse}}}"):
        binding = Binding.from_json(design(formula).to_json())
        np.testing.assert_allclose(binding.data["X"][:, 0], written.values, atol=1e-9)
        new = new_rows(binding, PROGRAM, TABLE.iloc[[7, 3]])
        np.testing.assert_allclose(new.data["X"][:, 0], written.values[[7, 3]], atol=1e-9)


@st.composite
def formulas(draw):
    factors = st.sampled_from(["scale(a)", "I((`m^2` - 1)**2)", "f", "g", "k"])
    terms = []
    for term in draw(st.lists(st.lists(factors, min_size=1, max_size=3, unique=True), max_size=3)):
        terms.append(draw(st.sampled_from(":*/")).join(term))
    return " + ".join([draw(st.sampled_from(["1", "0 + f", "0 + body.mass"])), *terms])


@pytest.mark.slow
@seeded
@given(formulas())
def test_matrices_span_what_formulaics_do(formula):
    ours = design(formula).data["X"]
    theirs = np.asarray(formulaic.model_matrix(formula, TABLE), dtype=float)
    ranks = {np.linalg.matrix_rank(matrix) for matrix in (ours, theirs, np.hstack([ours, theirs]))}
    assert len(ranks) == 1


@pytest.mark.slow
@seeded
@given(formulas(), st.permutations(range(ROWS)))
def test_shuffled_rows_and_new_rows_are_coded_as_the_first_ones(formula, order):
    binding, shuffled = design(formula), design(formula, TABLE.iloc[order])
    assert shuffled.labels["K"] == binding.labels["K"]
    np.testing.assert_allclose(shuffled.data["X"], binding.data["X"][order], atol=1e-12)
    new = new_rows(Binding.from_json(binding.to_json()), PROGRAM, TABLE.iloc[order[:2]])
    np.testing.assert_allclose(new.data["X"], binding.data["X"][order[:2]], atol=1e-12)
