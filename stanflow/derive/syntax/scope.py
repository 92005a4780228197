"""The names of a program and the types of its expressions. stanc has already judged validity."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from stanflow.language.tree import (
    Argument,
    Binary,
    Call,
    Collection,
    Conditional,
    Declaration,
    Expr,
    For,
    ForEach,
    Function,
    Index,
    Literal,
    Program,
    Projection,
    Slice,
    Statement,
    Type,
    Unary,
    UnsizedType,
    Variable,
)
from stanflow.language.walk import declared_by, walk

REAL_TYPES = ("real", "vector", "row_vector", "matrix")
VECTORS = {"simplex", "ordered", "positive_ordered", "unit_vector", "sum_to_zero_vector"}
SIZE_FUNCTIONS = {"size", "num_elements", "rows", "cols", "dims"}
ELEMENTWISE = set(
    """Phi Phi_approx abs acos acosh add asin asinh atan atan2 atanh bessel_first_kind
    bessel_second_kind beta binary_log_loss cbrt ceil choose cos cosh digamma divide elt_divide
    elt_multiply erf erfc exp exp2 expm1 falling_factorial fdim floor fma fmax fmin fmod gamma_p
    gamma_q hypot inv inv_Phi inv_cloglog inv_erfc inv_logit inv_sqrt inv_square lambert_w0
    lambert_wm1 lbeta lchoose ldexp lgamma lmgamma lmultiply log log10 log1m log1m_exp
    log1m_inv_logit log1p log1p_exp log2 log_diff_exp log_falling_factorial log_inv_logit
    log_inv_logit_diff log_modified_bessel_first_kind log_rising_factorial log_sum_exp logit minus
    modified_bessel_first_kind modified_bessel_second_kind owens_t plus pow rising_factorial round
    sin sinh sqrt square std_normal_log_qf std_normal_qf subtract tan tanh tgamma to_int trigamma
    trunc""".split()  # noqa: SIM905
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LIKE_FIRST = {"append_array", "cumulative_sum", "head", "reverse", "segment", "tail"}
_LIKE_FIRST |= {"sort_asc", "sort_desc"}
_LIKE_SECOND = {"mdivide_left", "mdivide_left_spd", "mdivide_left_tri_low"}
_LIKE_FIRST |= {"mdivide_right", "mdivide_right_spd", "mdivide_right_tri_low"}
_TRANSFORM = re.compile(r"(\w+)_(constrain|unconstrain|jacobian)")
_PACKED_MATRICES = {"cholesky_factor_corr", "cholesky_factor_cov", "corr_matrix", "cov_matrix"}
_INT_FROM_INTS = {"abs", "add", "divide", "max", "min", "minus", "plus", "prod", "subtract", "sum"}
_RETURNS = {
    ("int", 0): "size num_elements rows cols rank int_step is_inf is_nan modulus",
    ("int", 1): """csr_extract_u csr_extract_v dims linspaced_int_array one_hot_int_array
        ones_int_array sort_indices_asc sort_indices_desc zeros_int_array""",
    ("real", 1): "linspaced_array one_hot_array ones_array zeros_array",
    ("real", 2): """integrate_ode integrate_ode_adams integrate_ode_bdf integrate_ode_rk45
        to_array_2d""",
    ("vector", 0): """algebra_solver algebra_solver_newton col csr_extract_w csr_matrix_times_vector
        diagonal eigenvalues_sym linspaced_vector log_softmax map_rect one_hot_vector ones_vector
        rep_vector rows_dot_product rows_dot_self singular_values softmax solve_newton
        solve_newton_tol solve_powell solve_powell_tol sub_col to_vector uniform_simplex
        zeros_vector""",
    ("vector", 1): """dae dae_tol ode_adams ode_adams_tol ode_adjoint_tol_ctl ode_bdf ode_bdf_tol
        ode_ckrk ode_ckrk_tol ode_rk45 ode_rk45_tol""",
    ("row_vector", 0): """columns_dot_product columns_dot_self linspaced_row_vector
        one_hot_row_vector ones_row_vector rep_row_vector row sub_row to_row_vector
        zeros_row_vector""",
    ("matrix", 0): """add_diag block chol2inv cholesky_decompose crossprod csr_to_dense_matrix
        diag_matrix diag_post_multiply diag_pre_multiply eigenvectors_sym generalized_inverse
        gp_dot_prod_cov gp_exp_quad_cov gp_exponential_cov gp_matern32_cov gp_matern52_cov
        gp_periodic_cov hmm_hidden_state_prob identity_matrix inverse inverse_spd matrix_exp
        matrix_exp_multiply matrix_power multiply_lower_tri_self_transpose qr_Q qr_R qr_thin_Q
        qr_thin_R quad_form_diag rep_matrix scale_matrix_exp_multiply svd_U svd_V
        symmetrize_from_lower_tri tcrossprod to_matrix""",
}


@dataclass(frozen=True)
class Kind:
    """A type without sizes or constraints: `dims` array axes around a base type."""

    base: str
    dims: int = 0
    slots: tuple["Kind", ...] = ()

    @property
    def rank(self) -> int:
        return self.dims + ("vector" in self.base) + 2 * ("matrix" in self.base)

    def sized(self, sizes: tuple[Expr, ...]) -> Type:
        """The type of this kind that has these sizes, the array axes first."""
        return Type(self.base, sizes[self.dims :], sizes[: self.dims])


INT, REAL = Kind("int"), Kind("real")
_RETURN_KINDS = {name: Kind(*kind) for kind, text in _RETURNS.items() for name in text.split()}


def plain(declared: Type) -> Type:
    """The type with no constraint, as a local variable must be declared."""
    name, sizes = declared.name, declared.sizes
    if name in VECTORS:
        name = "vector"
    elif "complex" not in name and ("matrix" in name or name.startswith("cholesky")):
        name, sizes = "matrix", (sizes[0], sizes[-1])
    return Type(name, sizes, declared.dims, slots=tuple(map(plain, declared.slots)))


def unshifted(declarations: Iterable[Declaration]) -> tuple[Declaration, ...]:
    """Drop `offset` and `multiplier`, which guide the sampler and change no distribution."""
    return tuple(
        replace(d, type=replace(d.type, offset=None, multiplier=None)) for d in declarations
    )


def unbounded(program: Program, data: Container[str]) -> Program:
    """The program without the declared constraints of some of its data."""
    free = (replace(d, type=plain(d.type)) if d.name in data else d for d in program.data)
    return replace(program, data=tuple(free))


def is_constrained(declared: Type) -> bool:
    return bool(declared.lower or declared.upper) or declared.name != plain(declared).name


def shape(declared: Type) -> tuple[Expr, ...]:
    return (*declared.dims, *plain(declared).sizes)


def kind_of(declared: Type | UnsizedType) -> Kind:
    slots = tuple(kind_of(slot) for slot in declared.slots)
    if isinstance(declared, UnsizedType):
        return Kind(declared.name, declared.rank, slots)
    return Kind(plain(declared).name, len(declared.dims), slots)


class Scope:
    """Every variable by its unique name, and a source of new names."""

    def __init__(self, program: Program) -> None:
        program = replace(program, generated_quantities=())
        self.functions = [f for f in program.functions if f.body is not None]
        self.declarations: dict[str, Declaration] = {}
        self.taken: set[str] = set()
        self.counters: list[str] = []
        self._kinds: dict[int, tuple[Expr, Kind]] = {}
        for node in walk(program):
            if isinstance(node, Declaration | Function | Argument):
                self.taken.add(node.name)
            elif isinstance(node, For | ForEach):
                self.taken.add(node.variable)
        self.data = self._declare(program.data)
        self.transformed_data = self._declare(program.transformed_data)
        self.parameters = self._declare(program.parameters)
        self.transformed = self._declare(program.transformed_parameters)

    def _declare(self, block: tuple[Statement, ...]) -> tuple[str, ...]:
        declared = declared_by(block)
        self.declarations |= declared
        return tuple(declared)

    def fresh(self, stem: str) -> str:
        """A name that nothing else has."""
        name, number = stem, 1
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        return name

    def add(self, declaration: Declaration) -> Declaration:
        self.declarations[declaration.name] = declaration
        return declaration

    def type_of(self, name: str) -> Type:
        return self.declarations[name].type

    def shape_of(self, name: str) -> tuple[Expr, ...]:
        return shape(self.type_of(name))

    def rank_of(self, name: str) -> int:
        return self.rank(Variable(name))

    def is_constant(self, name: str) -> bool:
        return name in self.data or name in self.transformed_data

    def overloads(self, name: str) -> list[Function]:
        return [function for function in self.functions if function.name == name]

    def function(self, call: Call) -> Function | None:
        """The user's function that `call` reaches: the one that needs the fewest promotions."""
        overloads = self.overloads(call.name)
        given = [self.kind(argument) for argument in call.args] if overloads else []
        fitting = []
        for function in overloads:
            wanted = [kind_of(argument.type) for argument in function.arguments]
            pairs = list(zip(given, wanted, strict=False))
            if len(given) == len(wanted) and all(
                g == w or (g.base == "int" and w == Kind("real", g.dims)) for g, w in pairs
            ):
                fitting.append((sum(g != w for g, w in pairs), function))
        return min(fitting, key=lambda fit: fit[0])[1] if fitting else None

    def rank(self, value: Expr) -> int:
        return self.kind(value).rank

    def is_single(self, index: Expr) -> bool:
        return not isinstance(index, Slice) and self.rank(index) == 0

    def kind(self, value: Expr) -> Kind:
        """The type of an expression. A variable with no declaration is a loop counter."""
        if not isinstance(value, Binary):
            return self._kind(value)
        if id(value) not in self._kinds:
            self._kinds[id(value)] = value, self._kind(value)
        return self._kinds[id(value)][1]

    def _kind(self, value: Expr) -> Kind:
        match value:
            case Literal(text):
                return INT if text.isdigit() else REAL
            case Variable(name):
                declaration = self.declarations.get(name)
                return kind_of(declaration.type) if declaration else INT
            case Unary("!", _):
                return INT
            case Unary("'", operand):
                kind = self.kind(operand)
                flipped = {"vector": "row_vector", "row_vector": "vector"}
                return Kind(flipped.get(kind.base, kind.base))
            case Unary(_, operand):
                return self.kind(operand)
            case Binary(op, left, right):
                return _operation(op, self.kind(left), self.kind(right))
            case Conditional(_, then, otherwise):
                return _widest([self.kind(then), self.kind(otherwise)])
            case Index(base, indices):
                return _indexed(self.kind(base), [self.is_single(index) for index in indices])
            case Projection(base, slot):
                slots = self.kind(base).slots
                return slots[slot - 1] if slot <= len(slots) else REAL
            case Collection("(", items):
                return Kind("tuple", slots=tuple(map(self.kind, items)))
            case Collection(bracket, items):
                kind = _widest([self.kind(item) for item in items])
                if bracket == "{":
                    return replace(kind, dims=kind.dims + 1)
                return Kind("matrix" if kind.rank else "row_vector")
            case Call():
                return self._returned(value)
        return REAL

    def _returned(self, call: Call) -> Kind:
        if function := self.function(call):
            return kind_of(function.returns)
        if call.name in _RETURN_KINDS:
            return _RETURN_KINDS[call.name]
        kinds = [self.kind(argument) for argument in call.args]
        integers = call.name in ("choose", "to_int") or (
            call.name in _INT_FROM_INTS and all(kind.base == "int" for kind in kinds)
        )
        if is_elementwise(call):
            kind = _widest(kinds)
            if kind.base in ("int", "real"):
                return Kind("int" if integers else "real", kind.dims)
            return kind
        if kinds and (transform := _TRANSFORM.fullmatch(call.name)):
            if transform[1] not in _PACKED_MATRICES:
                return kinds[0]
            return Kind("vector" if transform[2] == "unconstrain" else "matrix", kinds[0].dims)
        match call.name, kinds:
            case name, [first, *_] if name in _LIKE_FIRST:
                return _widest(kinds) if name == "append_array" else first
            case name, [_, second] if name in _LIKE_SECOND:
                return second
            case "append_row" | "append_col", _:
                line = "vector" if call.name == "append_row" else "row_vector"
                return Kind(line if {k.base for k in kinds} <= {line, "int", "real"} else "matrix")
            case "rep_array", [first, *sizes]:
                return replace(first, dims=first.dims + len(sizes))
            case "to_array_1d", [first]:
                return Kind("int" if first.base == "int" else "real", 1)
            case "quad_form" | "quad_form_sym", [_, second]:
                return second if second.rank == 2 else REAL
            case "quantile", [_, second]:
                return Kind("real", second.dims)
            case "transpose", _:
                return self.kind(Unary("'", call.args[0]))
            case "multiply", [left, right]:
                return _operation("*", left, right)
        return INT if integers or call.name.startswith("logical_") else REAL


