"""Stan's functions that treat all groups alike: renumbering them only reorders the result."""

from collections.abc import Sequence

from stanflow.binding.indexes.traits import Length, Traits, fit_together
from stanflow.derive.distributions import FAMILIES, GLMS, UNDRAWN
from stanflow.derive.normalize.summaries import SUMMARIES
from stanflow.derive.syntax.scope import ELEMENTWISE

type Axes = tuple[Length, ...]

DENSITIES = ("lpdf", "lpmf", "lupdf", "lupmf")
_SAME_SHAPE = ELEMENTWISE | {
    *("softmax", "log_softmax", "to_matrix", "to_array_2d", "add_diag", "matrix_exp"),
    *("matrix_power", "inverse", "inverse_spd", "cholesky_decompose", "chol2inv"),
    *("qr_thin_Q", "eigenvectors_sym"),
}
_REDUCING = SUMMARIES | {
    *("sum", "prod", "log_sum_exp", "log_mix", "dot_self", "dot_product", "norm1", "norm2"),
    *("distance", "squared_distance", "trace", "determinant", "log_determinant"),
    "log_determinant_spd",
}
# The axes of the arguments and of the result, as for `numpy.einsum`.
_SIGNATURES = {
    "diag_pre_multiply": "i,ij->ij",
    "diag_post_multiply": "ij,j->ij",
    "diag_matrix": "i->ii",
    "quad_form_diag": "ii,i->ii",
    "quantile": "i,j->j",
    **dict.fromkeys(("diagonal", "eigenvalues_sym"), "ii->i"),
    **dict.fromkeys(("quad_form", "quad_form_sym"), "ii,ij->jj"),
    **dict.fromkeys(("crossprod", "qr_thin_R"), "ij->jj"),
    **dict.fromkeys(("tcrossprod", "multiply_lower_tri_self_transpose"), "ij->ii"),
    **dict.fromkeys(("rows_dot_product", "rows_dot_self"), "ij,ij->i"),
    **dict.fromkeys(("columns_dot_product", "columns_dot_self"), "ij,ij->j"),
}


def symmetric_axes(name: str, values: Sequence[Traits], *, row: bool) -> Axes | None:
    """The axes of a call's result, or None unless the call is known to treat all groups alike.

    `row` says that the first argument is a row vector.
    """
    first, *rest = values
    sizes = tuple(value.length for value in rest)
    stem, _, suffix = name.rpartition("_")
    if "_tri_" in name and not any(value.factor for value in values):
        return None  # Which half of a matrix is the lower one depends on the order.
    match name:
        case _ if suffix in (*DENSITIES, "cdf", "lcdf", "lccdf", "rng"):
            return _of_distribution(stem, values, drawn=suffix == "rng")
        case _ if name in _SIGNATURES:
            return _by_signature(_SIGNATURES[name], values)
        case "to_vector" | "to_row_vector" | "to_array_1d":
            flat = Length.MIXED if first.by_group else Length.OTHER
            return first.axes if len(first.axes) == 1 else (flat,)
        case "to_matrix" if rest:
            return sizes[:2] if first.axes in ((Length.MIXED,), (Length.OTHER,)) else None
        case "rep_vector" | "rep_row_vector" | "rep_matrix" | "rep_array":
            return (*sizes, *first.axes) if row or name == "rep_array" else (*first.axes, *sizes)
        case _ if name.startswith(("zeros_", "ones_", "uniform_simplex", "identity_matrix")):
            return (first.length,) * (2 if suffix == "matrix" else 1)
        case _ if name.startswith("gp_") and rest:
            return first.axes[:1] + (rest[0].axes or first.axes)[:1]
        case _ if name.startswith("mdivide_") and rest:
            return product_axes(first, rest[0])
        case _ if not all(map(first.fits, rest)):
            return None
        case _ if name in _REDUCING and not (name in ELEMENTWISE and rest):
            return ()
        case _ if name in _SAME_SHAPE:
            return _widest(values)
    return None


def product_axes(left: Traits, right: Traits) -> Axes | None:
    """The axes of a matrix product, other than that of a column with a row."""
    inner = left.axes[-1:] + right.axes[:1]
    return left.axes[:-1] + right.axes[1:] if fit_together(inner) else None


def _widest(values: Sequence[Traits]) -> Axes:
    return max(values, key=lambda value: (len(value.axes), value.by_group)).axes


def _by_signature(signature: str, values: Sequence[Traits]) -> Axes | None:
    given, result = signature.split("->")
    found: dict[str, Length] = {}
    for letters, value in zip(given.split(","), values, strict=False):
        for letter, axis in zip(letters, value.axes, strict=False):
            if not fit_together((found.setdefault(letter, axis), axis)):
                return None
    return tuple(found[letter] for letter in result if letter in found)


def _of_distribution(name: str, values: Sequence[Traits], *, drawn: bool) -> Axes | None:
    family = FAMILIES.get(name)
    if name.startswith("ordered_") and any(axis.of_groups for axis in values[-1].axes[-1:]):
        return None
    if family is None or family.rank == 2 or name.startswith(("categorical", "ordered_")):
        if not (family or name in GLMS or name in UNDRAWN):
            return None
        return _widest(values) if drawn and family and family.rank else ()
    if not fit_together(value.axes[-1] for value in values if value.axes):
        return None
    return next((value.axes for value in values if value.axes), ()) if drawn else ()
