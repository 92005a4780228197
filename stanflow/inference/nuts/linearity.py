"""Whether a program's form allows modes that only a search of its whole prior would find.

A generalised linear model has none, unless its prior is far from its data. The answer only decides
whether a search is worth its time, so it need not be exact.
"""

from stanflow.derive.normalize.flatten import flatten
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.syntax.build import ZERO
from stanflow.derive.term import Term
from stanflow.language.tree import Binary, Call, Conditional, Expr, If, Node, Program
from stanflow.language.walk import find, walk

_HEAVY_TAILED = ("cauchy", "student_t")
_MONOTONE = ("exp", "log", "log1p", "log1m", "sqrt", "inv_sqrt", "logit", "inv_logit", "Phi")
_POWERS = ("square", "pow", "inv", "inv_square")
_LINEAR = ("to_", "rep_", "append_", "sum", "mean", "cumulative_sum", "segment", "head", "tail")
_PRODUCTS = ("dot_product", "rows_dot_product", "diag_pre_multiply", "diag_post_multiply")


def is_generalised_linear(program: Program) -> bool:
    """Whether every term is a named density, of monotone functions of linear predictors.

    A predictor may be multiplied by a positive parameter, as a non-centred effect is. A likelihood
    with heavy tails does not count, since each cluster of the data can give it a mode.
    """
    flat = flatten(program)
    dependence = Dependence(flat)
    functions = {function.name for function in program.functions}

    def is_scale(value: Expr) -> bool:
        """A constant, or a function of positive parameters that is no curve along the data."""
        declarations, read = flat.scope.declarations, dependence.parameters(value)
        positive = all(declarations[name].type.lower == ZERO for name in read)
        return positive and not (read and dependence.data(value))

    def is_plain(node: Node) -> bool:
        match node:
            case Term(value=value) if dependence.varies(value):
                if not (call := node.call):
                    return not dependence.data(value) and is_scale(value)
                return not (call.family.endswith(_HEAVY_TAILED) and dependence.data(call.variate))
            case If(condition) | Conditional(condition):
                return not dependence.varies(condition)
            case Binary("*" | ".*", left, right):
                return is_scale(left) or is_scale(right)
            case Binary("/" | "./", _, right):
                return is_scale(right)
            case Binary("^" | ".^"):
                return is_scale(node)
            case Call(name, args) if dependence.varies(node):
                if name in _PRODUCTS:
                    return any(map(is_scale, args))
                if name in _POWERS:
                    return is_scale(node)
                return name not in functions and (
                    name in named or name in _MONOTONE or name.startswith(_LINEAR)
                )
        return True

    named = {t.value.name for t in find(Term, flat.body) if t.call and isinstance(t.value, Call)}
    return all(map(is_plain, walk(flat.body)))