def is_size_call(node: object) -> bool:
    return isinstance(node, Call) and node.name in SIZE_FUNCTIONS


def is_elementwise(call: Call) -> bool:
    return call.name in ELEMENTWISE and (call.name != "log_sum_exp" or len(call.args) == 2)


def _widest(kinds: list[Kind]) -> Kind:
    return max(kinds, key=lambda kind: (kind.rank, kind.base != "int"), default=REAL)


def _operation(op: str, left: Kind, right: Kind) -> Kind:
    if op in (*COMPARISONS, "&&", "||", "%", "%/%"):
        return INT
    if left.rank and right.rank and op in ("*", "/", "\\"):
        rows, columns = left.base != "row_vector", right.base != "vector"
        return Kind(("real", "row_vector", "vector", "matrix")[2 * rows + columns])
    kind = _widest([left, right])
    return Kind("real", kind.dims) if "^" in op and kind.base == "int" else kind


def _indexed(kind: Kind, single: list[bool]) -> Kind:
    dims = kind.dims - sum(single[: kind.dims])
    inner = single[kind.dims :]
    base = kind.base
    if "matrix" in base and inner:
        row, column = (*inner, False)[:2]
        base = ("matrix", "vector", "row_vector", "real")[2 * row + column]
    elif inner and inner[0]:
        base = "real"
    return Kind(base, dims, kind.slots)
