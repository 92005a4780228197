"""Random programs whose groups are called exchangeable keep their value under other numbers."""

import re

import numpy as np

from stanflow.binding.indexes.roles import index_use
from stanflow.binding.indexes.traits import Role
from stanflow.engines.evaluator import Evaluator
from stanflow.language import parse

# V is a vector of length J, S one of length J - 1, M a J by J matrix, and R a real number.
# E is a real number in a loop over j. The first two forms of each kind nest no further.
FORMS = {
    "V": [
        *("a", "c", "(<V> + <V>)", "(<V> .* <V>)", "sin(<V>)", "softmax(<V>)", "(<R> * <V>)"),
        *("(<M> * <V>)", "diagonal(<M>)", "rows_dot_self(<M>)", "append_row(0, <S>)"),
        *("append_row(<S>, <R>)", "cumulative_sum(<V>)", "reverse(<V>)", "col(<M>, 1)"),
        *("linspaced_vector(J, 0, 1)", "to_vector(to_matrix(<V>, 2, 4)')"),
    ],
    "S": ["z", "sin(z)", "(<S> .* <S>)", "<V>[2:]", "head(<V>, J - 1)", "tail(<V>, J - 1)"],
    "M": [
        *("D", "(D')", "(<V> * <V>')", "diag_pre_multiply(<V>, <M>)", "rep_matrix(<V>, J)"),
        *("crossprod(<M>)", "(<M> .* <M>)", "multiply_lower_tri_self_transpose(<M>)"),
    ],
    "R": [
        *("a[1]", "sum(c)", "dot_product(<V>, <V>)", "dot_product(<S>, <S>)", "sum(<M>)"),
        *("dot_self(<V>[g] - <V>[h])", "normal_lpdf(<V> | <V>, 2)", "sd(<V>)"),
        "dot_self(append_row(0, <V>) - append_row(<V>, 0))",
    ],
    "E": [
        *("a[j]", "c[j]", "sin(<E> + <E>)", "(<E> * <E>)", "<V>[j]", "<V>[j - 1]", "<S>[j]"),
        *("<S>[j - 1]", "<V>[j + 1]", "<M>[j, j]", "j", "m", "k", "w[j]", "sum(w)", "a[k]"),
    ],
    "STEP": [
        *("t += <E>;", "w[j] = <E>;", "m = <E>;", "m += <E>;", "k += 1;", "k = j;", "t *= <E>;"),
        *("if (<E> > 0) { <STEP> }", "<STEP> <STEP>", "w[k] += <E>;"),
    ],
    "BODY": ["t += <R>;", "for (j in 2:(J - 1)) { <STEP> t += <E>; } t += dot_product(w, c);"],
}
DECLARED = """
data { int J; int N; array[N] int<lower=1, upper=J> g, h; }
parameters { vector[J] a, c; vector[J - 1] z; matrix[J, J] D; }
"""
START = "real t = 0; real m = 0; int k = 1; vector[J] w = rep_vector(1, J);"
J = 8


def expand(kind, rng, depth=0):
    form = rng.choice(FORMS[kind][: 2 if depth > 2 else None])
    return re.sub(r"<(\w+)>", lambda inner: expand(inner[1], rng, depth + 1), form)


def is_exchangeable(body):
    program = parse(f"{DECLARED} model {{ {START} {body} target += t; }}")
    return index_use(program, "g").role == Role.EXCHANGEABLE


def values_when_renumbered(bodies, order):
    """Each body's value with the groups in `order`, for z's odd end first and then last."""
    rng = np.random.default_rng(1)
    a, c, z, D = (rng.normal(size=shape) / 2 for shape in (J, J, J - 1, (J, J)))
    g, h = np.argsort(order)[rng.integers(J, size=(2, 12))] + 1
    blocks = "".join(f"{{ {START} {body} out[{i}] = t; }}\n" for i, body in enumerate(bodies, 1))
    code = f"{DECLARED} generated quantities {{ vector[{len(bodies)}] out; {blocks} }}"
    alike = {"a": a[order], "c": c[order], "D": D[np.ix_(order, order)]}
    draws = {name: np.stack([value, value]) for name, value in alike.items()}
    draws["z"] = np.stack([z[order[1:] - 1], z[order[:-1]]])
    return (
        Evaluator(code, {"J": J, "N": 12, "g": g, "h": h}, fallback=False)
        .generate(draws)
        .values["out"]
    )


def test_exchangeable_groups_may_be_renumbered():
    rng = np.random.default_rng(1)
    bodies = sorted(filter(is_exchangeable, {expand("BODY", rng) for _ in range(300)}))
    assert len(bodies) > 50
    before = values_when_renumbered(bodies, np.arange(J))
    after = values_when_renumbered(bodies, np.array([0, 1, 4, 2, 5, 3, 6, 7]))
    kept = np.isclose(before, after, rtol=1e-9).any(axis=0)
    assert [body for body, same in zip(bodies, kept, strict=True) if not same] == []
